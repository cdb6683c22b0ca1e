"""The kernels against their twin, on every backend. Programs are built with no PennyLane."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from programs import (
    COMPLEX_DTYPES,
    PER_SAMPLE,
    SHARED,
    Batch,
    assert_matches_twin,
    random_batch,
    random_program,
    results_and_gradients,
    run,
)

from qdp.backends import backend_for
from qdp.backends.cpu.rotations import most_rotations
from qdp.backends.cpu.sizes import TileSizes
from qdp.backends.native import host
from qdp.backends.plan import ROTATE, Plan, Preparation
from qdp.engine.builder import Builder
from qdp.engine.program import Angle


def make(wires, size, dtype=torch.complex128, device="cpu", seed=0, **settings):
    rng = np.random.default_rng([wires, size, seed])
    program = random_program(rng, wires, **settings)
    return program, random_batch(rng, program, size, dtype, device)


def most_passes(program):
    return max(len(plan.passes) for plan in program.cache.values() if isinstance(plan, Plan))


@COMPLEX_DTYPES
@pytest.mark.parametrize(
    ("wires", "size"),
    [(1, 65), (2, 17), (3, 1), (4, 65), (5, 3), (6, 17), (7, 1), (8, 3), (9, 17), (10, 3), (12, 1)],
)
def test_random_programs(wires, size, dtype, device):
    assert_matches_twin(*make(wires, size, dtype, device))


@COMPLEX_DTYPES
@pytest.mark.parametrize(("wires", "size"), [(13, 2), (15, 1)])
def test_random_programs_at_the_edge_of_fast_memory(wires, size, dtype, device):
    assert_matches_twin(*make(wires, size, dtype, device, gates=15))


@COMPLEX_DTYPES
@pytest.mark.parametrize("prepare", ["none", "normalised", "given"])
@pytest.mark.parametrize(("wires", "size"), [(6, 17), (7, 3), (9, 1)])
def test_tiled_passes(wires, size, prepare, dtype, device, small_blocks):
    program, batch = make(wires, size, dtype, device, prepare=prepare)
    assert_matches_twin(program, batch)
    assert most_passes(program) > 2


@pytest.mark.parametrize(("wires", "terms"), [(3, 1), (4, 3), (7, 10), (9, 11), (9, 12), (9, 13)])
def test_a_samples_own_diagonal_of_few_terms(wires, terms, device):
    """In double precision the CPU factors up to twelve."""
    rng, builder = np.random.default_rng(terms), Builder(wires, range(wires))
    for term, mask in enumerate(1 + rng.permutation((1 << wires) - 1)[:terms]):
        word = {wire: "Z" for wire in range(wires) if mask >> wire & 1}
        builder.pauli_rotation(Angle(0.1 * term, 1.0 + term, term % 3, PER_SAMPLE), word)
    program = builder.program(Preparation(wires, 0j, True), [{0: "X"}], returns_state=True)
    assert_matches_twin(program, random_batch(rng, program, 5, torch.complex128, device))


@COMPLEX_DTYPES
def test_the_first_rotations_skip_the_amplitudes_that_are_still_zero(dtype):
    builder = Builder(9)
    for wire in range(9):
        builder.pauli_rotation(Angle(0.3, 1.0, wire % 3, PER_SAMPLE), {wire: "Y"})
        builder.x((wire + 4) % 9, ((wire, 1),))
    program = builder.program(returns_state=True)
    assert_matches_twin(program, random_batch(np.random.default_rng(0), program, 9, dtype, "cpu"))
    first = next(plan for plan in program.cache.values() if isinstance(plan, Plan)).passes[0].steps
    skipped = first["run_bits"][first["kind"] == ROTATE]
    first_trip = most_rotations(32 * host.vector_unit()[1])
    assert skipped[0] >= 9 - first_trip and skipped[-1] == 0


@pytest.mark.parametrize("wanted", ["rows", "shared", "per_sample"])
def test_one_gradient_at_a_time(wanted, device, small_blocks):
    program, batch = make(7, 3, device=device, prepare="normalised")
    for name in {"rows", "shared", "per_sample"} - {wanted}:
        getattr(batch, name).requires_grad_(False)
    assert_matches_twin(program, batch)


@pytest.mark.parametrize("returns_state", [False, True])
@pytest.mark.parametrize("saved", [0, 1 << 20])
@pytest.mark.parametrize("wires", [5, 7])
def test_chunks_saved_or_computed_again(
    wires, saved, returns_state, device, small_blocks, monkeypatch
):
    settings = {"prepare": "normalised", "returns_state": returns_state}
    program, batch = make(wires, 11, device=device, **settings)
    monkeypatch.setattr(backend_for(device).Writer, "chunk_length", lambda *_: 4)
    monkeypatch.setattr(backend_for(device), "saved_bytes", lambda *_: saved)
    assert_matches_twin(program, batch)
    batch.rows.data[9] = math.nan
    with pytest.raises(ValueError, match="row 9 "):
        run(program, batch)


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint8, torch.int16, torch.float16, torch.float64, torch.complex64]
)
def test_rows_of_any_dtype_and_stride(dtype, device):
    program, batch = make(5, 3, torch.complex64, device, prepare="normalised")
    rows = (torch.arange(1, 28, device=device).view(9, 3) % 5).to(dtype).T
    assert_matches_twin(program, batch._replace(rows=rows))


def test_a_diagonal_with_more_terms_than_a_step_holds(device):
    builder = Builder(8)
    for wire in range(8):
        builder.hadamard(wire)
    masks = [[wire for wire in range(8) if mask >> wire & 1] for mask in range(1, 256)]
    for slot, wires in enumerate(masks):
        builder.pauli_rotation(Angle(0, 1, slot, SHARED), dict.fromkeys(wires, "Z"))
    builder.hadamard(3)
    program = builder.program(None, [dict.fromkeys(wires, "Z") for wires in masks])
    shared = torch.linspace(-9, 9, 255, dtype=torch.float64, device=device, requires_grad=True)
    assert_matches_twin(program, Batch(2, torch.complex128, shared.device, None, shared, None))


def test_the_same_input_gives_the_same_bits(device, small_blocks):
    program, batch = make(7, 37, torch.complex64, device, prepare="normalised", gates=20)
    first, *others = (results_and_gradients(batch, *run(program, batch)) for _ in range(3))
    for other in others:
        assert all(map(torch.equal, first, other))


def test_backward_twice_leaves_the_saved_states_whole(device, small_blocks):
    program, batch = make(7, 2, device=device, returns_state=False)
    loss = run(program, batch)[0].square().sum()
    first, second = (torch.autograd.grad(loss, batch.shared, retain_graph=True) for _ in range(2))
    assert first[0].any() and torch.equal(first[0], second[0])


def two_gates(wires, preparation=None):
    builder = Builder(wires, range(wires) if preparation else ())
    builder.pauli_rotation(Angle(0, 1, 0, PER_SAMPLE), {0: "Z"})
    builder.pauli_rotation(Angle(0, 1, 1, PER_SAMPLE), {0: "Y"})
    return builder.program(preparation, [{0: "Z"}])


@pytest.mark.parametrize("wires", [2, 6])
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize(
    ("value", "problem"), [(0, "all zeros"), (math.nan, "NaN"), (math.inf, "inf")]
)
def test_a_state_with_no_direction_names_its_row(
    value, problem, normalize, wires, device, small_blocks
):
    rows = torch.ones(20, 1 << wires, device=device)
    rows[[13, 18]] = value
    batch = Batch(20, torch.complex64, rows.device, rows, None, rows.new_zeros(20, 2))
    with pytest.raises(ValueError, match=f"row 13 .*{problem}"):
        run(two_gates(wires, Preparation(wires, 0j, normalize)), batch)


@pytest.mark.parametrize("column", [0, 1], ids=["phase", "rotation"])
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_an_angle_that_is_not_finite_is_never_a_number(value, column, device):
    angles = torch.zeros(9, 2, device=device)
    angles[4, column] = value
    batch = Batch(9, torch.complex64, angles.device, None, None, angles)
    with pytest.raises(ValueError, match=r"row 4 .*NaN or infinite"):
        run(two_gates(3), batch)
    values = run(two_gates(3), batch, validate=False)[0][:, 0]
    assert values.isnan().tolist() == [row == 4 for row in range(9)]


def test_huge_angles_keep_their_accuracy(device):
    angles = torch.tensor([[0, 1e6], [0, -12345.678]], device=device)
    values = run(two_gates(1), Batch(2, torch.complex64, angles.device, None, None, angles))[0]
    torch.testing.assert_close(values[:, 0], angles[:, 1].double().cos().float(), atol=1e-6, rtol=0)


def test_a_state_that_cannot_fit_is_refused_with_its_size(device, monkeypatch):
    monkeypatch.setattr(backend_for(device), "available_bytes", lambda _: 1 << 30)
    angles = torch.zeros(1, 2, device=device)
    with pytest.raises(MemoryError, match=r"30 qubits.*8(\.00\d)? GiB.*1 GiB free"):
        run(two_gates(30), Batch(1, torch.complex64, angles.device, None, None, angles))


def test_first_and_second_derivatives(device):
    program, batch = make(2, 2, device=device, gates=6, prepare="normalised", returns_state=True)

    def function(*tensors):
        return run(program, Batch(*batch[:3], *tensors))

    assert torch.autograd.gradcheck(function, batch[3:], fast_mode=True)
    assert torch.autograd.gradgradcheck(function, batch[3:], fast_mode=True)


def test_torch_func_forward_mode_and_batched_gradients():
    program, batch = make(3, 2, gates=10, returns_state=False)

    def function(shared):
        return run(program, batch._replace(shared=shared))[0]

    jacobian = torch.autograd.functional.jacobian
    expected = jacobian(function, batch.shared)
    torch.testing.assert_close(jacobian(function, batch.shared, vectorize=True), expected)
    torch.testing.assert_close(torch.func.jacrev(function)(batch.shared), expected)
    torch.testing.assert_close(torch.func.jacfwd(function)(batch.shared), expected)


@COMPLEX_DTYPES
@pytest.mark.parametrize("unit", [("NEON", 4), ("AVX2", 8), ("AVX-512", 16)], ids=lambda u: u[0])
@pytest.mark.slow
def test_every_vector_width(unit, dtype, monkeypatch):
    from qdp.backends.native import host

    monkeypatch.setattr(host, "vector_unit", lambda: unit)
    for wires, size in [
        (1, 3),
        (3, 17),
        (5, 65),
        (6, 1),
        (7, 17),
        (9, 33),
        (10, 3),
        (13, 1),
        (12, 17),
    ]:
        program, batch = make(wires, size, dtype, gates=25)
        # Real rows only: each further kind would compile an encoder for this width.
        if batch.rows is not None:
            batch = batch._replace(rows=batch.rows.detach().real.contiguous().requires_grad_())
        assert_matches_twin(program, batch)


@COMPLEX_DTYPES
@pytest.mark.parametrize("size", [1, 2, 5])
@pytest.mark.parametrize("lowest", range(5))
def test_blocks_with_any_number_of_directions_within_a_line(lowest, size, dtype, monkeypatch):
    """Rotations on the last wires put that many of a block's directions in the lowest bits."""
    monkeypatch.setattr("qdp.backends.cpu.circuit.tile_sizes", lambda _: TileSizes(5, 6, 6, 6))
    monkeypatch.setattr("qdp.backends.cpu.circuit._WORK_PER_THREAD", 1)
    builder = Builder(13, range(13))
    for wire in range(4):
        builder.x(12 - wire, ((wire, 1),))
    for slot, wire in enumerate([*range(13 - lowest, 13), *range(7)]):
        builder.pauli_rotation(Angle(0.1 * slot, 1, slot % 2, SHARED), {wire: "Y"})
    program = builder.program(Preparation(13, 0j, True), [{12: "Z"}, {0: "X"}], returns_state=True)
    assert_matches_twin(program, random_batch(np.random.default_rng(0), program, size, dtype))
    assert most_passes(program) > 1


