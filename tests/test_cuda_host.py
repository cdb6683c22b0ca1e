"""The host shim behaves as CUDA does, and fails kernels that CUDA would get wrong."""

import shutil
from pathlib import Path

import cuda_host as shim
import numpy as np
import pytest
import torch
from cuda_host import HostGpu, KernelFault, Worker

import qdp
from qdp.backends import cuda
from qdp.backends.cuda import runtime
from qdp.backends.cuda.kernel import Kernel
from qdp.backends.reference.amplitude import amplitude as twin

CPU = torch.device("cpu")
on_shim_and_gpu = pytest.mark.parametrize(
    "device", ["cuda-host", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True
)


def probe(name):
    return Kernel(str(Path(shim.__file__).with_name("probes.cu")), name)


def reverse(data, out, *, threads=256, shared_bytes=None, at=0, launch=None):
    shared_bytes = 4 * (at + len(data)) if shared_bytes is None else shared_bytes
    arguments = (data, out, np.int32(len(data)), np.int32(at))
    (launch or runtime.launch)(probe("reverse"), data.device, 1, threads, arguments, shared_bytes)


# The real encoder, with one fault put in.


@pytest.fixture
def encode_with_edit(cuda_host, tmp_path, monkeypatch):
    """Compares the encoder with its twin after replacing `old` with `new` in a copy of `file`."""

    def check(file, old, new):
        for source in Path(cuda.__file__).parent.glob("*.cu*"):
            shutil.copy(source, tmp_path)
        text = (tmp_path / file).read_text()
        if old not in text:
            pytest.fail(f"{file} no longer holds {old!r}")
        (tmp_path / file).write_text(text.replace(old, new, 1))

        def launch_copy(kernel, *rest):
            cuda_host.launch(kernel._replace(file=str(tmp_path / kernel.file)), *rest)

        monkeypatch.setattr(runtime, "launch", launch_copy)
        rows = torch.rand(5, 784, generator=torch.Generator().manual_seed(0))
        states = qdp.encode(rows, validate=False)
        torch.testing.assert_close(states, twin(rows, 1024, torch.complex64), rtol=1e-6, atol=0)

    return check


def test_the_encoder_passes_with_no_fault_put_in(encode_with_edit):
    encode_with_edit("row_norm.cuh", "__syncthreads();", "__syncthreads();")


def test_a_removed_barrier_fails(encode_with_edit):
    with pytest.raises(AssertionError, match="not close"):
        encode_with_edit("row_norm.cuh", "__syncthreads();", "")


@pytest.mark.parametrize(
    ("file", "old", "new", "report"),
    [
        ("row_norm.cuh", "column < features", "column <= features", "READ of size 4"),
        ("amplitude.cu", "pair < size / 2", "pair <= size / 2", "WRITE of size 16"),
    ],
    ids=["load", "store"],
)
def test_an_index_off_by_one_fails(encode_with_edit, file, old, new, report):
    with pytest.raises(KernelFault, match=f"(?s)heap-buffer-overflow.*{report}"):
        encode_with_edit(file, old, new)


def test_a_vector_store_with_no_alignment_check_fails(encode_with_edit):
    encode_with_edit("amplitude.cu", "% sizeof(float4) == 0", "% sizeof(float2) == 0")
    with pytest.raises(KernelFault, match="misaligned address"):
        qdp.encode(torch.ones(4), out=torch.empty(5, dtype=torch.complex64)[1:])


# What sound kernels compute.


@on_shim_and_gpu
@pytest.mark.parametrize(
    ("name", "dtype"),
    [("float", torch.float32), ("double", torch.float64), ("long long", torch.int64)],
)
def test_shuffles(device, name, dtype):
    values = (torch.arange(64, device=device) << 40).to(dtype)
    out = values.new_empty(64, 5)
    runtime.launch(probe(f"shuffles<{name}>"), device, 1, 64, (values, out))
    sources = [
        [t ^ 5, t + 3 * (t % 32 < 29), t + 3 * (t % 8 < 5), t - 2 * (t % 16 > 1), t // 16 * 16 + 7]
        for t in range(64)
    ]
    assert torch.equal(out, values[torch.tensor(sources, device=device)])


@on_shim_and_gpu
def test_early_exits_and_one_tensor_passed_twice(device):
    data = torch.arange(77.0, device=device)
    reverse(data, data)
    assert data.tolist() == list(range(76, -1, -1))


@on_shim_and_gpu
def test_all_of_the_shared_memory_can_be_used(device):
    most = runtime.limits(device).shared_bytes
    data = torch.arange(77.0, device=device)
    out = torch.empty_like(data)
    reverse(data, out, at=most // 4 - 77)
    assert torch.equal(out, data.flip(0))


@on_shim_and_gpu
@pytest.mark.parametrize("has_total", [True, False])
def test_three_dimensions_atomics_and_null_pointers(device, has_total):
    counter = torch.zeros(1, dtype=torch.int32, device=device)
    order = counter.new_full((24 * 105,), -1)
    total = counter.new_zeros(1, dtype=torch.float64)
    arguments = (counter, order, total if has_total else None)
    runtime.launch(probe("take_tickets"), device, (2, 3, 4), (3, 5, 7), arguments)
    assert sorted(order.tolist()) == list(range(2520))
    assert total.item() == 1260 * has_total


@on_shim_and_gpu
def test_mathematics(device):
    x = torch.arange(-20, 20, dtype=torch.float64, device=device) / 8
    out = x.new_empty(40, 8)
    runtime.launch(probe("mathematics"), device, 1, 40, (x, out))
    circle = torch.stack([torch.sin(torch.pi * x), torch.cos(torch.pi * x)], dim=1)
    torch.testing.assert_close(out[:, :2], circle, rtol=0, atol=2e-15)
    torch.testing.assert_close(out[:, 2:4], circle, rtol=0, atol=2e-7)
    assert torch.equal(out[::4, :2], circle[::4].round())
    assert torch.equal(out[:, 4:6], torch.stack([x.round(), x * x + 1], dim=1))
    assert out[:, 6:].tolist() == [[t.bit_count(), (t & -t).bit_length()] for t in range(40)]


@on_shim_and_gpu
def test_syncwarp_orders_a_warp(device):
    out = torch.empty(32, dtype=torch.int32, device=device)
    runtime.launch(probe("swap_in_warp<true>"), device, 1, 32, (out,))
    assert out.tolist() == [t ^ 1 for t in range(32)]


# What the shim adds.


def test_lanes_of_a_warp_do_not_run_in_step(cuda_host):
    out = torch.empty(32, dtype=torch.int32)
    runtime.launch(probe("swap_in_warp<false>"), CPU, 1, 32, (out,))
    assert (out == -1).sum() == 16


def test_the_order_of_threads_follows_the_seed(_host_worker):
    def order(seed):
        tickets = torch.zeros(4 * 96, dtype=torch.int32)
        arguments = (torch.zeros(1, dtype=torch.int32), tickets, None)
        HostGpu(_host_worker, seed).launch(probe("take_tickets"), CPU, 4, 96, arguments)
        return tickets.tolist()

    assert order(1) == order(1) != order(2)
    assert order(1) != sorted(order(1))


def test_shared_memory_starts_as_nan_in_every_block(cuda_host):
    out = torch.zeros(9, 2)
    runtime.launch(probe("read_shared"), CPU, 9, 1, (out, np.int32(0)), 4)
    assert out[0].tolist() == [1, 1]
    assert out[1:].isnan().all()


def test_launches_are_recorded_and_the_limit_can_be_lowered(cuda_host):
    cuda_host.shared_bytes = 40
    assert runtime.limits(CPU).shared_bytes == 40
    reverse(torch.ones(10), torch.ones(10))
    with pytest.raises(KernelFault, match="too much shared memory"):
        reverse(torch.ones(11), torch.ones(11))
    with pytest.raises(KernelFault, match="16 static and 28 dynamic"):
        runtime.launch(probe("read_shared"), CPU, 1, 1, (torch.ones(2), np.int32(0)), 28)
    assert cuda_host.launches[0] == (probe("reverse"), (1, 1, 1), (256, 1, 1), 40)


def view():
    """Eight floats with valid memory on both sides, which the kernel must still not touch."""
    return torch.zeros(24)[8:16]


@pytest.mark.parametrize(
    ("name", "grid", "block", "arguments", "report"),
    [
        ("copy_at", 1, 1, (view(), view(), 8, 0), "AddressSanitizer"),
        ("copy_at", 1, 1, (view(), view(), 0, -1), "AddressSanitizer"),
        ("copy_at", 1, 1, (None, view(), 0, 0), "null pointer"),
        ("copy_at", 1, 1, (view(), view(), 0), "takes 4 arguments, not 3"),
        ("copy_at", 1, 1, (view(), view(), 0, 0.0), "argument 3 .* f8, but the kernel takes i8"),
        ("copy_at", 1, 1, (view(), view(), np.int32(0), 0), "i4, but the kernel takes i8"),
        ("copy_at", 1, 1, (view().double(), view(), 0, 0), "f8, but the kernel takes f4"),
        ("copy_at", 1, 1, (0, view(), 0, 0), "must be a tensor or None"),
        ("copy_at", 1, 1, (view().cfloat().conj(), view(), 0, 0), "lazy view"),
        ("copy_at", 0, 1, (), "grid"),
        ("copy_at", (1, 65536), 1, (), "grid"),
        ("copy_at", 1, (1, 1, 65), (), "block"),
        ("copy_at", 1, (32, 33), (), "more than 1024 threads"),
        ("copy_vector", 1, 1, (view()[2:], view()), "misaligned address"),
        ("read_shared", 1, 1, (view(), np.int32(2)), "out of bounds|AddressSanitizer"),
        ("reverse", 1, 8, (view(), view(), np.int32(8), np.int32(0)), "AddressSanitizer"),
        ("reverse", 1, 257, (view(), view(), np.int32(1), np.int32(0)), "__launch_bounds__"),
        ("square", 1, 1, (view(), np.int32(1 << 16)), "signed integer overflow"),
        ("divergent_barrier", 1, 64, (), "divergent __syncthreads"),
        ("half_a_shuffle", 1, 32, (), "deadlock"),
    ],
)
def test_a_faulty_launch_fails(cuda_host, name, grid, block, arguments, report):
    with pytest.raises(KernelFault, match=report):
        runtime.launch(probe(name), CPU, grid, block, arguments, 28)


def test_the_fibers_for_other_processors_work_too(cuda_host):
    worker = Worker("-DPORTABLE_FIBERS")
    data = torch.arange(200.0)
    try:
        reverse(data, data, launch=HostGpu(worker, seed=0).launch)
    finally:
        worker.close()
    assert data.tolist() == list(range(199, -1, -1))
