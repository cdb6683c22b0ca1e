"""Building a Program from gates on wires.

The builder keeps a *frame*: wire w's value is ⟨reads[w], i⟩ XOR inverted[w], and flipping wire w
alone takes index i to i ^ flips[w]. CNOT, SWAP and X update the frame and emit nothing, so an
entangling ring costs no pass over the state.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import compress
from operator import xor

import numpy as np

from qdp.backends import MAX_QUBITS
from qdp.backends.plan import MIN_QUBITS, Preparation
from qdp.engine.program import (
    Angle,
    Bit,
    Dense,
    Gate,
    Marginal,
    Phase,
    Program,
    Readout,
    Rotation,
    Word,
    constant_entries,
)

# The wires that control a gate, each with the value on which it acts.
Controls = tuple[tuple[int, int], ...]
# A Pauli word: "X", "Y" or "Z" for each wire that it acts on.
Paulis = Mapping[int, str]
PauliSum = Sequence[tuple[float, Paulis]]

QUARTER_TURN = Angle(math.pi / 2)
HALF_TURN = Angle(math.pi)
# A phase with c controls is a sum of 2**c plain ones. Past this, a step of its own is cheaper.
_MAX_EXPANDED_CONTROLS = 4
_X = constant_entries(np.array([[0, 1], [1, 0]]))
_Y = constant_entries(np.array([[0, -1j], [1j, 0]]))
_HADAMARD = constant_entries(np.array([[1, 1], [1, -1]]) / math.sqrt(2))


class TooManyWiresError(ValueError):
    """A circuit past the limit, which no other route through the engine would take either."""


def require_wires(count: int, others: str = "") -> None:
    if count > MAX_QUBITS:
        raise TooManyWiresError(
            f"the circuit uses {count} wires{others}, but the limit is {MAX_QUBITS}. Use fewer."
        )


class Builder:
    """Wires are 0 to num_wires − 1. Gates keep their global phases."""

    def __init__(self, num_wires: int, prepared_wires: Sequence[int] = ()) -> None:
        """`prepared_wires`, most significant first, are those that the input rows describe."""
        require_wires(num_wires)
        self.num_wires = num_wires
        order = [*(w for w in range(num_wires) if w not in prepared_wires), *prepared_wires]
        self._reads = [1 << (num_wires - 1 - order.index(wire)) for wire in range(num_wires)]
        self._flips = list(self._reads)
        self._inverted = [0] * num_wires
        self._gates: list[Gate] = []

    def pauli_rotation(self, angle: Angle, paulis: Paulis, controls: Controls = ()) -> None:
        """exp(−i · angle · P / 2). With no Paulis, that is a global phase."""
        moving = [wire for wire, pauli in paulis.items() if pauli != "Z"]
        if not moving:
            self._phase(angle.times(-0.5), tuple(paulis), controls)
        elif [*paulis.values()].count("Y") % 2:
            # With an odd number of Ys, −iP is the real matrix ± X^flip Z^sign.
            flip, sign, factor, _ = self.word(paulis)
            self._gates.append(Rotation(flip, sign, angle.times(factor / 2), self._bits(controls)))
        else:
            # A quarter turn about Z takes X to Y, and Y to −X.
            wire = moving[0]
            letter, factor = ("Y", 1) if paulis[wire] == "X" else ("X", -1)
            self.pauli_rotation(QUARTER_TURN, {wire: "Z"})
            self.pauli_rotation(angle.times(factor), {**paulis, wire: letter}, controls)
            self.pauli_rotation(QUARTER_TURN.times(-1), {wire: "Z"})

    def phase_shift(self, angle: Angle, controls: Controls) -> None:
        """Multiply by exp(i · angle) where every control has its value."""
        self._phase(angle, (), controls)

    def matrix(
        self,
        entries: tuple[Angle, ...],
        wires: Sequence[int],
        controls: Controls = (),
        is_unitary: bool = False,
    ) -> None:
        """`entries` are as `Dense.angles`, on 1 to MAX_DENSE_WIRES wires."""
        flips, bits = tuple(self._flips[wire] for wire in wires), self.marginal(wires)
        self._gates.append(Dense(flips, bits, entries, self._bits(controls), is_unitary))

    def x(self, wire: int, controls: Controls = ()) -> None:
        if len(controls) > 1:
            self.matrix(_X, [wire], controls, True)
        elif controls:
            control, value = controls[0]
            self._reads[wire] ^= self._reads[control]
            self._flips[control] ^= self._flips[wire]
            self._inverted[wire] ^= self._inverted[control] ^ value ^ 1
        else:
            self._inverted[wire] ^= 1

    def y(self, wire: int, controls: Controls = ()) -> None:
        if len(controls) > 1:
            self.matrix(_Y, [wire], controls, True)
        else:
            self.phase_shift(HALF_TURN, (*controls, (wire, 1)))
            self.x(wire, controls)
            self.phase_shift(QUARTER_TURN, controls)

    def swap(self, first: int, second: int, controls: Controls = ()) -> None:
        self.x(first, ((second, 1),))
        self.x(second, (*controls, (first, 1)))
        self.x(first, ((second, 1),))

    def hadamard(self, wire: int, controls: Controls = ()) -> None:
        if controls:
            self.matrix(_HADAMARD, [wire], controls, True)
        else:
            self.phase_shift(HALF_TURN, ((wire, 1),))
            self.pauli_rotation(QUARTER_TURN, {wire: "Y"})

    def word(self, paulis: Paulis) -> Word:
        """The Pauli word, as it stands in the present frame."""
        flip = sign = 0
        negations = [*paulis.values()].count("Y") // 2
        for wire, pauli in paulis.items():
            if pauli != "Z":
                flip ^= self._flips[wire]
            if pauli != "X":
                sign ^= self._reads[wire]
                negations += self._inverted[wire]
        return Word(flip, sign, -1 if negations % 2 else 1)

    def marginal(self, wires: Iterable[int]) -> Marginal:
        return tuple(Bit(self._reads[wire], self._inverted[wire]) for wire in wires)

    def program(
        self,
        preparation: Preparation | None = None,
        words: Iterable[Paulis | PauliSum] = (),
        marginals: Iterable[Sequence[int]] = (),
        returns_state: bool = False,
    ) -> Program:
        origin = reduce(xor, compress(self._flips, self._inverted), 0)
        return Program(
            max(self.num_wires, MIN_QUBITS),
            preparation,
            tuple(self._gates),
            tuple(word for item in words for word in self._words(item)),
            tuple(map(self.marginal, marginals)),
            Readout(origin, tuple(self._flips)) if returns_state else None,
        )

    def _words(self, item: Paulis | PauliSum) -> Iterator[Word]:
        terms: PauliSum = [(1, item)] if isinstance(item, Mapping) else item or [(0, {})]
        for number, (weight, paulis) in enumerate(terms):
            flip, sign, factor, _ = self.word(paulis)
            yield Word(flip, sign, weight * factor, number > 0)

    def _bits(self, controls: Controls) -> tuple[Bit, ...]:
        reads, inverted = self._reads, self._inverted
        return tuple([Bit(reads[wire], inverted[wire] ^ on) for wire, on in controls])

    def _phase(self, angle: Angle, wires: tuple[int, ...], controls: Controls) -> None:
        """exp(i · angle · Z…Z) where every control has its value."""
        if not 0 < len(controls) <= _MAX_EXPANDED_CONTROLS:
            _, sign, factor, _ = self.word(dict.fromkeys(wires, "Z"))
            self._gates.append(Phase(sign, angle.times(factor), self._bits(controls)))
        else:
            # The projector on a control's value is (1 ± Z) / 2.
            wire, value = controls[-1]
            self._phase(angle.times(0.5), wires, controls[:-1])
            self._phase(angle.times(0.5 - value), (*wires, wire), controls[:-1])
