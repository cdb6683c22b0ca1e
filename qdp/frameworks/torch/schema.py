"""How an exported program stores an Operation: as the JSON `[VERSION, record, *formulas]`.

A record is an object with a "kind" and all of that kind's keys. A tuple is a list. Users keep these
files, so kinds and keys are fixed here, whatever the engine calls its classes and their fields.
A Formula is stored once, as [its number, its function, its products, its exponent], after all
that it reads. Elsewhere it is {"formula": its number}.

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
from qdp.engine.formulas import formula, formulas_in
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
        "num_qubits preparation gates words marginals readout order tangents is_real checked "
        "computed",
    ),
    "Preparation": Kind(Preparation, "qubits pad_with normalize grounds_zero_rows"),
    "Angle": Kind(program.Angle, "offset scale slot operand"),
    "Bit": Kind(program.Bit, "mask inverted"),
    "Phase": Kind(program.Phase, "sign angle controls"),
    "Rotation": Kind(program.Rotation, "flip sign angle controls"),
    "Dense": Kind(program.Dense, "flips wires angles controls is_unitary"),
    "Sparse": Kind(program.Sparse, "bits places angles"),
    "Twist": Kind(program.Twist, "half"),
    "Pick": Kind(program.Pick, "reals first bits"),
    "Word": Kind(program.Word, "flip sign factor is_added"),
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
        keys = list(KINDS[name].fields)
        if name == "Program":
            keys.insert(keys.index("checked"), "picks")
        record = {"kind": name, **dict(zip(keys, values, strict=False))}
    if reals := record.pop("picks", ()):  # They were picked at the end, and by no gate.
        bits = (2 << record["num_qubits"]) - 1
        record["gates"].append({"kind": "Pick", "reals": reals, "first": 0, "bits": bits})
    return record


def _stored(item: Any, numbers: dict[program.Formula, int]) -> Any:
    if isinstance(item, np.generic):
        item = item.item()
    if isinstance(item, program.Formula):
        return {"formula": numbers.setdefault(item, len(numbers))}
    if name := "dtype" if isinstance(item, np.dtype) else _NAMES.get(type(item)):
        values = {key: getattr(item, field) for key, field in KINDS[name].fields.items()}
        return {"kind": name, **{key: _stored(value, numbers) for key, value in values.items()}}
    if isinstance(item, tuple) and type(item) is not tuple:
        raise TypeError(f"{type(item).__name__} is not among the kinds that can be stored")
    return [_stored(part, numbers) for part in item] if isinstance(item, tuple) else item


def _built(item: Any, formulas: dict[int, Any]) -> Any:
    if isinstance(item, dict) and "formula" in item:
        return formulas[item["formula"]]
    if isinstance(item, dict):
        record = _migrated(item)
        kind = KINDS[record.pop("kind")]
        return kind.make(**{kind.fields[key]: _built(v, formulas) for key, v in record.items()})
    return tuple(_built(part, formulas) for part in item) if isinstance(item, list) else item


@lru_cache(maxsize=256)
def to_text(operation: Operation) -> str:
    numbers: dict[program.Formula, int] = {}
    parts = [VERSION, _stored(operation, numbers)]
    for item in formulas_in(program.Angle(operand=used) for used in numbers):
        number = numbers.setdefault(item, len(numbers))
        parts.append([number, item.function, _stored(item.products, numbers), item.exponent])
    return json.dumps(parts, separators=(",", ":"))


@lru_cache(maxsize=256)
def from_text(text: str) -> Any:
    version, record, *definitions = json.loads(text)
    if version > VERSION:
        raise ValueError(
            f"this program was exported by a later qdp (format {version}). Upgrade qdp."
        )
    formulas: dict[int, Any] = {}
    for number, function, products, exponent in definitions:
        formulas[number] = formula(function, _built(products, formulas), exponent).operand
    return _built(record, formulas)
