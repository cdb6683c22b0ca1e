"""The seam itself, which the host shim replaces. Here CuPy and the driver are mocks."""

import subprocess
import sys
import threading
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

from qdp.backends.cuda import available_bytes, runtime
from qdp.backends.cuda.amplitude import KERNELS
from qdp.frameworks.torch import cuda as owner
from qdp.frameworks.torch.cuda import require_device

FIRST, SECOND = torch.device("cuda", 0), torch.device("cuda", 1)


@pytest.fixture
def cupy(monkeypatch):
    """A machine with two GPUs, each with a current stream at 100 plus its index."""
    cupy = MagicMock(__version__="14.2.0")
    cupy.cuda.runtime.getDevice.return_value = 0
    cupy.cuda.runtime.deviceGetAttribute.return_value = 100_000
    cupy.cuda.Stream.from_external = lambda stream: stream.__cuda_stream__()
    cupy.function = cupy.RawModule.return_value.get_function.return_value
    cupy.function.shared_size_bytes = 512
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(
        torch.cuda, "current_stream", lambda device: SimpleNamespace(cuda_stream=100 + device.index)
    )
    for name in ("limits", "_load", "_stream"):
        monkeypatch.setattr(runtime, name, runtime.cache(getattr(runtime, name).__wrapped__))
    return cupy


def tensor_on(device, address):
    return MagicMock(spec=torch.Tensor, device=device, data_ptr=lambda: address)


def test_the_package_imports_without_cupy():
    code = "import sys; sys.modules['cupy'] = None; import qdp.backends.cuda"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_working_machine_is_accepted(cupy):
    require_device(SECOND)
    with pytest.raises(RuntimeError, match=r"no cuda:2: torch finds 2 GPU"):
        require_device(torch.device("cuda", 2))


def test_a_cpu_build_of_torch_is_named(cupy, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(RuntimeError, match="needs a CUDA build of torch"):
        require_device(FIRST)


def test_a_missing_driver_is_named(cupy, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(RuntimeError, match=r"nvidia-smi .* CUDA 12 or later"):
        require_device(FIRST)


def test_a_gpu_that_cuda_13_has_dropped_is_named(cupy, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5 * device.index))
    require_device(FIRST)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    require_device(SECOND)
    with pytest.raises(RuntimeError, match=r"capability 7\.0.*\[cuda12\]"):
        require_device(FIRST)


def test_a_missing_cupy_names_the_extra_that_matches_torch(cupy, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(RuntimeError, match=r"needs a working CuPy .*\[cuda12\]"):
        require_device(FIRST)


def test_a_broken_or_old_cupy_is_named(cupy):
    cupy.__version__ = "14.1.1"
    with pytest.raises(RuntimeError, match=r"CuPy 14\.2 or later, not 14\.1\.1"):
        require_device(FIRST)
    cupy.cuda.nvrtc.getVersion.side_effect = RuntimeError("no libnvrtc.so.13")
    with pytest.raises(RuntimeError, match=r"no libnvrtc\.so\.13.*\[cuda12\]"):
        require_device(FIRST)


def test_blocks_that_torch_has_cached_count_as_available(monkeypatch):
    memory = SimpleNamespace(
        mem_get_info=lambda device: (1000, 9000),
        memory_reserved=lambda device: 700,
        memory_allocated=lambda device: 200,
    )
    monkeypatch.setattr(owner, "torch", SimpleNamespace(cuda=memory))
    assert available_bytes(FIRST) == 1500


def test_a_kernel_is_compiled_once_and_launched_on_the_current_stream(cupy):
    for _ in range(2):
        arguments = (tensor_on(FIRST, 4096), None, 7, np.int32(3))
        runtime.launch(KERNELS[0], FIRST, 5, (8, 4), arguments, shared_bytes=60_000)
    cupy.RawModule.assert_called_once()
    assert cupy.RawModule.call_args.kwargs["name_expressions"] == [KERNELS[0].name]
    assert "#include" not in cupy.RawModule.call_args.kwargs["code"]
    assert cupy.function.max_dynamic_shared_size_bytes == 100_000 - 512
    cupy.function.kernel.assert_called_with(
        (5,), (8, 4), [4096, None, 7, 3], shared_mem=60_000, stream=(0, 100)
    )


def test_another_gpu_is_made_current_to_compile_and_to_launch(cupy, monkeypatch):
    runtime.launch(KERNELS[0], FIRST, 1, 1, ())
    events = []

    @contextmanager
    def make_current(device):
        events.append(device)
        yield
        events.append("restore")

    monkeypatch.setattr(owner, "made_current", make_current)
    cupy.RawModule.side_effect = lambda **_: events.append("compile") or cupy.RawModule.return_value
    cupy.function.kernel.side_effect = lambda *_, stream, **__: events.append(stream)
    runtime.launch(KERNELS[0], SECOND, 1, 1, ())
    assert events == [SECOND, "compile", (0, 101), "restore"]


def test_kernels_load_side_by_side_and_no_other_gpu_is_ever_current(cupy):
    together, chosen = threading.Barrier(3), {}
    cupy.cuda.runtime.setDevice = lambda index: chosen.update({threading.get_ident(): index})

    def module(**_):
        together.wait(60)
        assert chosen[threading.get_ident()] == 1
        return cupy.RawModule.return_value

    cupy.RawModule.side_effect, cupy.function.kernel.ptr = module, 77
    assert runtime.load(KERNELS[:3], SECOND) == dict.fromkeys(KERNELS[:3], 77)
    assert threading.get_ident() not in chosen
    cupy.cuda.Device.assert_not_called()


def test_a_tensor_on_another_device_is_refused(cupy):
    with pytest.raises(ValueError, match=r"on cpu, but the work is on cuda:0"):
        runtime.launch(KERNELS[0], FIRST, 1, 1, (torch.ones(1),))
    cupy.function.kernel.assert_not_called()
