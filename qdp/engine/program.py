"""A circuit as plain data: two kinds of gate, and two kinds of measurement.

Everything is stated in bit masks over the index i of an amplitude *in memory*, with
⟨mask, i⟩ = the parity of `mask & i`. CNOT, SWAP and X move no amplitudes: they only change which
masks later gates get (see builder.py).
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from qdp.backends.plan import CONSTANT, Preparation


class Angle(NamedTuple):
    """offset + scale · parameter[slot], in radians; `source` says which table the slot is in."""

    offset: float = 0.0
    scale: float = 0.0
    slot: int = 0
    source: int = CONSTANT

    def times(self, factor: float) -> "Angle":
        return Angle(self.offset * factor, self.scale * factor, self.slot, self.source)


class Bit(NamedTuple):
    """⟨mask, i⟩ XOR inverted."""

    mask: int
    inverted: int


class Gate(NamedTuple):
    """With `flip` = 0, a phase:  ψ[i] *= exp(i · angle · (−1)^⟨sign, i⟩).

    Otherwise a real rotation. For each i with ⟨sign, i⟩ = 0 whose `controls` are all 0,
    (ψ[i], ψ[i ^ flip]) is turned anticlockwise by `angle`. ⟨sign, flip⟩ is 1, and ⟨mask, flip⟩ is 0
    for every control. Phases have no controls.
    """

    flip: int
    sign: int
    angle: Angle
    controls: tuple[Bit, ...] = ()


class Word(NamedTuple):
    """The expectation of factor · i^⟨flip, sign⟩ · X^flip Z^sign, where factor is ±1."""

    flip: int
    sign: int
    factor: int


# The probabilities of the values of some bits, most significant first.
Marginal = tuple[Bit, ...]


@dataclass(frozen=True, eq=False)
class Program:
    """Its values are those of `words`, then of `marginals`. With a `readout` it also gives the
    state, in which the amplitude at i belongs to the basis state that those bits spell."""

    num_qubits: int
    preparation: Preparation | None
    gates: tuple[Gate, ...]
    words: tuple[Word, ...] = ()
    marginals: tuple[Marginal, ...] = ()
    readout: Marginal | None = None
    cache: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def outputs(self) -> int:
        return len(self.words) + sum(1 << len(marginal) for marginal in self.marginals)
