"""Seeded random Programs, built with no PennyLane, and their comparison with the twin."""

from typing import Any, NamedTuple

import numpy as np
import pytest
import torch

from qdp.backends.plan import Preparation
from qdp.engine.builder import Builder
from qdp.engine.errors import Wording
from qdp.engine.operands import Operand
from qdp.engine.operations import run_of
from qdp.engine.program import Angle, constant_entries
from qdp.engine.results import wire_ordering
from qdp.frameworks.torch.adapter import torch_on
from qdp.frameworks.torch.rows import NUMPY_DTYPES
from qdp.frameworks.torch.twin import run_twin

TOLERANCE = {torch.complex64: 1e-5, torch.complex128: 1e-10}
COMPLEX_DTYPES = pytest.mark.parametrize(
    "dtype", [torch.complex64, torch.complex128], ids=["c64", "c128"]
)
SHARED_COUNT, COLUMNS = 12, 5
# The operands of these Programs.
SHARED, PER_SAMPLE = 1, 2


class Batch(NamedTuple):
    size: int
    dtype: torch.dtype
    device: torch.device
    rows: Any
    shared: Any
    per_sample: Any


def run_for(program, batch, validate=True):
    operands = tuple(
        None if array is None else Operand.of(array.shape, (batch.size,), index != SHARED)
        for index, array in enumerate(batch[3:])
    )
    shape, wording = (batch.size, program.outputs), Wording() if validate else None
    return run_of(program, NUMPY_DTYPES[batch.dtype], (batch.size,), operands, shape, wording)


def run(program, batch, validate=True, is_twin=False, xp=None):
    """The values, and the states in wire order if the Program has a readout."""
    operation, xp = run_for(program, batch, validate), xp or torch_on(batch.device)
    if is_twin:
        values, states = run_twin(operation, batch[3:], batch.device)
    else:
        values, states = xp.apply(operation, batch[3:])
    return values, program.readout and wire_ordering(xp, program.readout)(states)


def random_unitary(rng, wires):
    parts = rng.normal(size=(2, 1 << wires, 1 << wires))
    return np.linalg.qr(parts[0] + 1j * parts[1])[0]


def random_entries(rng, wires, source):
    """Of a matrix near a unitary one. Each has a parameter from `source`, unless that is 0."""
    count, entries = COLUMNS if source == PER_SAMPLE else SHARED_COUNT, []
    for entry in constant_entries(random_unitary(rng, wires)):
        scale = rng.normal() / 40 / 2**wires
        if source:
            entries.append(Angle(entry.offset, scale, int(rng.integers(count)), source))
        else:
            entries.append(Angle(entry.offset + scale))
    return tuple(entries)


def random_program(rng, wires, gates=40, prepare=None, returns_state=None, matrices=0):
    """Every primitive and every kind of measurement, in a scrambled frame.

    With `matrices`, a third of the gates are matrices on up to that many wires, most not unitary.
    """

    def some_wires(fewest, most):
        return rng.permutation(wires)[: rng.integers(fewest, most + 1)].tolist()

    def paulis(chosen):
        return {wire: str(rng.choice(list("XYZ"))) for wire in chosen}

    prepare = rng.choice(["none", "normalised", "given"]) if prepare is None else prepare
    prepared = [] if prepare == "none" else some_wires(max(1, wires - 1), wires)
    builder = Builder(wires, prepared)
    for _ in range(gates):
        source = int(rng.choice([0, SHARED, SHARED, PER_SAMPLE]))
        slot = int(rng.integers(COLUMNS if source == PER_SAMPLE else SHARED_COUNT))
        angle = Angle(rng.normal(), rng.normal() if source else 0.0, slot, source or None)
        target, *others = some_wires(1, 7 if rng.random() < 0.1 else 3)
        controls = tuple((wire, int(rng.integers(2))) for wire in others)
        if matrices and rng.random() < 1 / 3:
            chosen = some_wires(1, min(matrices, wires))
            controls = tuple(pair for pair in controls if pair[0] not in chosen)
            if rng.random() < 0.3:
                builder.matrix(
                    constant_entries(random_unitary(rng, len(chosen))), chosen, controls, True
                )
            else:
                builder.matrix(random_entries(rng, len(chosen), source), chosen, controls)
            continue
        match rng.integers(6):
            case 0:
                builder.x(target, controls)
            case 1:
                builder.phase_shift(angle, (*controls, (target, 1)))
            case 2:
                builder.pauli_rotation(angle, paulis([target]), controls)
            case 3:
                builder.pauli_rotation(angle, paulis([target, *others]))
            case _:
                for wire in some_wires(1, 4):
                    builder.pauli_rotation(angle, {wire: "Y"})
    preparation = None
    if prepared:
        normalize = prepare == "normalised"
        preparation = Preparation(
            len(prepared), complex(rng.choice([0, 0.1]) * normalize), normalize
        )
    return builder.program(
        preparation,
        [paulis(some_wires(0, 4)) for _ in range(4)] + [{wire: "Z"} for wire in range(wires)],
        [some_wires(1, 3), some_wires(1, 8)],
        rng.random() < 0.3 if returns_state is None else returns_state,
    )


def random_batch(rng, program, size, dtype, device="cpu"):
    def tensor(values, dtype):
        return torch.tensor(values, dtype=dtype, device=device, requires_grad=True)

    rows = None
    if program.preparation is not None:
        width = 1 << program.preparation.qubits
        features = width - int(rng.integers(width // 2 + 1)) * program.preparation.normalize
        values = rng.normal(size=(size, features)) + 1j * rng.normal(size=(size, features))
        values /= np.linalg.norm(values, axis=1, keepdims=True)
        is_real = rng.random() < 0.5 and features > 4
        rows = tensor(values.real, dtype.to_real()) if is_real else tensor(values, dtype)
    shared = tensor(rng.uniform(-7, 7, SHARED_COUNT), dtype.to_real())
    per_sample = tensor(rng.uniform(-7, 7, (size, COLUMNS)), dtype.to_real())
    return Batch(size, dtype, shared.device, rows, shared, per_sample)


def results_and_gradients(batch, values, states):
    """The outputs, then the gradients of a fixed random mean over them."""
    generator = torch.Generator().manual_seed(0)
    outputs = [values] if states is None else [values, torch.view_as_real(states)]
    loss = 0
    for output in outputs:
        weights = torch.randn(output.shape, generator=generator).to(output)
        loss = loss + (output * weights).sum() / (batch.size * output[0].numel()) ** 0.5
    inputs = [t for t in batch[3:] if t is not None and t.requires_grad]
    return [*outputs, *torch.autograd.grad(loss, inputs, materialize_grads=True)]


def assert_matches_twin(program, batch):
    expected = results_and_gradients(batch, *run(program, batch, is_twin=True))
    actual = results_and_gradients(batch, *run(program, batch))
    torch.testing.assert_close(actual, expected, atol=TOLERANCE[batch.dtype], rtol=0)
