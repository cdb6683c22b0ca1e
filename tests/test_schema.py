"""The text that an exported program holds. `test_released.py` opens whole programs."""

import json
from collections import namedtuple
from dataclasses import fields, is_dataclass

import numpy as np
import pytest

from qdp.engine import program
from qdp.engine.errors import Wording
from qdp.engine.operands import Operand
from qdp.engine.operations import Pull, Run
from qdp.frameworks.torch import schema


def field_names(cls):
    names = [field.name for field in fields(cls)] if is_dataclass(cls) else cls._fields
    return set(names) - {"cache"}


def is_record(cls):
    return isinstance(cls, type) and (is_dataclass(cls) or hasattr(cls, "_fields"))


RECORDS = {Run, Pull, Operand, Wording, *filter(is_record, vars(program).values())}
RECORDS |= {kind.make for kind in schema.KINDS.values() if is_record(kind.make)}


@pytest.mark.parametrize("cls", sorted(RECORDS, key=str), ids=lambda cls: cls.__name__)
def test_every_field_of_every_record_has_a_key(cls):
    (kind,) = [kind for kind in schema.KINDS.values() if kind.make is cls]
    assert set(kind.fields.values()) == field_names(cls)


def test_values_come_back_with_their_types():
    angle = program.Angle(np.float32(0.5), operand=np.int64(1))
    items = (program.Phase(3, angle, (program.Bit(4, 1),)), 0.5j, np.dtype("complex64"), None)
    found = schema.from_text(schema.to_text(items))
    assert found == items
    assert [type(item) for item in found] == [type(item) for item in items]
    assert type(found[0].angle) is program.Angle


@pytest.mark.parametrize(
    "stored",
    [[1, {"Bit": [4, 1]}], [2, {"inverted": 1, "kind": "Bit", "mask": 4}]],
    ids=["version 1", "version 2"],
)
def test_a_class_may_be_renamed_and_its_fields_renamed_reordered_and_added(stored, monkeypatch):
    Parity = namedtuple("Parity", "is_negated bits weight", defaults=[1.0])
    kind = schema.Kind(Parity, "mask inverted weight", mask="bits", inverted="is_negated")
    monkeypatch.setitem(schema.KINDS, "Bit", kind)
    assert schema.from_text.__wrapped__(json.dumps(stored)) == Parity(1, 4, 1.0)


def test_a_record_that_the_schema_lacks_is_not_stored_as_a_plain_list():
    with pytest.raises(TypeError, match="Novel"):
        schema.to_text((namedtuple("Novel", "size")(3),))
