"""Calling an Executable from an XLA program. The handlers are in backends/xla/."""

import os
from collections.abc import Sequence
from functools import cache
from typing import Any

import jax
import numpy as np

from qdp.backends.cuda import circuit, runtime
from qdp.backends.devices import Device, PlainDevice
from qdp.backends.executable import Executable
from qdp.backends.memory import require_room
from qdp.backends.native import host
from qdp.backends.xla import cpu as xla_cpu
from qdp.backends.xla import cuda as xla_cuda
from qdp.engine.framework import Arrays
from qdp.frameworks.jax.versions import made_varying, varying_axes

_GPU_CHUNK_BYTES = 1 << 28
# XLA counts a buffer's elements in 32 bits along any one axis.
_WORKSPACE_ROW = 64


def require_platform(platform: str | None) -> None:
    if platform is None:
        raise RuntimeError("qdp has kernels for JAX's CPU and CUDA platforms. Use one of them.")
    if platform == "cuda":
        _gpus()


def machine(device: Device) -> Any:
    if device.type == "cpu":
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
        return *host.vector_unit(), len(cores) or os.cpu_count() or 1
    # XLA has taken most of the GPU's memory for itself, so what is free says nothing.
    limits = [runtime.limits(gpu) for gpu in _gpus()]
    return circuit.Machine(runtime.Limits(*map(min, zip(*limits, strict=True))), _GPU_CHUNK_BYTES)


@cache
def _gpus() -> list[PlainDevice]:
    remedy = "Install the one for JAX's version of CUDA: pip install cupy-cuda12x, or cupy-cuda13x."
    runtime.require_cupy("qdp on JAX's GPU", remedy)
    return [PlainDevice("cuda", gpu.local_hardware_id) for gpu in jax.local_devices(backend="cuda")]


@cache
def _target(kind: str) -> str:
    """Registers the handler, once: its name cannot be registered again at another address."""
    handler = (xla_cpu if kind == "cpu" else xla_cuda).handler()
    platform = "cpu" if kind == "cpu" else "CUDA"
    jax.ffi.register_ffi_target(f"qdp_{kind}", jax.ffi.pycapsule(handler.call), platform=platform)
    return f"qdp_{kind}"


def varying_alike(arrays: Sequence[Any]) -> list[Any]:
    """Under `shard_map`, marks each array as differing between devices wherever any does.

    The gradient of one that did not is then summed over the devices.
    """
    own = list(map(varying_axes, arrays))
    missing = [tuple(frozenset().union(*own) - axes) for axes in own]
    pairs = zip(arrays, missing, strict=True)
    return [made_varying(array, axes) if axes else array for array, axes in pairs]


def call(executable: Executable, device: Device, inputs: Arrays, message: str) -> Arrays:
    """Arguments and results are the buffers in order, with a stand-in for a missing one."""
    if device.type == "cpu":
        require_room(executable, device)
    else:
        xla_cuda.enter_kernels({launch.kernel for launch in executable.launches}, _gpus())
    # JAX may have no 64-bit integers.
    tables = executable.tables.view(np.uint32)
    workspace = -(-executable.workspace_bytes // _WORKSPACE_ROW), _WORKSPACE_ROW
    kinds, missing = executable.results, ((0,), np.uint8)
    shapes = [(workspace, np.uint8), *(kind[:2] if kind else missing for kind in kinds)]
    target = jax.ffi.ffi_call(_target(device.type), [jax.ShapeDtypeStruct(*s) for s in shapes])
    arguments = [tables, *(tables[:1] if array is None else array for array in inputs)]
    results = target(*varying_alike(arguments), message=message, words=executable.words.tobytes())
    return [array if kind else None for array, kind in zip(results[1:], kinds, strict=True)]