def test_a_small_batch_is_spread_over_the_lanes():
    program, batch = make(12, 1, torch.complex64, gates=15)
    assert_matches_twin(program, batch)
    assert all(plan.block_bits <= 10 for plan in program.cache.values() if isinstance(plan, Plan))


@COMPLEX_DTYPES
def test_a_large_state_is_one_tile_where_samples_fill_the_lanes(dtype, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    program, batch = make(13, 31, dtype, gates=15)
    assert_matches_twin(program, batch)
    assert most_passes(program) == 1


@COMPLEX_DTYPES
def test_rotations_at_and_near_a_cosine_of_zero(dtype, device):
    builder = Builder(6, range(6))
    for wire in range(6):
        builder.pauli_rotation(Angle(math.pi, 1, wire % 2, PER_SAMPLE), {wire: "Y"})
    program = builder.program(Preparation(6, 0j, True), [{0: "Z"}], returns_state=True)
    batch = random_batch(np.random.default_rng(0), program, 7, dtype, device)
    offsets = torch.tensor([0, 1e-14, -1e-9, 1e-6, -1e-3, math.pi, -2 * math.pi])
    batch.per_sample.data[:] = offsets[:, None]
    assert_matches_twin(program, batch)


@COMPLEX_DTYPES
@pytest.mark.parametrize("offset", [0.0, 3.0, 3.14, math.pi])
@pytest.mark.parametrize(("wires", "size"), [(3, 130), (6, 70), (9, 5), (10, 17), (12, 1)])
def test_cosines_that_are_owed_through_many_layers(wires, size, offset, dtype):
    """Near a half turn they are small, and would soon overflow the state if never paid."""
    rng, builder = np.random.default_rng(wires), Builder(wires, range(wires))
    for layer in range(24):
        operand = PER_SAMPLE if layer % 8 in (4, 5) else SHARED
        for wire in range(wires):
            is_near = offset and (wire + layer) % 3
            angle = Angle(offset, 1e-4, 0, operand) if is_near else Angle(1, 0.2, wire % 2, operand)
            builder.pauli_rotation(angle, {wire: "Y"})
        for wire in range(wires):
            builder.x((wire + 1) % wires, ((wire, 1),))
        if layer % 3 == 0:
            builder.pauli_rotation(Angle(0.2, 1, 1, PER_SAMPLE if layer % 2 else SHARED), {0: "Z"})
        if layer == 9:
            builder.pauli_rotation(Angle(0.2, 1, 1, SHARED), {0: "Y"}, ((1, 1),))
    program = builder.program(Preparation(wires, 0j, True), [{0: "Z"}], returns_state=True)
    assert_matches_twin(program, random_batch(rng, program, size, dtype))


def test_concurrent_threads_get_their_own_results():
    cases = [make(10, 33, seed=seed) for seed in range(4)]

    def step(case):
        return results_and_gradients(case[1], *run(*case))

    expected = list(map(step, cases))
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(step, cases * 5)), expected * 5)
