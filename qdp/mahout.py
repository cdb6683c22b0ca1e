"""Apache Mahout's QDP interface: change the import, and keep the rest.

Here qubit 0 is the *least* significant bit, and the methods are Mahout's, which differ from the
PennyLane embeddings of the same names.
"""

import itertools
import os
from functools import lru_cache
from typing import Any

import torch

from qdp.encoding.api import encode
from qdp.encoding.arguments import checked_device, checked_qubits, state_dtype
from qdp.encoding.arrays import as_tensor
from qdp.encoding.feature_maps import column, run_feature_map
from qdp.engine.builder import Builder
from qdp.engine.errors import BadRowError
from qdp.engine.program import Program

__all__ = ["QdpEngine"]

_METHODS = ("amplitude", "angle", "basis", "phase", "iqp-z", "iqp")


class QdpEngine:
    """Encodes on one device, in one precision.

    Args:
        device_id: That GPU, or an error. `None` takes GPU 0 if there is one, else the CPU.
        precision: `"float32"` or `"float64"`.
    """

    def __init__(self, device_id: int | None = None, precision: str = "float32") -> None:
        self._dtype = state_dtype(precision, torch.float32)
        self._precision = "float64" if self._dtype is torch.complex128 else "float32"
        if device_id is None:
            device = "cuda:0" if torch.cuda.is_available() else "cpu"
        elif hasattr(device_id, "__index__") and device_id >= 0:
            device = f"cuda:{int(device_id)}"
        else:
            raise ValueError(f"device_id must be a GPU's number or None, not {device_id!r}.")
        self._device = checked_device(device)

    def __repr__(self) -> str:
        return f"QdpEngine(device={self._device}, precision={self._precision})"

    def encode(
        self, data: Any, num_qubits: int, encoding_method: str = "amplitude"
    ) -> torch.Tensor:
        """One sample, a batch, or the rows of the file at a path, as `(batch, 2**num_qubits)`."""
        method, qubits = str(encoding_method).lower(), checked_qubits(num_qubits)
        if method not in _METHODS:
            raise ValueError(
                f"encoding_method must be one of {', '.join(_METHODS)}, not {encoding_method!r}."
            )
        if isinstance(data, str | os.PathLike):
            from qdp.data.file_set import read_rows

            try:
                return self.encode(read_rows(data), qubits, method)
            except BadRowError as error:
                raise ValueError(f"{os.fspath(data)}: {error}") from None
        rows = as_tensor(data)
        if rows.ndim > 2:
            raise ValueError(
                f"data must be one sample or a batch of them, but has shape {tuple(rows.shape)}. "
                "Pass data.reshape(len(data), -1)."
            )
        if rows.ndim < 2:
            rows = rows.reshape(-1, 1) if method == "basis" else rows.reshape(1, -1)
        width = {"basis": 1, "iqp": qubits * (qubits + 1) // 2}.get(method, qubits)
        if method != "amplitude" and rows.shape[1] != width:
            raise ValueError(
                f"{method} encoding on {qubits} qubits takes {width} value(s) a row, but there are "
                f"{rows.shape[1]}. Change num_qubits, or the data."
            )
        if method in ("amplitude", "basis"):
            return encode(rows, qubits, method, precision=self._precision, device=self._device)
        rows = rows.to(self._device)
        return run_feature_map(_program(method, qubits), rows, rows, self._dtype, validate=True)


@lru_cache(maxsize=32)
def _program(method: str, qubits: int) -> Program:
    builder, wires = Builder(qubits), range(qubits - 1, -1, -1)
    if method == "angle":
        for index, wire in enumerate(wires):
            builder.pauli_rotation(column(index, 2), {wire: "Y"})
        return builder.program(returns_state=True)
    for wire in wires:
        builder.hadamard(wire)
    pairs = itertools.combinations(wires, 2) if method == "iqp" else ()
    for index, group in enumerate([*((wire,) for wire in wires), *pairs]):
        builder.phase_shift(column(index), tuple((wire, 1) for wire in group))
    for wire in wires if method != "phase" else ():
        builder.hadamard(wire)
    return builder.program(returns_state=True)
