"""The steps over real states, against their twin, on every backend."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from programs import (
    COLUMNS,
    COMPLEX_DTYPES,
    PER_SAMPLE,
    SHARED,
    SHARED_COUNT,
    assert_matches_twin,
    random_batch,
    run,
)

from qdp.backends import backend_for
from qdp.backends.plan import MIN_QUBITS, Plan, Preparation
from qdp.engine.program import Angle, Pick, Program, Readout, Sparse, Twist


def random_sparse(rng, qubits):
    """Near a permutation, with some entries in several terms, and now and then an empty row."""
    wires = rng.permutation(qubits)[: rng.integers(1, 3)].tolist()
    size, source = 4 ** len(wires), int(rng.choice([0, SHARED, SHARED, PER_SAMPLE]))
    places = list(enumerate(rng.permutation(size).tolist()))[int(rng.random() < 0.2) :]
    angles = [Angle(float(rng.choice([-1, 1]))) for _ in places]
    for _ in range(2 * size):
        places.append(tuple(rng.integers(size, size=2).tolist()))
        slot = int(rng.integers(COLUMNS if source == PER_SAMPLE else SHARED_COUNT))
        angles.append(
            Angle(rng.normal() / 9, rng.normal() / 40 * bool(source), slot, source or None)
        )
    bits = tuple(1 << place for wire in wires for place in (qubits + wire, wire))
    return Sparse(bits, tuple(places), tuple(angles))


def make(qubits, size, dtype=torch.complex128, device="cpu", count=12, is_given=True, reads=False):
    rng = np.random.default_rng([qubits, size, count])
    gates = [random_sparse(rng, qubits) for _ in range(count)]
    gates.insert(int(rng.integers(count)), Twist(qubits))
    bits, first = 2 * qubits - 1, 0
    for place, most in (len(gates), 150), (int(rng.integers(count)), 3), (count // 2, 1):
        reals = tuple(rng.permutation(4**qubits)[:most].tolist())
        gates.insert(place, Pick(reals, first, 4**qubits - 1))
        first += len(reals)
    program = Program(
        max(bits, MIN_QUBITS),
        Preparation(bits, 0j, False) if is_given else None,
        tuple(gates),
        readout=Readout(0, tuple(1 << bit for bit in reversed(range(bits)))) if reads else None,
        is_real=True,
    )
    return program, random_batch(rng, program, size, dtype, device)


def backward_plan(program):
    return next(p for p in program.cache.values() if isinstance(p, Plan) and p.legs)


@COMPLEX_DTYPES
@pytest.mark.parametrize("is_given", [True, False], ids=["given", "from nothing"])
@pytest.mark.parametrize(("qubits", "size"), [(1, 5), (2, 17), (3, 33), (4, 1), (6, 1), (7, 2)])
def test_random_programs(qubits, size, is_given, dtype, device):
    assert_matches_twin(*make(qubits, size, dtype, device, is_given=is_given, reads=size % 3 > 1))


@COMPLEX_DTYPES
@pytest.mark.parametrize(("qubits", "size"), [(5, 3), (6, 2)])
def test_tiled_passes(qubits, size, dtype, device, small_blocks):
    program, batch = make(qubits, size, dtype, device, count=20, reads=True)
    assert_matches_twin(program, batch)
    plan = backward_plan(program)
    assert plan.block_bits < plan.num_qubits
    assert len(plan.legs) > 3


@COMPLEX_DTYPES
@pytest.mark.parametrize(("qubits", "width"), [(3, 5), (5, 8), (6, 7), (6, 10)])
def test_a_matrix_on_many_bits(qubits, width, dtype, device, small_blocks):
    program, batch = make(qubits, 3, dtype, device, count=4)
    rng, size = np.random.default_rng(width), 1 << width
    places = [(row, int(rng.integers(size))) for row in range(size)]
    angles = [Angle(rng.normal(), 0.1, row % COLUMNS, PER_SAMPLE) for row in range(size)]
    bits = tuple(1 << int(bit) for bit in 1 + rng.permutation(2 * qubits - 1)[:width])
    gates = (*program.gates[:2], Sparse(bits, tuple(places), tuple(angles)), *program.gates[2:])
    assert_matches_twin(replace(program, gates=gates), batch)


@pytest.mark.parametrize("frozen", [("rows",), ("shared",), ("shared", "per_sample")])
def test_only_some_gradients(frozen, device):
    program, batch = make(3, 5, device=device, count=25)
    assert_matches_twin(program, batch._replace(**{n: getattr(batch, n).detach() for n in frozen}))


@COMPLEX_DTYPES
@pytest.mark.parametrize("unit", [("NEON", 4), ("AVX2", 8)], ids=lambda unit: unit[0])
@pytest.mark.slow
def test_narrower_vectors(unit, dtype, monkeypatch):
    monkeypatch.setattr("qdp.backends.native.host.vector_unit", lambda: unit)
    for qubits, size in [(1, 3), (2, 9), (6, 1)]:
        assert_matches_twin(*make(qubits, size, dtype, reads=True))


def test_more_legs_than_checkpoints(device, monkeypatch):
    monkeypatch.setattr("qdp.backends.writer._MOST_CHECKPOINTS", 3)
    program, batch = make(2, 3, device=device, count=90)
    assert_matches_twin(program, batch)
    assert len(backward_plan(program).legs) > 9


def test_a_batch_in_chunks(device, monkeypatch):
    monkeypatch.setattr(backend_for(device).Writer, "chunk_length", lambda *_: 3)
    assert_matches_twin(*make(3, 8, device=device, reads=True))


@pytest.mark.parametrize("qubits", [1, 3, 5])
def test_second_and_third_derivatives(qubits, device, small_blocks):
    program, batch = make(qubits, 2, device=device, count=5)

    def derivatives(is_twin):
        inputs, found = batch[3:], []
        loss = run(program, batch, is_twin=is_twin)[0].sin().sum()
        for order in range(3):
            gradients = torch.autograd.grad(
                loss, inputs, create_graph=order < 2, materialize_grads=True
            )
            found += gradients
            loss = sum(gradient.abs().square().sum() for gradient in gradients) / 10
        return found

    torch.testing.assert_close(derivatives(False), derivatives(True), atol=1e-9, rtol=1e-9)
