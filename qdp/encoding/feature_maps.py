"""The encodings in which each feature is an angle. Each is a Program, cached by its shape."""

import itertools
import math
import operator
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import torch

from qdp.encoding.amplitude import bad_row_error
from qdp.encoding.arguments import checked_whole
from qdp.engine.builder import Builder
from qdp.engine.errors import BadRowError, Wording
from qdp.engine.operands import Operand
from qdp.engine.operations import run_of
from qdp.engine.program import Angle, Program
from qdp.engine.results import wire_ordering
from qdp.frameworks.torch.adapter import torch_on
from qdp.frameworks.torch.levels import is_watched
from qdp.frameworks.torch.rows import NUMPY_DTYPES

Pairs = tuple[tuple[int, ...], ...]
MAX_REPEATS = 1000


def column(index: int, scale: float = 1.0) -> Angle:
    return Angle(0.0, scale, index, 1)


def run_feature_map(
    program: Program, rows: torch.Tensor, angles: torch.Tensor, dtype: torch.dtype, validate: bool
) -> torch.Tensor:
    """The states for `angles`, which were computed from the features in `rows`."""
    if rows.is_complex():
        raise ValueError(
            "angles must be real, but data is complex. Pass data.real or data.angle()."
        )
    if angles.dtype is not dtype.to_real():
        # Take whole turns off before rounding. Every gate here has a period of two turns.
        angles = angles.double().fmod(2 * math.tau).to(dtype.to_real())
    try:
        return states_of(program, angles, dtype, Wording() if validate else None)
    except BadRowError as error:
        if isinstance(error.row, int) and not rows[error.row].isfinite().all():
            raise bad_row_error(rows, error.row) from None
        raise


def states_of(
    program: Program, angles: torch.Tensor, dtype: torch.dtype, wording: Wording | None
) -> torch.Tensor:
    """The final states, in wire order, for a row of angles for each sample."""
    xp, batch = torch_on(angles.device), (int(angles.shape[0]),)
    operands = None, Operand.of(angles.shape, batch, True)
    run = run_of(program, NUMPY_DTYPES[dtype], batch, operands, (*batch, 0), wording)
    assert program.readout is not None
    return wire_ordering(xp, program.readout)(xp.apply(run, (None, angles))[1])


def angle(
    rows: torch.Tensor, qubits: int, dtype: torch.dtype, validate: bool, *, rotation: str = "X"
) -> torch.Tensor:
    """⊗ᵢ R(xᵢ)|0⟩, as `qml.AngleEmbedding`. Wires beyond the features stay |0⟩."""
    if rotation not in ("X", "Y", "Z"):
        raise ValueError(f'rotation must be "X", "Y" or "Z", not {rotation!r}.')
    program = _angle_program(rows.shape[1], qubits, rotation)
    return run_feature_map(program, rows, rows, dtype, validate)


@lru_cache(maxsize=32)
def _angle_program(features: int, qubits: int, rotation: str) -> Program:
    builder = Builder(qubits)
    for wire in range(features):
        builder.pauli_rotation(column(wire), {wire: rotation})
    return builder.program(returns_state=True)


def iqp(
    rows: torch.Tensor,
    qubits: int,
    dtype: torch.dtype,
    validate: bool,
    *,
    n_repeats: int = 1,
    pattern: Iterable[Iterable[int]] | None = None,
) -> torch.Tensor:
    """H and RZ(xᵢ) on each wire, then MultiRZ(xᵢ xⱼ) on each pair, as `qml.IQPEmbedding`."""
    pairs = _checked_pairs(pattern, qubits)
    repeats = checked_whole("n_repeats", n_repeats, 1, MAX_REPEATS)
    program = _entangling_program(qubits, pairs, repeats, is_zz=False)
    return run_feature_map(program, rows, _with_products(rows, pairs, 0.0), dtype, validate)


def zz(
    rows: torch.Tensor,
    qubits: int,
    dtype: torch.dtype,
    validate: bool,
    *,
    n_repeats: int = 2,
    pattern: Iterable[Iterable[int]] | None = None,
) -> torch.Tensor:
    """H and P(2xᵢ) on each wire, then P(2(π − xᵢ)(π − xⱼ)) on each pair's parity, as in Qiskit."""
    pairs = _checked_pairs(pattern, qubits)
    repeats = checked_whole("n_repeats", n_repeats, 1, MAX_REPEATS)
    program = _entangling_program(qubits, pairs, repeats, is_zz=True)
    return run_feature_map(program, rows, _with_products(rows, pairs, math.pi), dtype, validate)


def _with_products(rows: torch.Tensor, pairs: Pairs, centre: float) -> torch.Tensor:
    wide = rows.real.double()
    # A tensor made under a compiler or a transform is not a plain one, and must not be cached.
    indices = _pair_indices.__wrapped__ if is_watched() else _pair_indices
    (first, second), pick = indices(pairs, rows.device), torch_on(rows.device).pick
    return torch.cat([wide, (pick(wide, first) - centre) * (pick(wide, second) - centre)], dim=1)


@lru_cache(maxsize=32)
def _pair_indices(pairs: Pairs, device: torch.device) -> tuple[torch.Tensor, ...]:
    with torch.inference_mode(False):
        return torch.tensor(pairs, dtype=torch.int64, device=device).reshape(-1, 2).unbind(1)


@lru_cache(maxsize=32)
def _entangling_program(qubits: int, pairs: Pairs, repeats: int, is_zz: bool) -> Program:
    builder = Builder(qubits)
    for _ in range(repeats):
        for wire in range(qubits):
            builder.hadamard(wire)
        for index, wires in enumerate([*((wire,) for wire in range(qubits)), *pairs]):
            builder.pauli_rotation(column(index, 2 if is_zz else 1), dict.fromkeys(wires, "Z"))
            if is_zz:
                builder.phase_shift(column(index), ())  # P(2x) = exp(ix) RZ(2x).
    return builder.program(returns_state=True)


def _checked_pairs(pattern: Any, qubits: int) -> Pairs:
    if pattern is None:
        return tuple(itertools.combinations(range(qubits), 2))
    problem = f"pattern must list pairs of different wires from 0 to {qubits - 1}, but"
    try:
        pairs = tuple(tuple(map(operator.index, pair)) for pair in pattern)
    except TypeError:
        raise ValueError(f"{problem} it is {pattern!r}.") from None
    for pair in pairs:
        if len(pair) != 2 or len(set(pair) & set(range(qubits))) != 2:
            raise ValueError(f"{problem} it holds {pair}.")
    return pairs
