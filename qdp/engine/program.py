"""A circuit as plain data: its gates and its measurements.

Everything is stated in bit masks over the index i of an amplitude *in memory*, with
⟨mask, i⟩ = the parity of `mask & i`. CNOT, SWAP and X move no amplitudes: they only change which
masks later gates get (see builder.py).

A *real* Program takes amplitude i for the real numbers 2i and 2i + 1. Its gates are Sparse and
Twist, and it measures by Picks. Density matrices are run in this way (see circuits/mixed/).
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, ClassVar, NamedTuple

from qdp.backends.plan import Preparation


class Angle(NamedTuple):
    """offset + scale · operands[operand][slot], in radians. Operand 0 is the rows of data.

    In place of an operand's number there may be a Formula, whose value is its slot 0.
    """

    offset: float = 0.0
    scale: float = 0.0
    slot: int = 0
    operand: Any = None

    def times(self, factor: float) -> "Angle":
        return Angle(self.offset * factor, self.scale * factor, self.slot, self.operand)

    @property
    def operands(self) -> frozenset[int]:
        """The numbers of all that it reads."""
        if isinstance(self.operand, Formula):
            return self.operand.operands
        return frozenset([self.operand] if self.operand else ())


Product = tuple[float, Angle, Angle]


class Formula:
    """function(Σ weight · left · right), where each Angle is 1, or has no offset or scale.

    Make these with the arithmetic in formulas.py. Only POWER has an `exponent`.
    """

    def __init__(self, function: int, products: tuple[Product, ...], exponent: float) -> None:
        self.function, self.products, self.exponent = function, products, exponent
        read = {factor.operand for _, *pair in products for factor in pair} - {None}
        inner = [item for item in read if isinstance(item, Formula)]
        self.level: int = 1 + max((item.level for item in inner), default=0)
        within = (item.operands for item in inner)
        self.operands: frozenset[int] = frozenset(read.difference(inner)).union(*within)


class Bit(NamedTuple):
    """⟨mask, i⟩ XOR inverted."""

    mask: int
    inverted: int


class _OneAngle:
    sign: int
    angle: Angle
    controls: tuple[Bit, ...]

    is_unitary: ClassVar[bool] = True

    @property
    def angles(self) -> tuple[Angle, ...]:
        return (self.angle,)

    @property
    def reads(self) -> tuple[int, ...]:
        return (self.sign, *[bit.mask for bit in self.controls]) if self.controls else (self.sign,)


@dataclass(frozen=True)
class Phase(_OneAngle):
    """ψ[i] *= exp(i · angle · (−1)^⟨sign, i⟩), for each i whose `controls` are all 0."""

    sign: int
    angle: Angle
    controls: tuple[Bit, ...] = ()

    flips: ClassVar[tuple[int, ...]] = ()


@dataclass(frozen=True)
class Rotation(_OneAngle):
    """For each i with ⟨sign, i⟩ = 0 whose `controls` are all 0, (ψ[i], ψ[i ^ flip]) is turned
    anticlockwise by `angle`. ⟨sign, flip⟩ is 1, and ⟨mask, flip⟩ is 0 for every control."""

    flip: int
    sign: int
    angle: Angle
    controls: tuple[Bit, ...] = ()

    @property
    def flips(self) -> tuple[int, ...]:
        return (self.flip,)


@dataclass(frozen=True)
class Dense:
    """A matrix, applied where the `controls` are all 0. `wires`, most significant first, number
    its rows and columns, and flips[t] changes wires[t] alone. `angles` are no angles here, but the
    real and imaginary part of each entry, row by row."""

    flips: tuple[int, ...]
    wires: tuple[Bit, ...]
    angles: tuple[Angle, ...]
    controls: tuple[Bit, ...] = ()
    is_unitary: bool = False  # Whatever values its operands take.

    @cached_property
    def reads(self) -> tuple[int, ...]:
        return tuple(bit.mask for bit in (*self.wires, *self.controls))


@dataclass(frozen=True)
class Sparse:
    """A real matrix. `bits`, most significant first, are those of a real's index that number its
    rows and columns. Each of `angles` adds to the entry at its (row, column) in `places`.

    Two that share the lowest bit share another too.
    """

    bits: tuple[int, ...]
    places: tuple[tuple[int, int], ...]
    angles: tuple[Angle, ...]

    is_unitary: ClassVar[bool] = False

    @cached_property
    def flips(self) -> tuple[int, ...]:
        return tuple(bit >> 1 for bit in self.bits if bit > 1)

    @property
    def reads(self) -> tuple[int, ...]:
        return self.flips


@dataclass(frozen=True)
class Twist:
    """Negates real r if 2 or 3, modulo 4, of its `half` low bits are 0 with a 1 `half` above."""

    half: int

    flips: ClassVar[tuple[int, ...]] = ()
    angles: ClassVar[tuple[Angle, ...]] = ()
    is_unitary: ClassVar[bool] = False

    @property
    def reads(self) -> tuple[int, ...]:
        return tuple(1 << bit for bit in range(2 * self.half - 1))


@dataclass(frozen=True)
class Pick:
    """Gives these `reals`, no two the same, as the values from number `first` on.

    It may trade places with any gate that changes none of these `bits` of a real's index.
    """

    reals: tuple[int, ...]
    first: int
    bits: int

    flips: ClassVar[tuple[int, ...]] = ()
    angles: ClassVar[tuple[Angle, ...]] = ()
    is_unitary: ClassVar[bool] = False

    @property
    def reads(self) -> tuple[int, ...]:
        return tuple(1 << n for n in range(self.bits.bit_length()) if self.bits >> n + 1 & 1)


# Every gate says which bits it changes (`flips`) and which it looks at (`reads`).
Gate = Phase | Rotation | Dense | Sparse | Twist | Pick


def constant_entries(matrix: Any) -> tuple[Angle, ...]:
    """A NumPy matrix as `Dense.angles`."""
    return tuple(Angle(float(part)) for z in matrix.flat for part in (z.real, z.imag))


class Word(NamedTuple):
    """The expectation of factor · i^⟨flip, sign⟩ · X^flip Z^sign."""

    flip: int
    sign: int
    factor: float
    is_added: bool = False  # To the value of the word before it, so that it has none of its own.


# The probabilities of the values of some bits, most significant first.
Marginal = tuple[Bit, ...]


class Readout(NamedTuple):
    """Basis state b lies at `origin` XOR the `flips` of b's set bits, most significant first."""

    origin: int
    flips: tuple[int, ...]


