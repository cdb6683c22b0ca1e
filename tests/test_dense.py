"""Matrices in the kernels, against their twin, on every backend."""

import math

import numpy as np
import pytest
import torch
from programs import (
    COMPLEX_DTYPES,
    PER_SAMPLE,
    SHARED,
    TOLERANCE,
    Batch,
    assert_matches_twin,
    random_batch,
    random_program,
    random_unitary,
    results_and_gradients,
    run,
)

from qdp.backends import backend_for
from qdp.backends.plan import Plan, Preparation
from qdp.engine.builder import Builder
from qdp.engine.program import Angle


def make(wires, size, dtype=torch.complex128, device="cpu", matrices=4, gates=20, **settings):
    rng = np.random.default_rng([wires, size, matrices])
    program = random_program(rng, wires, gates, matrices=matrices, **settings)
    return program, random_batch(rng, program, size, dtype, device)


def most_legs(program):
    return max(len(plan.legs) for plan in program.cache.values() if isinstance(plan, Plan))


def chain(count, width, source, size, dtype, device, wires=6, controls=()):
    """`count` unitary matrices, whose entries are the parameters."""
    rng, builder, length = np.random.default_rng(count), Builder(wires, range(wires)), 2 * 4**width
    for index in range(count):
        entries = tuple(Angle(0, 1, index * length + slot, source) for slot in range(length))
        builder.matrix(entries, [(index + 2 * n) % (wires - 1) for n in range(width)], controls)
        builder.x(index % wires, (((index + 2) % wires, 1),))
    program = builder.program(Preparation(wires, 0j, True), [{w: "Z"} for w in range(wires)])
    rows = [[random_unitary(rng, width) for _ in range(count)] for _ in range(size)]
    table = torch.view_as_real(torch.tensor(np.array(rows), dtype=dtype, device=device)).flatten(1)
    batch = random_batch(rng, program, size, dtype, device)
    if source == SHARED:
        return program, batch._replace(shared=table[0].requires_grad_())
    return program, batch._replace(per_sample=table.requires_grad_())


@COMPLEX_DTYPES
@pytest.mark.parametrize(("wires", "size"), [(1, 5), (2, 17), (4, 33), (5, 1), (7, 3), (10, 2)])
def test_random_programs(wires, size, dtype, device):
    assert_matches_twin(*make(wires, size, dtype, device))


@COMPLEX_DTYPES
@pytest.mark.parametrize("prepare", ["none", "normalised", "given"])
@pytest.mark.parametrize(("wires", "size", "widest"), [(6, 17, 2), (8, 3, 3), (9, 1, 4)])
def test_tiled_passes(wires, size, widest, prepare, dtype, device, small_blocks):
    program, batch = make(wires, size, dtype, device, widest, prepare=prepare)
    assert_matches_twin(program, batch)
    assert most_legs(program) > 1


@COMPLEX_DTYPES
@pytest.mark.parametrize("controls", [(), ((5, 0),)], ids=["plain", "controlled"])
@pytest.mark.parametrize("source", [SHARED, PER_SAMPLE])
@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_unitary_values_are_undone(width, source, controls, dtype, device):
    program, batch = chain(3, width, source, 5, dtype, device, controls=controls)
    assert_matches_twin(program, batch)
    assert most_legs(program) == 0


@COMPLEX_DTYPES
@pytest.mark.parametrize("source", [SHARED, PER_SAMPLE])
@pytest.mark.parametrize("factor", [0, 0.5, 1 + 1e-4])
def test_one_column_of_one_matrix_is_not_unitary(factor, source, dtype, device):
    program, batch = chain(4, 2, source, 3, dtype, device)
    assert_matches_twin(program, batch)
    table = batch.shared[None] if source == SHARED else batch.per_sample
    table.data.view(-1, 4, 4, 4, 2)[-1, 2, :, 1] *= factor
    assert_matches_twin(program, batch)
    assert most_legs(program) == 5


def test_small_errors_in_many_matrices_add_up():
    program, batch = chain(200, 1, SHARED, 1, torch.complex64, "cpu")
    batch.shared.data *= 1 + 6e-7
    results_and_gradients(batch, *run(program, batch))
    assert most_legs(program) == 201


@pytest.mark.parametrize("saved", [0, 1 << 20])
@pytest.mark.parametrize("count", [1, 3, 4, 9, 20])
def test_three_checkpoints_and_chunks(count, saved, device, small_blocks, monkeypatch):
    monkeypatch.setattr("qdp.backends.writer._MOST_CHECKPOINTS", 3)
    monkeypatch.setattr(backend_for(device).Writer, "chunk_length", lambda *_: 2)
    monkeypatch.setattr(backend_for(device), "saved_bytes", lambda *_: saved)
    program, batch = chain(count, 2, PER_SAMPLE, 3, torch.complex128, device)
    batch.per_sample.data[:, ::3] *= 0.9
    assert_matches_twin(program, batch)


def test_checkpoints_grow_with_neither_depth_nor_batch(kernel_runs, monkeypatch):
    monkeypatch.setattr(backend_for(torch.device("cpu")).Writer, "checkpoint_bytes", 1 << 20)
    monkeypatch.setattr("qdp.backends.cpu.circuit._CHUNK_BYTES", 1 << 18)
    sizes = []
    for count, size in [(10, 8), (100, 8), (10, 80)]:
        program, batch = chain(count, 1, SHARED, size, torch.complex64, "cpu", wires=12)
        batch.shared.data *= 0.99
        results_and_gradients(batch, *run(program, batch))
        sizes.append(kernel_runs[-1].workspace_bytes)
        # Each leg is computed a few times, not once for every later one.
        assert len(kernel_runs[-1].launches) < 8 * count * size // 8
    assert max(sizes) < 1.1 * min(sizes)


