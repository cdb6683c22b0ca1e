"""How an exported program stores an Operation: as the JSON `[VERSION, record]`.

A record is an object with a "kind" and all of that kind's keys. A tuple is a list. Users keep these
files, so kinds and keys are fixed here, whatever the engine calls its classes and their fields.

To store a new field, add its key at the end of its kind's. Older records get the field's default,
unless `_migrated` gives them another value. Raise VERSION at the first change after a release.
"""

import json
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from qdp.backends.plan import Preparation
from qdp.engine import program
from qdp.engine.errors import Wording
from qdp.engine.framework import Operation
from qdp.engine.operands import Operand
from qdp.engine.operations import Pull, Run

VERSION = 2


class Kind:
    """Each key is stored from the field of the same name, unless `renamed` gives another."""

    def __init__(self, make: Callable[..., Any], keys: str, **renamed: str) -> None:
        self.make = make
        self.fields = {key: renamed.get(key, key) for key in keys.split()}


KINDS = {
    "Run": Kind(Run, "program dtype batch operands values_shape wording keeps_states"),
    "Pull": Kind(Pull, "run wanted"),
    "Operand": Kind(Operand, "shape axes width is_per_sample"),
    "Wording": Kind(Wording, "zero_remedy angle_problem"),
    "Program": Kind(
        program.Program,
        "num_qubits preparation gates words marginals readout order tangents is_real picks",
    ),
    "Preparation": Kind(Preparation, "qubits pad_with normalize grounds_zero_rows"),
    "Angle": Kind(program.Angle, "offset scale slot operand"),
    "Bit": Kind(program.Bit, "mask inverted"),
    "Phase": Kind(program.Phase, "sign angle controls"),
    "Rotation": Kind(program.Rotation, "flip sign angle controls"),
    "Dense": Kind(program.Dense, "flips wires angles controls is_unitary"),
    "Sparse": Kind(program.Sparse, "bits places angles"),
    "Twist": Kind(program.Twist, "half"),
    "Word": Kind(program.Word, "flip sign factor"),
    "Readout": Kind(program.Readout, "origin flips"),
    "Tangent": Kind(program.Tangent, "operand of raised"),
    "complex": Kind(complex, "real imag"),
    "dtype": Kind(lambda name: np.dtype(name), "name"),
}
_NAMES = {kind.make: name for name, kind in KINDS.items()}


def _migrated(record: dict[str, Any]) -> dict[str, Any]:
    """A record of any version as one of this version. The records within it are migrated later."""
    if "kind" not in record:  # Version 1 has {kind: values}, in the order of the keys.
        ((name, values),) = record.items()
        record = {"kind": name, **dict(zip(KINDS[name].fields, values, strict=False))}
    return record


def _stored(item: Any) -> Any:
    if isinstance(item, np.generic):
        item = item.item()
    if name := "dtype" if isinstance(item, np.dtype) else _NAMES.get(type(item)):
        fields = KINDS[name].fields.items()
        return {"kind": name, **{key: _stored(getattr(item, field)) for key, field in fields}}
    if isinstance(item, tuple) and type(item) is not tuple:
        raise TypeError(f"{type(item).__name__} is not among the kinds that can be stored")
    return list(map(_stored, item)) if isinstance(item, tuple) else item


def _built(item: Any) -> Any:
    if isinstance(item, dict):
        record = _migrated(item)
        kind = KINDS[record.pop("kind")]
        return kind.make(**{kind.fields[key]: _built(value) for key, value in record.items()})
    return tuple(map(_built, item)) if isinstance(item, list) else item


@lru_cache(maxsize=256)
def to_text(operation: Operation) -> str:
    return json.dumps([VERSION, _stored(operation)], separators=(",", ":"))


@lru_cache(maxsize=256)
def from_text(text: str) -> Any:
    version, record = json.loads(text)
    if version > VERSION:
        raise ValueError(
            f"this program was exported by a later qdp (format {version}). Upgrade qdp."
        )
    return _built(record)
