"""The parts of a wide circuit, each of which gives some values. A part `needs` those whose values
it loads."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from qdp.circuits.mixed.maps import Map
from qdp.circuits.starts import Start
from qdp.circuits.structure import Structure, Wires
from qdp.circuits.wide.joins import Joins
from qdp.circuits.wide.registers import Form, Register
from qdp.circuits.wide.slots import Apply, Schedule
from qdp.circuits.wide.steps import Step
from qdp.engine.program import Angle


@dataclass(frozen=True, eq=False)
class Cone:
    """A circuit that runs whole, on wires from 0. Its angles read slots of operand 1, which stand
    for `parameters`. So cones of one `shape` differ only in those, and can be one batch."""

    structure: Structure
    starts: tuple[Start, ...]
    parameters: tuple[Angle, ...]
    is_mixed: bool

    needs = ()

    @cached_property
    def outputs(self) -> int:
        return self.structure.outputs.width

    @property
    def shape(self) -> object:
        return self.structure, tuple(start._replace(array=0) for start in self.starts)


@dataclass(frozen=True, eq=False)
class Sweep:
    """A sweep of density matrices. One that `is_causal` can pick a value as soon as it is there.
    If it also `keeps_root`, another may follow it in the same Program."""

    schedule: Schedule
    register: Register
    is_causal: bool
    keeps_root: bool

    @property
    def outputs(self) -> int:
        return self.register.outputs

    @cached_property
    def needs(self) -> list["Part"]:
        return _loaded(event.step for event in self.schedule.events if type(event) is Apply)


@dataclass(frozen=True, eq=False)
class Overlap:
    """A sweep of amplitudes. Its one value is the chance that every wire has its bit."""

    schedule: Schedule
    bits: dict[int, int]

    outputs, needs = 1, ()


class Block(NamedTuple):
    """Steps whose product is one tensor. Each wire comes in and goes out by a leg, or by None."""

    steps: list[Step]
    wires: Wires
    inputs: tuple[int | None, ...]
    outputs: tuple[int | None, ...]

    @property
    def legs(self) -> tuple[int, ...]:
        return tuple(leg for leg in self.inputs + self.outputs if leg is not None)


@dataclass(frozen=True, eq=False)
class Network:
    """Its values are the Pauli weights on the first legs, which are left open."""

    blocks: list[Block]
    joins: Joins
    open_legs: int
    letters: dict[int, Form]  # For some of the wires that end.

    @property
    def outputs(self) -> int:
        return 1 << 2 * self.open_legs

    @cached_property
    def needs(self) -> list["Part"]:
        return _loaded(step for block in self.blocks for step in block.steps)


Part = Cone | Sweep | Overlap | Network


class Value(NamedTuple):
    """A form of a part's values. With no part, it is 1."""

    part: Part | None
    form: Form


UNIT = Value(None, [])


@dataclass(frozen=True, eq=False)
class Load:
    """Opens some wires in a state with these Pauli weights. The first wire's digit is highest."""

    weights: Sequence[Value]

    def map(self, wires: Wires, angle_of: Callable[[Value], Angle]) -> Map:
        return Map.of(wires, {(n, 0): angle_of(value) for n, value in enumerate(self.weights)})


def _loaded(steps: Iterable[Step]) -> list[Part]:
    return parts_in(value for s in steps if type(s.node) is Load for value in s.node.weights)


def parts_in(values: Iterable[Value]) -> list[Part]:
    return list(dict.fromkeys(value.part for value in values if value.part is not None))


def numbers_held(part: Part) -> int:
    if isinstance(part, Network):
        return part.joins.numbers
    if isinstance(part, Cone):
        return part.outputs + len(part.parameters) + sum(2 << len(s.wires) for s in part.starts)
    return part.outputs
