"""Measuring words in a sweep, whose wires are gone before the last letter comes.

The sweep's state has a *register* beside its slots. Each of the register's *entries* holds the
density matrix of the live wires, times some letters on the closed ones. Entry 0 starts with none.
As a wire closes, its Pauli weights move from entry to entry, and a word that ends there is picked.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from qdp.circuits.mixed.paulis import LETTERS
from qdp.circuits.structure import PauliWord
from qdp.circuits.terms import PauliTerm, product_of
from qdp.engine import formulas
from qdp.engine.formulas import ONE
from qdp.engine.program import Angle

# From (new entry, old entry, the digit of a letter on the closing wire) to a factor.
Move = dict[tuple[int, int, int], Angle]
# The sum of some factors, each times the value with that number.
Form = list[tuple[float, int]]
Weights = Mapping[str, Sequence[tuple[float, int]]]  # Each letter as a Form of the four digits.
WeightedSum = Sequence[tuple[Angle, PauliWord]]
END = -1  # In place of a wire, for what is picked once all have closed.


class Register(NamedTuple):
    size: int
    moves: dict[int, Move]  # By the closing wire. Any other is traced out.
    # Before each wire's move: the number of the value that each entry and digit gives.
    picks: dict[int, dict[tuple[int, int], int]]
    forms: list[Form]  # One for each word.

    @property
    def outputs(self) -> int:
        return sum(map(len, self.picks.values()))


def letter_weights(contrast: float) -> Weights:
    """Readout error leaves this share of a projector's Z."""
    paulis = {letter: [(1.0, digit)] for digit, letter in enumerate(LETTERS)}
    return paulis | {str(bit): [(0.5, 0), ((0.5 - bit) * contrast, 3)] for bit in (0, 1)}


class Prefixes:
    """The entries that some words need: one for each beginning of a word, until its last use."""

    def __init__(
        self, words: Iterable[PauliWord], closing: Sequence[int], is_causal: bool, keeps_root: bool
    ) -> None:
        """`closing` has the wires in order. Unless `is_causal`, what comes later may change the
        trace, so that every word must wait for the end. `keeps_root` leaves entry 0 as it was."""
        self._closing, end = closing, len(closing)
        ranks = {wire: rank for rank, wire in enumerate(closing)}
        self._numbers: dict[tuple[int, int, str], int] = {}  # By its parent, rank and letter.
        self._last_uses, self._endings = [end + 1 if keeps_root else 0], list[Any]()
        for word in words:
            letters, prefix = sorted((ranks[wire], letter) for wire, letter in word), 0
            ending = letters.pop() if is_causal and letters else (end, "I")
            for rank, letter in letters:
                self._last_uses[prefix] = max(self._last_uses[prefix], rank)
                prefix = self._numbers.setdefault((prefix, rank, letter), len(self._last_uses))
                self._last_uses += [0] * (prefix == len(self._last_uses))
            self._last_uses[prefix] = max(self._last_uses[prefix], ending[0])
            self._endings.append((prefix, *ending))

    @property
    def size(self) -> int:
        changes = [(rank, 1) for _, rank, _ in self._numbers]
        size = most = 1
        for _, change in sorted(changes + [(rank, -1) for rank in self._last_uses]):
            most = max(most, size := size + change)
        return most

    def register(self, weights: Weights) -> Register:
        births, entries, alive = dict[int, list[Any]](), {0: 0}, [0]
        for (parent, rank, letter), prefix in self._numbers.items():
            births.setdefault(rank, []).append((prefix, parent, letter))
        moves, size = dict[int, Move](), self.size
        for rank in sorted(births):
            alive = [prefix for prefix in alive if self._last_uses[prefix] > rank]
            move = moves[self._closing[rank]] = {(entries[p], entries[p], 0): ONE for p in alive}
            free = sorted(set(range(size)) - {entries[prefix] for prefix in alive})
            for (prefix, parent, letter), entry in zip(births[rank], free, strict=False):
                entries[prefix] = entry
                move |= {(entry, entries[parent], n): Angle(f) for f, n in weights[letter]}
                alive.append(prefix)
        picks, forms, outputs = dict[int, dict[Any, int]](), list[Form](), 0
        for prefix, rank, letter in sorted(self._endings, key=lambda ending: ending[1]):
            known = picks.setdefault([*self._closing[rank : rank + 1], END][0], {})
            for _, digit in weights[letter]:
                outputs += known.setdefault((entries[prefix], digit), outputs) == outputs
        for prefix, rank, letter in self._endings:
            known = picks[[*self._closing[rank : rank + 1], END][0]]
            forms.append([(f, known[entries[prefix], digit]) for f, digit in weights[letter]])
        return Register(size, moves, picks, forms)