@pytest.mark.parametrize("wanted", ["rows", "shared", "per_sample"])
def test_one_gradient_at_a_time(wanted, device, small_blocks):
    program, batch = make(7, 3, device=device, matrices=2, prepare="normalised")
    for name in {"rows", "shared", "per_sample"} - {wanted}:
        getattr(batch, name).requires_grad_(False)
    assert_matches_twin(program, batch)


def derivatives(program, batch, is_twin, order):
    inputs = [tensor for tensor in batch[3:] if tensor is not None]
    loss, found = run(program, batch, is_twin=is_twin)[0].sin().sum(), []
    for _ in range(order):
        gradients = torch.autograd.grad(loss, inputs, create_graph=True, materialize_grads=True)
        loss = sum(gradient.abs().square().sum() for gradient in gradients).add(1).log()
        found += gradients
    return found


@pytest.mark.parametrize("case", ["unitary", "not unitary", "widest"])
def test_higher_derivatives(case, device, small_blocks):
    if case == "not unitary":
        program, batch = make(6, 2, device=device, matrices=2, gates=9, returns_state=False)
    else:
        width = 4 if case == "widest" else 2
        program, batch = chain(2, width, SHARED, 2, torch.complex128, device, controls=((5, 1),))
    order = 2 if case == "widest" else 3
    actual, expected = (derivatives(program, batch, is_twin, order) for is_twin in (False, True))
    torch.testing.assert_close(actual, expected, atol=TOLERANCE[batch.dtype], rtol=1e-9)
    assert bool(most_legs(program)) == (case == "not unitary" or device.type == "cuda")


@COMPLEX_DTYPES
@pytest.mark.parametrize("unit", [("NEON", 4), ("AVX2", 8)], ids=lambda unit: unit[0])
def test_narrower_vectors(unit, dtype, monkeypatch):
    monkeypatch.setattr("qdp.backends.native.host.vector_unit", lambda: unit)
    for wires, size in [(6, 19), (12, 1)]:
        program, batch = chain(3, 2, PER_SAMPLE, size, dtype, "cpu", wires, ((wires - 1, 1),))
        batch.per_sample.data[:, ::3] *= 0.9
        assert_matches_twin(program, batch._replace(rows=batch.rows.detach().real.contiguous()))


def test_the_same_input_gives_the_same_bits(device, small_blocks):
    program, batch = make(7, 19, torch.complex64, device, matrices=2, gates=10)
    first, second = (results_and_gradients(batch, *run(program, batch)) for _ in range(2))
    assert all(map(torch.equal, first, second))


def test_an_entry_that_is_not_finite_is_never_a_number(device):
    program, batch = chain(1, 2, PER_SAMPLE, 9, torch.complex64, device)
    batch.per_sample.data[4, 7] = math.nan
    with pytest.raises(ValueError, match=r"row 4 .*NaN or infinite"):
        run(program, batch)
    values = run(program, batch, validate=False)[0]
    assert values.isnan().all(1).tolist() == [row == 4 for row in range(9)]


@pytest.mark.parametrize("seed", range(12))
def test_constant_gates_merge_into_the_same_circuit(seed):
    """Runs on few wires, between CNOTs and trainable gates that cut them."""
    rng, wires = np.random.default_rng(seed), 2 + seed % 4
    builder = Builder(wires, range(wires))
    for _ in range(120):
        first, *others = rng.permutation(wires)[: rng.choice([1, 1, 1, 2, 2, 3])].tolist()
        controls = tuple((wire, int(rng.integers(2))) for wire in others)
        angle = Angle(0, 1, 0, SHARED) if rng.random() < 0.03 else Angle(rng.normal())
        match rng.integers(6):
            case 0:
                builder.x(first, controls)
            case 1:
                builder.hadamard(first, controls)
            case _:
                builder.pauli_rotation(angle, {first: str(rng.choice(list("XYZ")))}, controls)
    program = builder.program(Preparation(wires, 0j, True), returns_state=True)
    batch = random_batch(rng, program, 2, torch.complex128)
    assert_matches_twin(program, batch)
    layers = program.cache["fused"]
    assert sum(len(layer.movers) for layer in layers) < sum(bool(g.flips) for g in program.gates)


@COMPLEX_DTYPES
def test_a_phase_with_many_controls(dtype, device, small_blocks):
    builder = Builder(8, range(8))
    builder.x(3, ((7, 1),))
    builder.phase_shift(Angle(0.3, 1, 0, SHARED), tuple((wire, wire % 2) for wire in range(6)))
    builder.pauli_rotation(Angle(0, 1, 1, PER_SAMPLE), {0: "Z"}, tuple((w, 1) for w in range(2, 8)))
    program = builder.program(Preparation(8, 0j, True), [{5: "X"}, {0: "Y"}], returns_state=True)
    batch = random_batch(np.random.default_rng(0), program, 3, dtype, device)
    assert_matches_twin(program, batch)
    if dtype == torch.complex128:
        torch.testing.assert_close(*(derivatives(program, batch, t, 2) for t in (False, True)))
    nan = Batch(*batch[:4], batch.shared * math.nan, batch.per_sample)
    assert run(program, nan)[0].isnan().all()
