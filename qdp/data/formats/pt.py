"""torch's .pt: a tensor, or a dict, list or tuple of them. Only tensors are ever loaded."""

import pickle
import zipfile
from collections.abc import Generator
from typing import Any

import numpy as np
import torch

from qdp.data.errors import DataError, damaged
from qdp.data.files import File
from qdp.data.formats.arrays import StoredArray

_LEGACY_REMEDY = (
    " If it is in torch's legacy format, the newest torch cannot read it safely: where you trust "
    "it, load it with weights_only=False and save it again."
)


def tensors(file: File) -> dict[str, StoredArray]:
    # torch can map only its zip format, and only from a path.
    is_mapped = bool(file.mappable_path) and zipfile.is_zipfile(file.path)
    return {
        key: _Tensor(file, key, tensor, is_mapped) for key, tensor in _load(file, is_mapped).items()
    }


class _Tensor:
    def __init__(self, file: File, key: str, tensor: torch.Tensor, is_mapped: bool) -> None:
        self._file, self._key, self._is_mapped = file, key, is_mapped
        self.name = f"{file.name}: tensor {key!r}" if key else file.name
        if tensor.layout is not torch.strided or tensor.is_quantized or tensor.is_nested:
            raise DataError(f"{self.name} is sparse, quantised or nested. Save a plain tensor.")
        self.shape = tuple(tensor.shape)
        self.dtype = _numpy(tensor.new_empty(0)).dtype

    def slices(self, step: int) -> Generator[np.ndarray, None, None]:
        whole = None if self._is_mapped else _load(self._file, False)[self._key]
        for start in range(0, self.shape[0], step):
            # Mapped anew for each slice: mapped pages count as resident until they are unmapped.
            tensor = _load(self._file, True)[self._key] if whole is None else whole
            yield _numpy(tensor[start : start + step]).copy()


def _numpy(tensor: torch.Tensor) -> np.ndarray:
    if tensor.is_floating_point() and tensor.element_size() < 4 and tensor.dtype != torch.float16:
        tensor = tensor.float()  # NumPy has no bfloat16 or float8.
    return tensor.numpy(force=True)


def _load(file: File, is_mapped: bool) -> dict[str, torch.Tensor]:
    content: Any
    with file.open() as stream:
        try:
            source = file.path if is_mapped else stream
            content = torch.load(source, map_location="cpu", weights_only=True, mmap=is_mapped)
        except pickle.UnpicklingError:
            legacy = "" if zipfile.is_zipfile(stream) else _LEGACY_REMEDY
            raise DataError(
                f"{file.name} is corrupt, or holds Python objects other than tensors, which are "
                f"never loaded. Save a tensor, or a dict of tensors.{legacy}"
            ) from None
        except MemoryError:
            raise
        except Exception as error:  # On bad bytes torch's unpickler raises any kind at all.
            raise damaged(file.name, str(error).split(". ")[0] or "it ends early") from None
    if isinstance(content, list | tuple):
        content = dict(enumerate(content))
    items = content.items() if isinstance(content, dict) else [("", content)]
    return {str(key): value for key, value in items if isinstance(value, torch.Tensor)}
