"""`qdp.qiskit`'s fidelity kernels. They make a state for each row, unless those are so wide
that a circuit for each pair costs less."""

import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from qiskit.circuit import ParameterVector
from qiskit_machine_learning import kernels
from qiskit_machine_learning.state_fidelities import ComputeUncompute
from tqdm import tqdm

from qdp.backends import MAX_QUBITS
from qdp.backends.devices import CPU
from qdp.backends.memory import require_memory
from qdp.circuits.readings import MAX_MARGINAL_WIRES
from qdp.engine.errors import BadRowError, Wording
from qdp.frameworks.numpy import numpy
from qdp.qiskit.sampler import Sampler
from qdp.qiskit.simulation import AllZeros, Overlaps, States, numbered_from, parts_of, pure_wires
from qdp.qiskit.translation.noise import Noise
from qdp.qiskit.translation.outline import Outline, outline_of
from qdp.qiskit.translation.steps import INITIALIZE, PREPARATION

_TILE_ROWS = 128  # Of the matrix's lower half, a tile of this many is copied, and not computed.
_MOST_PAIRS = 2048  # In one run.
# In nanoseconds, for one amplitude: a step, and its share of an overlap. And the share of a
# training step's cost that the forward pass has.
_AMPLITUDE, _PRODUCT, _FORWARD = 0.1, 0.3, 0.25


