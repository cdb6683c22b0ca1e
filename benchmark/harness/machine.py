"""What the benchmark runs on. Needs only torch."""

import os
import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

import qdp
from harness.flags import BenchmarkError
from qdp.backends import backend_for

_PACKAGES = (
    "torch",
    "numpy",
    "llvmlite",
    "pennylane",
    "pennylane-lightning",
    "pennylane-lightning-gpu",
    "custatevec-cu12",
    "cupy-cuda12x",
    "cupy-cuda13x",
    "jax",
    "tensorcircuit-ng",
    "cotengra",
    "quimb",
    "qiskit",
    "qiskit-aer",
    "qiskit-machine-learning",
)


def versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "qdp": qdp.__version__}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def _cpu_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def describe(device: torch.device | None = None) -> dict[str, Any]:
    on_gpu = device is not None and device.type == "cuda"
    return {
        "cpu": _cpu_name(),
        "vector_unit": torch.backends.cpu.get_cpu_capability(),
        "cores": len(os.sched_getaffinity(0))
        if hasattr(os, "sched_getaffinity")
        else os.cpu_count(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name(device) if on_gpu else None,
        "system": f"{platform.system()} {platform.machine()}",
        "versions": versions(),
    }


def one_line(machine: dict[str, Any]) -> str:
    cpu = f"{machine['cpu']}, {machine['vector_unit']}, {machine['threads']} threads"
    return f"{cpu}; {machine['gpu']}" if machine["gpu"] else cpu


def _show_only(device_id: int) -> None:
    """lightning.gpu always takes GPU 0, and makes it torch's current one too. So the chosen GPU
    becomes the only one, here and in every child process. CUDA reads the choice when it starts."""
    count = torch.cuda.device_count()  # This asks NVML, and does not start CUDA.
    if device_id == 0 or count == 0:
        return
    if device_id >= count:
        raise BenchmarkError(f"--device-id is {device_id}; the last GPU is {count - 1}.")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    os.environ["CUDA_VISIBLE_DEVICES"] = (
        visible.split(",")[device_id].strip() if visible else str(device_id)
    )
    if torch._C._cuda_getDeviceCount() > 1:
        raise BenchmarkError(
            "--device-id came too late: this process has started CUDA. Choose the GPU with "
            "CUDA_VISIBLE_DEVICES instead."
        )


def choose_device(choice: str, device_id: int) -> tuple[torch.device, str]:
    """Where qdp runs for `choice` ("auto", "cpu" or "cuda"), and a line that says why."""
    if choice == "cpu":
        return torch.device("cpu"), "cpu"
    _show_only(device_id)
    if choice == "auto" and not torch.cuda.is_available():
        return torch.device("cpu"), "cpu (auto: torch finds no GPU)"
    gpu = torch.device("cuda", 0)
    try:
        backend_for(gpu)
    except RuntimeError as error:
        if choice == "cuda":
            raise BenchmarkError(f"--device cuda cannot be used: {error}") from None
        return torch.device("cpu"), f"cpu (auto: {error})"
    return gpu, f"GPU {device_id} ({torch.cuda.get_device_name(gpu)})"
