"""The tensors and wires that a tape uses, gathered while it is lowered.

A lowered circuit holds no value of any torch tensor, only its place in a table. Numbers and NumPy
arrays are constants.
"""

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from pennylane.exceptions import DeviceError

from qdp.backends.plan import PER_SAMPLE, SHARED
from qdp.engine.program import Angle


class Arguments(NamedTuple):
    """The values of one run: three packed tables, and the tensors that are used whole."""

    shared: torch.Tensor | None
    per_sample: torch.Tensor | None
    coefficients: torch.Tensor | None
    extras: Sequence[torch.Tensor]


class Table:
    """Tensors laid end to end. In a per-sample table each has a leading batch axis."""

    def __init__(self, is_per_sample: bool) -> None:
        self.is_per_sample = is_per_sample
        self.tensors: list[torch.Tensor] = []
        self._starts: dict[int, int] = {}
        self._size = 0

    def add(self, tensor: torch.Tensor) -> int:
        """The slot of the tensor's first element."""
        if id(tensor) not in self._starts:
            self._starts[id(tensor)] = self._size
            self.tensors.append(tensor)
            # Under torch.jit.trace, sizes are tensors.
            self._size += int(math.prod(tensor.shape[self.is_per_sample :]))
        return self._starts[id(tensor)]


def pack(
    tensors: Sequence[torch.Tensor], is_per_sample: bool, dtype: torch.dtype, device: torch.device
) -> torch.Tensor | None:
    """The table as the engine takes it."""
    if not tensors:
        return None
    if len(tensors) == 1 and (not is_per_sample or tensors[0].ndim == 2):
        packed = tensors[0]
        is_ready = packed.dtype is dtype and packed.device == device and packed.is_contiguous()
        if is_ready and not packed.is_neg():
            return packed
    tensors = [tensor.to(device) for tensor in tensors]
    if all(tensor.ndim == is_per_sample for tensor in tensors):
        packed = torch.stack(tensors, dim=-1)
    elif is_per_sample:
        packed = torch.cat([t.flatten(1) if t.ndim > 1 else t[:, None] for t in tensors], dim=1)
    else:
        packed = torch.cat([tensor.flatten() for tensor in tensors])
    if packed.dtype is not dtype:
        if packed.is_complex():
            if packed.device.type == "cpu" and packed.imag.any():
                raise _complex_angle()
            packed = packed.real
        packed = packed.to(dtype)
    return packed.resolve_neg().contiguous()


def _complex_angle() -> DeviceError:
    return DeviceError("qdp.qubit takes only real angles. For complex ones use default.qubit.")


def placement(parameters: Iterable[Any]) -> tuple[torch.dtype, torch.device]:
    """The states' dtype, the widest among the tensors, and the tensors' one device."""
    tensors = [parameter for parameter in parameters if isinstance(parameter, torch.Tensor)]
    dtypes = {t.dtype for t in tensors if t.dtype.is_floating_point or t.dtype.is_complex}
    is_double = not dtypes or not dtypes.isdisjoint((torch.float64, torch.complex128))
    # As in torch, a constant scalar on the CPU goes with anything.
    devices = {t.device for t in tensors if t.ndim or t.requires_grad or t.device.type != "cpu"}
    if len(devices) > 1:
        raise mixed_devices(devices)
    device = devices.pop() if devices else torch.device("cpu")
    return torch.complex128 if is_double else torch.complex64, device


def mixed_devices(devices: Iterable[torch.device]) -> ValueError:
    names = " and ".join(sorted(map(str, devices)))
    return ValueError(
        f"the circuit's tensors are on different devices: {names}. "
        "Move the inputs and the weights to one of them with .to(device)."
    )


class Sources:
    def __init__(self, wires: Iterable[Hashable], dtype: torch.dtype, device: torch.device) -> None:
        self.dtype, self.device = dtype, device
        self.wire_numbers = {label: number for number, label in enumerate(wires)}
        self.shared, self.per_sample, self.coefficients = Table(False), Table(True), Table(False)
        self.extras: list[torch.Tensor] = []
        self.batch_size: int | None = None

    def wires(self, labels: Iterable[Hashable]) -> tuple[int, ...]:
        """A decomposition may bring in work wires; they get the next numbers."""
        numbers = self.wire_numbers
        return tuple(numbers.setdefault(label, len(numbers)) for label in labels)

    def note_batch(self, size: int) -> None:
        if self.batch_size not in (None, size):
            raise ValueError(
                f"the circuit's parameters have batch sizes {self.batch_size} and {size}. "
                "Give every batched parameter the same first axis."
            )
        self.batch_size = size

    def angles(self, parameter: Any, ndim: int = 0) -> list[Angle]:
        """The elements, flattened, of a parameter that has `ndim` axes unless it is batched."""
        if not isinstance(parameter, torch.Tensor):
            parameter = _stacked(parameter)
        if parameter.ndim > ndim:
            self.note_batch(parameter.shape[0])
            start, source = self.per_sample.add(self.tensor(parameter)), PER_SAMPLE
        elif isinstance(parameter, torch.Tensor):
            start, source = self.shared.add(parameter), SHARED
        elif np.any(parameter.imag):
            raise _complex_angle()
        else:
            return [Angle(float(value)) for value in parameter.real.flat]
        count = math.prod(parameter.shape[parameter.ndim - ndim :])
        return [Angle(0.0, 1.0, slot, source) for slot in range(start, start + count)]

    def extra(self, parameter: Any, ndim: int) -> int:
        """Register a state or a matrix, and return its place among the extras."""
        tensor = self.tensor(parameter)
        if tensor.ndim > ndim:
            self.note_batch(tensor.shape[0])
        self.extras.append(tensor)
        return len(self.extras) - 1

    def tensor(self, value: Any) -> torch.Tensor:
        if isinstance(value, torch.Tensor):
            return value if value.device == self.device else value.to(self.device)
        if scipy.sparse.issparse(value):
            entries = value.tocoo()
            return torch.sparse_coo_tensor(
                self.tensor(np.stack(entries.coords).astype(np.int64)),
                self.tensor(entries.data),
                entries.shape,
                check_invariants=False,
            )
        return torch.tensor(
            np.ascontiguousarray(value).reshape(np.shape(value)), device=self.device
        )

    def tensors(self) -> list[torch.Tensor]:
        tables = self.shared, self.per_sample, self.coefficients
        return [*(tensor for table in tables for tensor in table.tensors), *self.extras]

    def arguments(self) -> Arguments:
        real = self.dtype.to_real()
        shared, per_sample, coefficients = (
            pack(table.tensors, table.is_per_sample, real, self.device)
            for table in (self.shared, self.per_sample, self.coefficients)
        )
        return Arguments(shared, per_sample, coefficients, self.extras)


def _stacked(parameter: Any) -> Any:
    """A list that holds tensors as a tensor, and anything else as an array."""
    if isinstance(parameter, list | tuple):
        parts = [part if isinstance(part, torch.Tensor) else _stacked(part) for part in parameter]
        model = next((part for part in parts if isinstance(part, torch.Tensor)), None)
        if model is not None:
            return torch.stack([torch.as_tensor(part, device=model.device) for part in parts])
    return np.asarray(parameter)
