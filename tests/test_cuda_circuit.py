"""How the engine uses a GPU: launches, shared memory, streams and graphs."""

import sys

import numpy as np
import pytest
import torch
from cuda_host.gpu import CARDS
from programs import (
    SHARED,
    Batch,
    assert_matches_twin,
    random_batch,
    random_program,
    results_and_gradients,
    run,
)

from harness.programs import stock_program
from qdp.backends.cuda import banks, circuit
from qdp.backends.executable import INPUTS, Array, Chunk, Result
from qdp.backends.plan import NO_TABLE
from qdp.backends.plan import SHARED as SHARED_TABLE
from qdp.engine import compiler
from qdp.engine.builder import Builder
from qdp.engine.planning.tables import Wanted
from qdp.engine.program import Angle


def stock_batch(qubits, layers, size, device="cpu", dtype=torch.complex64):
    generator = torch.Generator().manual_seed(0)
    rows = torch.rand(size, 1 << qubits, generator=generator).to(device, dtype.to_real())
    weights = (6 * torch.rand(3 * qubits * layers, generator=generator)).to(rows)
    return Batch(size, dtype, rows.device, rows, weights.requires_grad_(), None)


def passes_on(limits, qubits, layers, size):
    """The launches of a step's passes, which are only written."""
    real, count = np.dtype(np.float32), 3 * qubits * layers
    rows, shared = (
        Array.dense(INPUTS[0], real, (size, 1 << qubits)),
        Array.dense(INPUTS[1], real, (1, count)),
    )
    batch = Chunk(0, size, np.dtype(np.complex64), rows, shared, None)
    writer, places = (
        circuit.Writer(circuit.Machine(limits, 1 << 30)),
        ((NO_TABLE, 0), (SHARED_TABLE, 0)),
    )
    program, results = stock_program(qubits, layers), [None, Result((count,), real), None]
    executable = compiler.backward(
        writer, program, batch, places, Wanted(places, False), (count, 0), (False, False), results
    )
    launches = [launch for launch in executable.launches if launch.kernel in circuit.KERNELS]
    assert len({launch.kernel for launch in launches}) == 2
    return launches


def names(gpu):
    return [launch.kernel.name.split("<")[0] for launch in gpu.launches]


@pytest.mark.parametrize("qubits", [4, 10, 13])
def test_a_state_in_shared_memory_takes_one_launch_and_two_back(qubits, cuda_host):
    assert_matches_twin(stock_program(qubits, 2), stock_batch(qubits, 2, 2))
    assert names(cuda_host) == ["forward_pass", "backward_pass", "sum_gradients"]


def test_small_states_share_a_block(cuda_host):
    run(stock_program(4, 1), stock_batch(4, 1, 64))
    assert cuda_host.launches[0].grid == (2, 1, 1)


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128], ids=["c64", "c128"])
@pytest.mark.parametrize(("wires", "size", "multiprocessors"), [(11, 3, 108), (12, 9, 1)])
def test_a_lower_shared_memory_limit_gives_tiles(wires, size, multiprocessors, dtype, cuda_host):
    cuda_host.shared_bytes, cuda_host.multiprocessors = 16 * 1024, multiprocessors
    rng = np.random.default_rng(wires)
    program = random_program(rng, wires, gates=20)
    assert_matches_twin(program, random_batch(rng, program, size, dtype))
    assert names(cuda_host).count("forward_pass") > 1


@pytest.mark.parametrize("wires", [3, 5, 7])
def test_fewer_small_states_share_a_block_where_their_terms_need_the_room(wires, cuda_host):
    cuda_host.shared_bytes = 24 * 1024
    builder = Builder(wires)
    builder.hadamard(0)
    for slot in range(128):
        builder.pauli_rotation(Angle(0, 1, slot, SHARED), {slot % wires: "Z"})
    program = builder.program(words=[{0: "X"}], marginals=[[0, 1]], returns_state=True)
    shared = torch.linspace(0, 1, 128, dtype=torch.float64, requires_grad=True)
    assert_matches_twin(program, Batch(9, torch.complex128, shared.device, None, shared, None))
    assert cuda_host.launches[0].block == (32, 1, 1)


def test_a_batch_that_does_not_fit_runs_in_chunks(cuda_host, monkeypatch):
    monkeypatch.setattr(circuit, "_SMALL_BYTES", 0)
    cuda_host.free_bytes = 64 * 1024
    assert_matches_twin(stock_program(8, 2), stock_batch(8, 2, 13))
    assert names(cuda_host).count("forward_pass") > names(cuda_host).count("backward_pass") > 1