def square_register(terms: WeightedSum, closing: Sequence[int], most: int) -> Register | None:
    """For the mean of the sum's square, or None if that takes more than `most` entries.

    An entry stands for two prefixes, one in each factor, and for the real or the imaginary part of
    their product. The two orders of a pair are each other's conjugates, so only one is kept.
    """
    entries, moves, size = {(0, 0, 0): 0}, dict[int, Move](), 1
    for wire, steps in _transitions(terms, closing):
        new, parts = dict[tuple[int, int, int], int](), dict[Any, list[tuple[Angle, Angle]]]()
        for (left, right, part), old in entries.items():
            for first, second in ((a, b) for a in steps[left] for b in steps[right]):
                product = product_of(first[0], second[0])
                phase, pair = product.factor * 1j**part, (first[2], second[2])
                phase = phase if pair[0] <= pair[1] else phase.conjugate()
                if phase.imag and pair[0] == pair[1]:
                    continue
                entry = new.setdefault((min(pair), max(pair), bool(phase.imag)), len(new))
                place = entry, old, LETTERS.index(dict(product.word).get(0, "I"))
                sign = phase.real + phase.imag
                parts.setdefault(place, []).append((first[1].times(sign), second[1]))
        if (size := max(size, len(entries := new))) > most:
            return None
        moves[wire] = {place: formulas.dot(pairs) for place, pairs in parts.items()}
    return Register(size, moves, {END: {(entries[1, 1, 0], 0): 0}}, [[(1.0, 0)]])


def _transitions(terms: WeightedSum, closing: Sequence[int]) -> Iterable[tuple[int, Any]]:
    """For each closing wire, the ways on from each prefix: a letter, a factor and the next prefix.
    Prefix 0 is the empty one, and 1 is the sum of the terms that are complete."""
    ranks = {wire: rank for rank, wire in enumerate(closing)}
    numbers, last_uses = dict[tuple[int, int, str], int](), {0: 0.0, 1: math.inf}
    ways: dict[int, list[tuple[int, str, Angle, int]]] = {}
    for factor, word in terms:
        *letters, last = sorted((ranks[wire], letter) for wire, letter in word) or [(0, "I")]
        prefix = 0
        for rank, letter in letters:
            last_uses[prefix] = max(last_uses.get(prefix, 0), rank)
            if (key := (prefix, rank, letter)) not in numbers:
                numbers[key] = len(numbers) + 2
                ways.setdefault(rank, []).append((prefix, letter, ONE, numbers[key]))
            prefix = numbers[key]
        last_uses[prefix] = max(last_uses.get(prefix, 0), last[0])
        ways.setdefault(last[0], []).append((prefix, last[1], factor, 1))
    alive = {0}
    for rank in sorted(ways):
        staying = [(prefix, "I", ONE, prefix) for prefix in alive if last_uses[prefix] > rank]
        steps: dict[int, list[Any]] = {}
        for prefix, letter, factor, following in staying + ways[rank]:
            term = PauliTerm(1 + 0j, None, ((0, letter),) * (letter != "I"))
            steps.setdefault(prefix, []).append((term, factor, following))
        alive = {following for each in steps.values() for *_, following in each}
        yield closing[rank], steps
