"""`qdp doctor`: what is installed, and which backends give a right answer on this machine."""

import platform
import shutil
import subprocess
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import metadata

import torch

from qdp import __version__, encode
from qdp.backends import backend_for

_PACKAGES = ("torch", "numpy", "llvmlite", "pennylane", "pennylane-lightning", "pyarrow")
_OPTIONAL_PACKAGES = (
    "jax",
    "qiskit",
    "qiskit-machine-learning",
    "qiskit-aer",
    "cupy",
    "cupy-cuda12x",
    "cupy-cuda13x",
    "pennylane-lightning-gpu",
)
_GPU_REMEDY = (
    "It needs Linux, an NVIDIA GPU with its driver, and the extra that matches torch's CUDA: "
    "pip install '.[cuda12]' or '.[cuda13]' in qdp's checkout."
)


@dataclass(frozen=True)
class _Probe:
    name: str
    run: Callable[[], None]
    remedy: str
    needs_gpu: bool = False


def diagnose() -> tuple[str, bool]:
    """The report, and whether every backend that needs no GPU works."""
    sections = {"Versions": _versions(), "Hardware": _hardware(), "Backends": []}
    is_healthy = True
    for probe in _probes():
        try:
            with warnings.catch_warnings(action="ignore"):
                probe.run()
            sections["Backends"].append((probe.name, "works"))
        except Exception as error:  # Whatever a broken install raises is the finding.
            is_healthy &= probe.needs_gpu
            cause = " ".join(str(error).split()) or type(error).__name__
            sections["Backends"].append((probe.name, f"does not work: {cause:.400}"))
            sections["Backends"].append(("", f"Remedy: {probe.remedy}"))
    width = max(len(name) for rows in sections.values() for name, _ in rows)
    report = "\n\n".join(
        "\n".join([title, *(f"  {name:<{width}}  {value}" for name, value in rows)])
        for title, rows in sections.items()
    )
    return report, is_healthy


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _versions() -> list[tuple[str, str]]:
    return [
        ("qdp", __version__),
        ("python", f"{platform.python_version()} on {platform.system()}"),
        *((package, _version(package) or "not installed") for package in _PACKAGES),
        *((package, version) for package in _OPTIONAL_PACKAGES if (version := _version(package))),
        ("torch's CUDA", torch.version.cuda or "none: this is a CPU build of torch"),
    ]


def _hardware() -> list[tuple[str, str]]:
    try:
        from qdp.backends.native.host import vector_unit

        unit, floats = vector_unit()
        vectors = f"{unit}, {32 * floats} bits ({floats} float32 values)"
    except (ImportError, OSError):
        vectors = "unknown, since llvmlite does not load"
    try:
        gpus = [torch.cuda.get_device_properties(i) for i in range(torch.cuda.device_count())]
        found = [
            (
                f"GPU {i}",
                f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GiB, sm_{gpu.major}{gpu.minor}",
            )
            for i, gpu in enumerate(gpus)
        ]
    except RuntimeError as error:
        found = [("GPU", f"torch cannot start CUDA: {' '.join(str(error).split()):.200}")]
    return [
        ("CPU", f"{platform.machine()}, {torch.get_num_threads()} thread(s) in use"),
        ("CPU vector width", vectors),
        *(found or [("GPU", "none that torch can see")]),
        ("NVIDIA driver", _driver()),
    ]


def _driver() -> str:
    """From the driver's own tool, which answers even where torch was built without CUDA."""
    if not (tool := shutil.which("nvidia-smi")):
        return "none found (no nvidia-smi)"
    query = [tool, "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        result = subprocess.run(query, capture_output=True, text=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"nvidia-smi failed: {error}"
    line = (result.stdout or result.stderr).strip().partition("\n")[0]
    return f"nvidia-smi failed: {line}" if result.returncode else line


def _probes() -> list[_Probe]:
    return [
        _Probe(
            "qdp CPU",
            partial(_try_encoder, "cpu"),
            "Install llvmlite again: pip install --force-reinstall --no-deps llvmlite.",
        ),
        _Probe("qdp CUDA", partial(_try_encoder, "cuda"), _GPU_REMEDY, needs_gpu=True),
        _Probe(
            "qdp.qubit",
            partial(_try_device, "qdp.qubit"),
            "Install qdp again with pip, so that PennyLane is present and finds its entry point.",
        ),
        _Probe(
            "lightning.qubit",
            partial(_try_device, "lightning.qubit"),
            "Install the pennylane-lightning of the same minor version as PennyLane.",
        ),
        _Probe("lightning.gpu", partial(_try_device, "lightning.gpu"), _GPU_REMEDY, needs_gpu=True),
    ]


def _try_encoder(device: str) -> None:
    backend_for(torch.device(device))
    state = encode([3.0, 4.0], device=device).cpu()
    if not torch.allclose(state, torch.tensor([0.6, 0.8], dtype=state.dtype)):
        raise ArithmeticError(f"it encodes [3, 4] as {state.tolist()}, not [0.6, 0.8].")


def _try_device(name: str) -> None:
    import pennylane as qml

    @qml.qnode(qml.device(name, wires=1))
    def circuit(angle: torch.Tensor) -> object:
        qml.RY(angle, wires=0)
        return qml.expval(qml.Z(0))

    angle = torch.tensor(0.5, dtype=torch.float64, requires_grad=True)
    value = circuit(angle)
    found = torch.stack([value, *torch.autograd.grad(value, angle)]).detach()
    if not torch.allclose(found, torch.stack([angle.cos(), -angle.sin()])):
        raise ArithmeticError(f"it gives {found.tolist()} for cos 0.5 and its derivative.")
