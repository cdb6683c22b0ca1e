"""Gates on wires as maps. It takes the same calls as engine/builder.py, and channels too."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np

from qdp.backends.formulas import COS, SIN
from qdp.circuits.mixed.maps import NEGLIGIBLE, Map
from qdp.circuits.mixed.paulis import basis, matrix_of, transfer
from qdp.engine.builder import HALF_TURN, QUARTER_TURN, Controls, Paulis
from qdp.engine.formulas import ONE, ZERO, affine, apply, dot
from qdp.engine.program import Angle

# The letter before each in the cycle, and the one after: XY = iZ, and so on.
_AROUND = {"X": ("Z", "Y"), "Y": ("X", "Z"), "Z": ("Y", "X")}


@cache
def _turns(letters: tuple[str, ...]) -> tuple[list[bool], dict[tuple[int, int], float]]:
    """Which words commute with this one, and where a quarter turn about it takes the others."""
    matrix = matrix_of(letters)
    quarter = transfer(-1j * matrix, np.eye(len(matrix)))
    places = [(int(row), int(column)) for row, column in np.argwhere(quarter)]
    commutes = transfer(matrix, matrix).diagonal() > 0
    return commutes.tolist(), {place: float(quarter[place]) for place in places}


@cache
def _constant(name: str, value: int | None) -> Map:
    """X, Y or SWAP, perhaps controlled by a first wire with this value."""
    matrix = np.eye(4)[[0, 2, 1, 3]] if name == "SWAP" else matrix_of(name)
    if value is not None:
        on = np.diag([1 - value, value])
        matrix = np.kron(on, matrix) + np.kron(np.eye(2) - on, np.eye(2))
    return Map.of_matrix((), transfer(matrix, matrix.conj().T))


@cache
def _sandwiches(wires: int) -> dict[tuple[int, int], list[tuple[complex, Any, Any]]]:
    """The map of ρ → MρM†. Each entry is the real part of a sum of factor · M[left] · M[right]*."""
    side = 1 << wires
    words = [[(*at, word[*at]) for at in np.argwhere(word).tolist()] for word in basis(wires)]
    return {
        (i, j): [(complex(p * q) / side, (b, c), (a, d)) for a, b, p in first for c, d, q in second]
        for i, first in enumerate(words)
        for j, second in enumerate(words)
    }


class MapBuilder:
    def __init__(self) -> None:
        self.maps: list[Map] = []

    def pauli_rotation(self, angle: Angle, paulis: Paulis, controls: Controls = ()) -> None:
        """The projector on a control's value is (1 ± Z) / 2."""
        for count in range(len(controls) + 1):
            for chosen in combinations(controls, count):
                share = (-1) ** sum(value for _, value in chosen) / 2 ** len(controls)
                word = {**paulis, **{wire: "Z" for wire, _ in chosen}}
                self._on_two_wires(word, self._rotate, angle.times(share))

    def phase_shift(self, angle: Angle, controls: Controls) -> None:
        self.pauli_rotation(angle.times(-2), {}, controls)

    def pauli_error(self, chance: Angle, paulis: Paulis) -> None:
        self._on_two_wires(paulis, self._shrink, affine(chance, 1, -2))

    def x(self, wire: int, controls: Controls = ()) -> None:
        self._pauli("X", wire, controls)

    def y(self, wire: int, controls: Controls = ()) -> None:
        self._pauli("Y", wire, controls)

    def swap(self, first: int, second: int, controls: Controls = ()) -> None:
        if not controls:
            return self.maps.append(Map((first, second), _constant("SWAP", None).entries))
        self.x(first, ((second, 1),))
        self.x(second, (*controls, (first, 1)))
        self.x(first, ((second, 1),))

    def hadamard(self, wire: int, controls: Controls = ()) -> None:
        self.phase_shift(HALF_TURN, (*controls, (wire, 1)))
        self.pauli_rotation(QUARTER_TURN, {wire: "Y"}, controls)

    def matrix(
        self, entries: Sequence[Angle], wires: Sequence[int], controls: Controls, is_unitary: bool
    ) -> None:
        """On two wires at most, with the control's."""
        size, parts = 1 << len(wires), list(zip(entries[::2], entries[1::2], strict=True))
        matrix = {divmod(n, size): pair for n, pair in enumerate(parts)}
        for _, value in controls:
            idle = {(n + size * (1 - value),) * 2: (ONE, ZERO) for n in range(size)}
            matrix = idle | {
                (r + size * value, c + size * value): z for (r, c), z in matrix.items()
            }
        found: dict[tuple[int, int], Angle] = {}
        for place, terms in _sandwiches(len(wires) + len(controls)).items():
            pairs: list[tuple[Angle, Angle]] = []
            for factor, left, right in terms:
                (a, b), (c, d) = matrix.get(left, (ZERO, ZERO)), matrix.get(right, (ZERO, ZERO))
                # The real part of factor · (a + ib) · (c − id), where the factor is on an axis.
                if factor.real:
                    pairs += (a.times(factor.real), c), (b.times(factor.real), d)
                else:
                    pairs += (a.times(factor.imag), d), (b.times(-factor.imag), c)
            is_known = is_unitary and 0 in place
            found[place] = Angle(float(place == (0, 0))) if is_known else dot(pairs, NEGLIGIBLE)
        self.maps.append(Map.of((*dict(controls), *wires), found, is_unitary))

    def _pauli(self, letter: str, wire: int, controls: Controls) -> None:
        if len(controls) > 1:
            self.pauli_rotation(HALF_TURN, {wire: letter}, controls)
            self.phase_shift(QUARTER_TURN, controls)
        else:
            entries = _constant(letter, controls[0][1] if controls else None).entries
            self.maps.append(Map((*dict(controls), wire), entries))

    def _on_two_wires(
        self, paulis: Paulis, add: Callable[[Paulis, Angle], None], angle: Angle
    ) -> None:
        """A quarter turn about ac takes the letters ab to Id, where cb = i·d."""
        word, turns = dict(paulis), []
        while len(word) > 2:
            wire, letter = word.popitem()
            other = next(reversed(word))
            before, word[other] = _AROUND[word[other]]
            turns.append({wire: letter, other: before})
        for turn in turns:
            self._rotate(turn, QUARTER_TURN)
        if word:
            add(word, angle)
        for turn in reversed(turns):
            self._rotate(turn, QUARTER_TURN.times(-1))

    def _rotate(self, paulis: Paulis, angle: Angle) -> None:
        sin, (_, quarter) = apply(SIN, angle), _turns(tuple(paulis.values()))
        others = {place: sin.times(sign) for place, sign in quarter.items()}
        self._scale(paulis, apply(COS, angle), others)

    def _shrink(self, paulis: Paulis, factor: Angle) -> None:
        self._scale(paulis, factor, {})

    def _scale(self, paulis: Paulis, factor: Angle, others: dict[tuple[int, int], Angle]) -> None:
        """Multiplies the words that do not commute with this one."""
        commutes: Sequence[bool] = _turns(tuple(paulis.values()))[0]
        diagonal = {(n, n): 1.0 if is_kept else factor for n, is_kept in enumerate(commutes)}
        self.maps.append(Map.of(paulis, diagonal | others))
