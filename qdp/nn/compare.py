"""Whether two recordings of a circuit would compute the same thing."""

from types import FunctionType
from typing import Any

import numpy as np
import pennylane as qml
import torch


def same(a: Any, b: Any) -> bool:
    """Exact, down through containers, closures and objects. Tensors are compared by value."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, tuple | list):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, dict):
        return same(list(a.items()), list(b.items()))
    if isinstance(a, torch.Tensor):
        if a.requires_grad or b.requires_grad or a.layout != b.layout:
            return False
        if a.is_sparse:
            return same((a._indices(), a._values()), (b._indices(), b._values()))
        is_alike = (a.shape, a.dtype, a.device) == (b.shape, b.dtype, b.device)
        return is_alike and bool(((a == b) | (a != a) & (b != b)).all())
    if isinstance(a, np.ndarray):
        return (a.shape, a.dtype, a.tobytes()) == (b.shape, b.dtype, b.tobytes())
    if isinstance(a, FunctionType):
        cells = ([cell.cell_contents for cell in f.__closure__ or ()] for f in (a, b))
        return a.__code__ is b.__code__ and same(*cells)
    if isinstance(a, qml.operation.Operator):
        return bool(qml.equal(a, b, rtol=0, atol=0))
    if isinstance(a, qml.ops.MeasurementValue):
        return same(*((value.wires, list(value.items())) for value in (a, b)))
    if isinstance(a, qml.measurements.MeasurementProcess):
        return same(vars(a), vars(b))
    return bool(a == b or (a != a and b != b))