class FidelityQuantumKernel(kernels.FidelityQuantumKernel):
    """Qiskit Machine Learning's `FidelityQuantumKernel`, with the same arguments.

    It runs on the engine: exactly with no `fidelity`, and with `ComputeUncompute` of a
    `qdp.qiskit.Sampler` on that one's shots and noise. Any other is used as Qiskit uses it.
    """

    __module__ = "qdp.qiskit"  # For pickles.

    def __init__(
        self,
        *,
        feature_map: Any = None,
        fidelity: Any = None,
        enforce_psd: bool = True,
        evaluate_duplicates: str = "off_diagonal",
        max_circuits_per_job: int | None = None,
    ) -> None:
        super().__init__(
            feature_map=feature_map,
            fidelity=fidelity,
            enforce_psd=enforce_psd,
            evaluate_duplicates=evaluate_duplicates,
            max_circuits_per_job=max_circuits_per_job,
        )
        self._default_fidelity = self._fidelity if fidelity is None else None

    def evaluate(self, x_vec: Any, y_vec: Any = None) -> np.ndarray:
        """The fidelity of each row of `x_vec` with each of `y_vec`, or with each of its own."""
        if (sampler := self._our_sampler()) is None:
            return super().evaluate(x_vec, y_vec)  # type: ignore[no-any-return]
        x_vec, y_vec = self._validate_input(x_vec, y_vec)
        is_symmetric = y_vec is None or np.array_equal(x_vec, y_vec)
        left = self._rows(x_vec)
        right = left if is_symmetric else self._rows(y_vec)
        what = f"A kernel matrix of {len(left)} by {len(right)}"
        require_memory(8 * len(left) * len(right), CPU, what, "Evaluate fewer rows at a time.")
        if sampler.noise_model is None:
            matrix = _exact_fidelities(outline_of(self._feature_map), left, right)
        else:
            matrix = self._noisy_fidelities(Noise(sampler.noise_model), left, right)
        if shots := sampler.default_shots:
            matrix = np.random.default_rng(sampler.seed).binomial(shots, matrix) / shots
        is_exact = not shots and sampler.noise_model is None
        if is_symmetric and not is_exact:
            matrix = np.triu(matrix) + np.triu(matrix, 1).T
        if self._evaluate_duplicates == "none":
            _, kinds = np.unique(np.concatenate([left, right]), axis=0, return_inverse=True)
            matrix[kinds[: len(left), None] == kinds[len(left) :]] = 1
        elif is_symmetric and self._evaluate_duplicates == "off_diagonal":
            np.fill_diagonal(matrix, 1)
        # Exact fidelities are positive semidefinite already.
        return (
            self._make_psd(matrix)
            if is_symmetric and self._enforce_psd and not is_exact
            else matrix
        )

    def _rows(self, features: np.ndarray) -> np.ndarray:
        """The values of all the feature map's parameters."""
        if np.iscomplexobj(features):
            raise ValueError("the rows are complex, but a feature map's parameters must be real.")
        if features.shape[1] != self._feature_map.num_parameters:
            raise ValueError(
                f"the rows have {features.shape[1]} features, but the feature map has "
                f"{self._feature_map.num_parameters} parameters."
            )
        return np.asarray(features, float)

    def _our_sampler(self) -> Sampler | None:
        """The settings to run with, or None if the fidelity must be asked pair by pair."""
        fidelity = self._fidelity
        if fidelity is self._default_fidelity:
            return Sampler(default_shots=None)
        if type(fidelity) is not ComputeUncompute or type(fidelity._sampler) is not Sampler:
            return None
        if fidelity._local or vars(fidelity._default_options):
            return None
        sampler: Sampler = fidelity._sampler
        return sampler

    def _noisy_fidelities(self, noise: Noise, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The chance of reading all zeros after one row's circuit and the other's inverse."""
        names = (ParameterVector(name, left.shape[1]) for name in "xy")
        circuit = self._fidelity.create_fidelity_circuit(
            *map(self._feature_map.assign_parameters, names)
        )
        zeros = AllZeros(outline_of(circuit, noise), numpy(), range(circuit.num_clbits), True)
        return _pair_by_pair(
            lambda x, y: zeros([np.hstack([x, y])], len(x)), zeros.most_rows, left, right
        )


class TrainableFidelityQuantumKernel(kernels.TrainableFidelityQuantumKernel, FidelityQuantumKernel):
    """Qiskit Machine Learning's `TrainableFidelityQuantumKernel`, with the same arguments. It runs
    on the engine whenever `qdp.qiskit.FidelityQuantumKernel` would."""

    __module__ = "qdp.qiskit"  # For pickles.

    def _rows(self, features: np.ndarray) -> np.ndarray:
        return super()._rows(
            features if np.iscomplexobj(features) else self._parameter_array(features)
        )


def _exact_fidelities(outline: Outline, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    wires, overlaps = _overlaps_of(outline)
    if overlaps is not None and overlaps.answer is not None:
        pairs = len(left) * len(right) / (1 + (left is right))
        steps = (len(left) + len(right) * (left is not right)) * len(outline.steps)
        by_states = 2.0 ** min(wires, 99) * (pairs * _PRODUCT + steps * _AMPLITUDE)
        if wires > MAX_QUBITS or pairs * overlaps.answer.cost * _FORWARD < by_states:
            run = lambda x, y: overlaps([x, y], len(x))  # noqa: E731
            matrix = _pair_by_pair(run, overlaps.most_rows, left, right)
            return matrix + np.triu(matrix, 1).T if left is right else matrix
    return _fidelities(_states(outline), left, right)


@lru_cache(maxsize=16)
def _overlaps_of(outline: Outline) -> tuple[int, Overlaps | None]:
    wires = pure_wires(outline, numpy())
    loads = any(step.kind in (INITIALIZE, PREPARATION) for step in outline.steps)
    return wires, None if loads or wires <= MAX_MARGINAL_WIRES else Overlaps(outline, numpy())


@lru_cache(maxsize=16)
def _states(outline: Outline) -> States:
    return States(outline, numpy())


def _progress_bar(entries: int) -> tqdm:
    # A log keeps every redrawing.
    interval = 0.1 if sys.stderr and sys.stderr.isatty() else 2
    return tqdm(
        desc="kernel", total=entries, unit=" entries", delay=2, mininterval=interval, leave=False
    )


def _pair_by_pair(
    run: Callable[[Any, Any], Any], most: int, left: np.ndarray, right: np.ndarray
) -> np.ndarray:
    """Where the two are one, the lower half is left as zeros."""
    for rows in left, right:
        for row in np.flatnonzero(~np.isfinite(rows).all(1))[:1].tolist():
            raise BadRowError(row, Wording().angle_problem)
    matrix = np.zeros((len(left), len(right)))
    firsts = np.arange(len(left)) * (left is right)
    ends = np.cumsum(len(right) - firsts)
    with _progress_bar(total := int(ends[-1:].sum())) as bar:
        for part in parts_of(total, min(most, _MOST_PAIRS)):
            numbers = np.arange(part.start, part.stop)
            rows = np.searchsorted(ends, numbers, "right")
            columns = numbers - ends[rows] + len(right)
            matrix[rows, columns] = run(left[rows], right[columns])
            bar.update(len(numbers))
    return matrix.clip(0, 1, out=matrix)


def _fidelities(states: States, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """It holds two blocks of states at a time."""

    def block(rows: np.ndarray, part: slice) -> Any:
        with numbered_from(part.start):
            return states([rows[part]], part.stop - part.start)

    matrix = np.empty((len(left), len(right)))
    with _progress_bar(matrix.size) as bar:
        for rows in parts_of(len(left), states.most_rows):
            bras = block(left, rows)
            for columns in parts_of(len(right), states.most_rows):
                if left is right and columns.start < rows.start:
                    matrix[rows, columns] = matrix[columns, rows].T
                else:
                    kets = bras if left is right and columns == rows else block(right, columns)
                    _overlaps(bras, kets, matrix[rows, columns])
                bar.update(matrix[rows, columns].size)
    return matrix


def _overlaps(bras: np.ndarray, kets: np.ndarray, out: np.ndarray) -> None:
    for part in parts_of(len(bras), _TILE_ROWS):
        start = part.start if bras is kets else 0
        found = bras[part].conj() @ kets[start:].T
        np.minimum(found.real**2 + found.imag**2, 1, out=out[part, start:])
        if bras is kets:
            square = out[part, part]
            square[:] = (square + square.T) / 2
            out[part.stop :, part] = out[part, part.stop :].T
