"""The engine under torch: autograd of any order, `torch.func`, and torch's compilers."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch._C import _functorch
from torch.autograd import forward_ad

from qdp.backends import backend_for, devices
from qdp.backends.executable import Executable, Result
from qdp.backends.memory import ALWAYS_FITS, require_room
from qdp.backends.native import cores, openmp
from qdp.backends.native.workspace import SMALLEST_BYTES, work_bytes
from qdp.engine.framework import Arrays, Framework, Operation
from qdp.engine.operations import Pull, Run
from qdp.frameworks.torch import cuda
from qdp.frameworks.torch import operator as torch_op
from qdp.frameworks.torch.exponential import unitaries
from qdp.frameworks.torch.levels import (
    differentiated,
    is_watched,
    outside_transforms,
    through_legacy_vmap,
    through_level,
)
from qdp.frameworks.torch.rows import NUMPY_DTYPES, TORCH_DTYPES, readable
from qdp.frameworks.torch.step import step


class Torch(Framework):
    library = torch

    def __init__(self, device: torch.device) -> None:
        super().__init__(device, backend_for(device))
        self.concatenate = torch.cat  # The alias has no rule for the older vmap.
        self.vmap, self.waits_to_read = torch.vmap, device.type != "cpu"

    def apply(self, operation: Operation, arrays: Arrays) -> Arrays:
        if type(operation) is not Run or operation.program.order or is_watched():
            return self._apply_to_anything(operation, arrays)
        if torch.is_grad_enabled():
            for tensor in arrays:
                if tensor is not None and tensor.requires_grad:
                    if not operation.is_plain:
                        return self._apply_to_anything(operation, arrays)
                    result = step(self, operation.for_derivatives(self), *arrays)
                    return (result, None) if operation.program.readout is None else (None, result)
        return operation.compute(self, arrays)

    def _apply_to_anything(self, operation: Operation, arrays: Arrays) -> Arrays:
        tensors = [None if t is None else _functorch.unwrap_if_dead(t) for t in arrays]
        given = [tensor for tensor in tensors if tensor is not None]
        if any(map(_functorch.is_legacy_batchedtensor, given)):
            return through_legacy_vmap(self, operation, tensors)
        if is_watched():
            if torch.jit.is_tracing() and isinstance(operation, Run):
                from qdp.frameworks.torch.twin import run_twin

                # What torch.jit.trace saves must run with no Python.
                return run_twin(operation, tensors, self.device)
            level = _functorch.peek_interpreter_stack()
            if level is not None and level.key() != _functorch.TransformType.Functionalize:
                return through_level(self, operation, tensors, level)
            if any(map(_has_tangent, given)):
                return differentiated(self, operation, tensors)
            is_followed = level is not None or torch._C._len_torch_dispatch_stack()
            if is_followed and isinstance(operation, Run | Pull):
                return torch_op.apply(self, operation, tensors)
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in given):
            return differentiated(self, operation, tensors)
        return operation.compute(self, tensors)

    def execute(self, executable: Executable, inputs: Arrays, message: str) -> tuple[Arrays, int]:
        device, results, sources, targets = self.device, [], [], []
        if executable.nbytes > ALWAYS_FITS:
            require_room(executable, device)
        if (makers := executable.prepared.get(self)) is None:
            makers = executable.prepared[self] = [r and self._maker(r) for r in executable.results]
        for tensor in inputs:
            sources.append(0 if tensor is None else tensor.data_ptr())
        for make in makers:
            results.append(tensor := make and make())
            targets.append(tensor.data_ptr() if make else 0)
        return results, self.backend.run(executable, device, sources, targets, bool(message))

    def _maker(self, result: Result) -> Callable[[], torch.Tensor]:
        shape, dtype = result.shape, TORCH_DTYPES[result.dtype]
        if result.is_private and self.device.type == "cpu" and result.nbytes >= SMALLEST_BYTES:
            return lambda: torch.frombuffer(work_bytes(result.nbytes), dtype=dtype).view(shape)
        return partial(torch.empty, *shape or [()], dtype=dtype, device=self.device)

    def owns(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor)

    def is_concrete(self, array: Any) -> bool:
        return not is_watched()

    def array(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value if value.device == self.device else value.to(self.device)
        if hasattr(value, "tocoo"):
            entries = value.tocoo()
            indices, data = np.stack(entries.coords).astype(np.int64), entries.data
            return torch.sparse_coo_tensor(
                self.array(indices), self.array(data), entries.shape, check_invariants=False
            )
        if torch.is_inference_mode_enabled():
            # A circuit keeps its constants, and may be trained later.
            with torch.inference_mode(False):
                return self.array(value)
        if torch._C._are_functorch_transforms_active():
            # A level would wrap the constant, which is also used below that level.
            with outside_transforms():
                return self.array(value)
        return torch.from_numpy(np.array(value, order="C")).to(self.device, non_blocking=True)

    def dtype_of(self, array: Any) -> np.dtype:
        return NUMPY_DTYPES.get(array.dtype) or NUMPY_DTYPES[readable(array.new_empty(1)).dtype]

    def cast(self, array: Any, dtype: np.dtype, copy: bool = False) -> Any:
        wanted = TORCH_DTYPES[dtype]
        return array.to(wanted, copy=copy) if copy or array.dtype is not wanted else array

    def detach(self, array: Any) -> Any:
        if not (array.requires_grad or is_watched()):
            return array
        return array if _functorch.is_legacy_batchedtensor(array) else array.detach()

    def when_differentiated(self, arrays: list[Any], callback: Callable[..., None]) -> list[Any]:
        torch.autograd.graph.register_multi_grad_hook(arrays, callback, mode="any")
        return arrays

    def dense(self, array: Any, dtype: np.dtype) -> Any:
        if array.dtype is not TORCH_DTYPES[dtype] or array.is_neg() or array.is_conj():
            array = self.cast(array, dtype).resolve_conj().resolve_neg()
        return array.contiguous()

    def strided(self, rows: Any) -> tuple[Any, np.dtype, tuple[int, ...]]:
        rows = readable(rows)
        return rows, NUMPY_DTYPES[rows.dtype], rows.stride()

    def zeros(self, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        return torch.zeros(shape, dtype=TORCH_DTYPES[dtype], device=self.device)

    def scattered(self, shape: tuple[int, ...], places: Any, values: np.ndarray) -> Any:
        zeros = self.zeros(shape, values.dtype)
        return zeros.index_put_(tuple(map(self.array, places)), self.array(values), accumulate=True)

    def matmul(self, left: Any, right: Any) -> Any:
        if left.dtype in (torch.float32, torch.complex64) and self._rounds_products():
            wide = torch.promote_types(left.dtype, torch.float64)
            return torch.matmul(left.to(wide), right.to(wide)).to(left.dtype)
        return torch.matmul(left, right)

    def _rounds_products(self) -> bool:
        """Whether the user has let torch multiply single-precision matrices in less."""
        settings = torch.backends.mkldnn if self.device.type == "cpu" else torch.backends.cuda
        precision = getattr(getattr(settings, "matmul", None), "fp32_precision", None)
        precision = precision or torch.get_float32_matmul_precision()
        is_exact = precision in ("none", "ieee", "highest")
        return not is_exact or torch.is_autocast_enabled(self.device.type)

    def as_complex(self, reals: Any) -> Any:
        pairs = reals.reshape(*reals.shape[:-1], reals.shape[-1] // 2, 2)
        return torch.view_as_complex(pairs.contiguous())

    def parts(self, array: Any) -> Any:
        return torch.view_as_real(array)

    def unseeded_key(self, generator: np.random.Generator) -> Any:
        is_captured = self.device.type == "cuda" and torch.cuda.is_current_stream_capturing()
        if is_captured or torch.jit.is_tracing() or torch.compiler.is_compiling():
            raise ValueError(
                "a circuit with shots cannot be exported, traced or captured by torch, which would "
                "keep one call's draws for ever. Leave out the shots."
            )
        return super().unseeded_key(generator)

    def pick(self, array: Any, indices: Any) -> Any:
        # Backward, index_select adds atomically on a GPU, and indexing does on a CPU.
        return array[..., indices] if array.is_cuda else array.index_select(-1, indices)

    def unstack(self, array: Any) -> Any:
        return array.unbind(-1)

    def split(self, array: Any, widths: Sequence[int]) -> Arrays:
        return array.split_with_sizes(widths, -1)

    def unitaries(self, exponents: Any) -> Any:
        return unitaries(exponents)

    def exponential(self, matrices: Any) -> Any:
        return torch.linalg.matrix_exp(matrices)

    def sparse_product(self, matrix: Any, columns: Any) -> Any:
        return torch.sparse.mm(matrix.to(columns.dtype), columns)

    def to_numpy(self, array: Any) -> np.ndarray:
        return readable(array.detach().reshape(-1)).numpy(force=True).reshape(array.shape)


def _has_tangent(tensor: Any) -> bool:
    if forward_ad._current_level < 0 or tensor.is_sparse or not torch._C._is_fwd_grad_enabled():
        return False
    return forward_ad.unpack_dual(tensor).tangent is not None


@cache
def torch_on(device: torch.device) -> Torch:
    return Torch(device)


torch_op.register(torch_on)
devices.gpu_owner, cores.followed = cuda, torch
openmp.parallel.cache_clear()  # torch may have brought the runtime.
