"""PennyLane's simulators, each set up the fastest way for training."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pennylane as qml
import torch

from harness.flags import BenchmarkError
from harness.machine import versions


def diff_method(simulator: str) -> str:
    """default.qubit keeps a batch whole only under backprop; Lightning has only adjoint."""
    return "adjoint" if simulator.startswith("lightning") else "backprop"


def qnode(
    circuit: Callable[..., Any],
    simulator: str,
    wires: int,
    dtype: torch.dtype = torch.float32,
    **options: Any,
) -> qml.QNode:
    """Lightning is told the precision; the others take it from their tensors."""
    settings = {"seed": options.pop("seed")} if "seed" in options else {}
    if simulator.startswith("lightning"):
        settings["c_dtype"] = np.complex64 if dtype == torch.float32 else np.complex128
    options = {"interface": "torch", "diff_method": diff_method(simulator), **options}
    return qml.QNode(circuit, qml.device(simulator, wires=wires, **settings), **options)


def lightning_gpu_problem() -> str | None:
    """Why lightning.gpu cannot run a circuit here, or None if it can."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            qml.QNode(lambda: qml.expval(qml.Z(0)), qml.device("lightning.gpu", wires=1))()
    except qml.exceptions.DeviceError as error:
        return "it is not installed" if "does not exist" in str(error) else str(error)
    except (ImportError, RuntimeError, ValueError, OSError) as error:
        return f"{type(error).__name__}: {error}"
    return None


def choose_simulator(choice: str) -> tuple[str, str]:
    """The simulator for `--backend`, and a line that says why."""
    if choice not in ("auto", "lightning.gpu"):
        return choice, choice
    problem = lightning_gpu_problem()
    if problem is None:
        return "lightning.gpu", "lightning.gpu" + " (auto: it works here)" * (choice == "auto")
    if choice == "auto":
        return "lightning.qubit", f"lightning.qubit (auto: no lightning.gpu, as {problem})"
    found = ", ".join(f"{name} {version}" for name, version in versions().items())
    raise BenchmarkError(
        f"--backend lightning.gpu cannot be used: {problem}.\nFound: {found}.\n"
        "It needs Linux, an NVIDIA GPU with its driver, and `pip install '.[cuda12]'` or "
        "`pip install '.[cuda13]'`, whichever matches torch's CUDA version. "
        "Or pass --backend lightning.qubit."
    )