@pytest.mark.skipif(sys.platform != "linux", reason="only torch's Linux wheel brings NVRTC")
@pytest.mark.parametrize("card", CARDS)
def test_every_card_is_a_quarter_full_by_the_compilers_registers(card):
    from nvrtc_report import ptxas_reports

    architecture, limits = CARDS[card]
    reports = ptxas_reports(circuit.KERNELS, architecture)
    for kernel, report in reports.items():
        assert report.registers * circuit._MAX_THREADS <= 65536, kernel
        assert report.shared_bytes <= circuit.STATIC_SHARED_BYTES, kernel
        assert "double" in kernel.name or report.stack_bytes == 0, kernel
    for qubits in (4, *range(7, 16), 20):
        for launch in passes_on(limits, qubits, 6, 64):
            shape = launch.threads, launch.shared_bytes, reports[launch.kernel].registers
            assert circuit.occupancy(limits, *shape) >= 0.25, (qubits, launch.kernel)


def test_occupancy_is_limited_by_memory_registers_or_threads():
    t4 = CARDS["T4"][1]
    assert circuit.occupancy(t4, 128, 33 << 10, 32) == 4 / 32
    assert circuit.occupancy(t4, 128, 0, 97) == 16 / 32
    assert circuit.occupancy(t4, 384, 0, 32) == 24 / 32


@pytest.mark.parametrize(
    ("card", "qubits", "layers"),
    [("A100", 8, 4), ("T4", 10, 2), ("H100", 10, 6), ("L4", 12, 3), ("T4", 13, 4), ("H100", 14, 4)],
)
def test_the_stock_circuit_has_no_bank_conflicts(card, qubits, layers, cuda_host):
    cuda_host.become(card)
    cuda_host.counts_conflicts = True
    assert_matches_twin(stock_program(qubits, layers, qubits), stock_batch(qubits, layers, 1))
    _, requests, conflicts = map(sum, zip(*cuda_host.counts, strict=True))
    assert requests > layers << qubits - 4 and conflicts == 0


def test_the_plans_own_walks_would_have_bank_conflicts(cuda_host, monkeypatch):
    monkeypatch.setattr(banks, "spread_walks", lambda current, *_: current.walks)
    cuda_host.counts_conflicts = True
    assert_matches_twin(stock_program(10, 6), stock_batch(10, 6, 1))
    assert sum(counts.bank_conflicts for counts in cuda_host.counts) > 1000


def step(program, batch):
    values, _ = run(program, batch, validate=False)
    return values, *torch.autograd.grad(values.square().sum(), batch.shared)


@pytest.mark.gpu
@pytest.mark.parametrize("qubits", [10, 15])
def test_a_side_stream_is_followed(qubits):
    program, batch = stock_program(qubits, 2), stock_batch(qubits, 2, 5, "cuda")
    expected = results_and_gradients(batch, *run(program, batch))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        rows = torch.zeros_like(batch.rows)
        torch.cuda._sleep(20_000_000)  # A kernel on any other stream would still see the zeros.
        late = batch._replace(rows=rows.copy_(batch.rows))
        actual = results_and_gradients(late, *run(program, late, validate=False))
    torch.cuda.synchronize()
    assert all(map(torch.equal, actual, expected))


@pytest.mark.gpu
@pytest.mark.parametrize("qubits", [10, 15])
def test_an_unchecked_step_does_not_wait_and_fits_a_graph(qubits):
    program, batch = stock_program(qubits, 2), stock_batch(qubits, 2, 5, "cuda")
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step(program, batch)
        torch.cuda.set_sync_debug_mode("error")
        try:
            step(program, batch)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step(program, batch)
    batch.rows.add_(1)
    graph.replay()
    assert all(map(torch.equal, captured, step(program, batch)))


@pytest.mark.gpu
def test_a_vast_state_of_30_qubits():
    if torch.cuda.mem_get_info()[0] < 30 << 30:
        pytest.skip("needs 30 GiB of GPU memory")
    builder = Builder(30)
    for wire in range(30):
        builder.pauli_rotation(Angle(0, 1, wire, SHARED), {wire: "Y"})
    program = builder.program(words=[{wire: "Z"} for wire in range(30)])
    angles = torch.linspace(0.1, 3, 30, device="cuda", requires_grad=True)
    values, gradient = step(program, Batch(1, torch.complex64, angles.device, None, angles, None))
    torch.testing.assert_close(values[0], angles.cos(), atol=1e-5, rtol=0)
    torch.testing.assert_close(gradient, -(2 * angles).sin(), atol=1e-5, rtol=0)