class Tangent(NamedTuple):
    """`operand` is the derivative of operand `of`, along each direction whose bit is `raised`."""

    operand: int
    of: int
    raised: int


@dataclass(frozen=True, eq=False)
class Program:
    """Its values are those of `words`, then of `marginals`; or those of its Picks. With a
    `readout` it also gives the state, in memory order. The results are NaN unless the `checked`
    angles are finite, if no gate follows a Pick. One whose values are `computed` has nothing else.

    The derivative of a Program along some directions is a Program too. Each direction adds a qubit
    on top: where that is 1, the state holds its derivative along the direction. The values are
    the derivatives along all `order` directions together.
    """

    num_qubits: int
    preparation: Preparation | None
    gates: tuple[Gate, ...]
    words: tuple[Word, ...] = ()
    marginals: tuple[Marginal, ...] = ()
    readout: Readout | None = None
    order: int = 0
    tangents: tuple[Tangent, ...] = ()
    is_real: bool = False
    checked: tuple[Angle, ...] = ()
    computed: tuple[Angle, ...] = ()
    # Shared with its derivatives, which have the same gates.
    cache: dict[Any, Any] = field(default_factory=dict, repr=False)

    @cached_property
    def word_outputs(self) -> list[int]:
        """The number of each word's value."""
        return [count - 1 for count in accumulate(int(not word.is_added) for word in self.words)]

    @cached_property
    def outputs(self) -> int:
        outcomes = sum(1 << len(bits) for bits in self.marginals)
        picked = sum(len(gate.reals) for gate in self.gates if isinstance(gate, Pick))
        return len(set(self.word_outputs)) + outcomes + picked + len(self.computed)

    @property
    def state_qubits(self) -> int:
        return self.num_qubits + self.order

    @property
    def is_bare(self) -> bool:
        """Whether the encoder is all there is to it."""
        is_whole = self.preparation is not None and self.preparation.qubits == self.state_qubits
        has_work = bool(self.gates or self.outputs or self.checked)
        return is_whole and self.readout is not None and not has_work

    @cached_property
    def angles(self) -> tuple[Angle, ...]:
        return *(a for gate in self.gates for a in gate.angles), *self.checked, *self.computed

    @cached_property
    def operands(self) -> frozenset[int]:
        """The numbers of the operands that it reads."""
        return operands_in(self.angles)

    @cached_property
    def has_formulas(self) -> bool:
        return bool(self.computed) or any(isinstance(a.operand, Formula) for a in self.angles)

    @cached_property
    def matrices(self) -> tuple[Dense, ...]:
        return tuple(gate for gate in self.gates if isinstance(gate, Dense))

    @cached_property
    def doubtful(self) -> tuple[Dense, ...]:
        """The matrices that may not be unitary."""
        return tuple(gate for gate in self.matrices if not gate.is_unitary)

    def derivative(self, directions: dict[int, int], preparation: Preparation | None) -> "Program":
        """`directions` maps each operand that changes to a new one, which says how fast."""
        known = {tangent.operand: tangent for tangent in self.tangents}
        tangents = self.tangents
        for operand, direction in directions.items():
            _, of, raised = known.get(operand, (operand, operand, 0))
            tangents += (Tangent(direction, of, raised | 1 << self.order),)
        return replace(self, preparation=preparation, order=self.order + 1, tangents=tangents)

    @property
    def directions(self) -> list[dict[int, int]]:
        """The `directions` of each call of `derivative` that led to this Program."""
        numbers = {(of, raised): operand for operand, of, raised in self.tangents}
        found: list[dict[int, int]] = [{} for _ in range(self.order)]
        for operand, of, raised in self.tangents:
            last = raised.bit_length() - 1
            found[last][numbers.get((of, raised ^ 1 << last), of)] = operand
        return found


def operands_in(angles: Iterable[Angle]) -> frozenset[int]:
    return frozenset[int]().union(*(angle.operands for angle in angles))


def computing(angles: tuple[Angle, ...]) -> Program:
    """Its values are these angles. It is real, so no states are kept for its backward pass."""
    return Program(0, None, (), is_real=True, computed=angles)
