"""Readings with shots: which of them share their draws, and what they make of those.

Their values are estimates of the exact ones, and their `states` are a list that holds, for each
measurement of single shots, an array (batch, shots · numbers in each).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from qdp.backends.draws import BITS, COUNTS, DIGIT_BITS, FREQUENCIES, MEAN, VALUES
from qdp.circuits.readings import (
    MAX_MARGINAL_WIRES,
    MAX_SIGNS_FROM_WORDS,
    ExactReadings,
    Reading,
    Readings,
    Turn,
)
from qdp.circuits.shots.groups import Request, grouped, independent, request_of
from qdp.circuits.sources import MOST_SINGLE_SHOTS, Sources
from qdp.circuits.structure import PauliWord, Wires
from qdp.circuits.terms import PauliTerm
from qdp.engine.draws import Draws, Tally


class Sampling(NamedTuple):
    distributions: list[Reading]  # Of the groups in turn, from the exact run.
    draws: Draws
    numbers: Any  # For the tallies of VALUES, or None.
    estimates: int  # This many tallies make the values. The rest are of single shots.


class _Group(NamedTuple):
    bits: int
    members: dict[int, tuple[int, ...]]  # Each request's bits, by its number.


class SampledReadings(Readings):
    needs_eigenbases = True

    def __init__(self, sources: Sources) -> None:
        super().__init__(sources)
        self._frequencies: list[Request] = []
        self._single_shots: list[Request] = []

    def probabilities(self, wires: Wires, turns: Sequence[Turn] = ()) -> Reading:
        self._frequencies.append(request_of(FREQUENCIES, wires, turns))
        return self._marginal(wires, 0, 1 << len(wires))

    def chance(self, wires: Wires, outcome: int) -> Reading:
        self._frequencies.append(request_of(FREQUENCIES, wires, ())._replace(outcome=outcome))
        return self._marginal(wires[:1], 1, None)

    def values(self, numbers: np.ndarray, wires: Wires, turns: Sequence[Turn] = ()) -> Reading:
        """(batch, shots): the real number that each shot's outcome stands for."""
        index = len(self._single_shots)
        self._single_shots.append(request_of(VALUES, wires, turns)._replace(numbers=numbers))
        return lambda _, drawn, __: drawn[index]

    def bits(self, wires: Wires, turns: Sequence[Turn] = ()) -> Reading:
        """(batch, shots, wires), as integers."""
        xp, index = self._xp, len(self._single_shots)
        self._single_shots.append(request_of(BITS, wires, turns))

        def bits(_: Any, drawn: Any, __: Any) -> Any:
            rows, width = drawn[index].shape
            found = xp.detach(drawn[index]).reshape((rows, width // len(wires), len(wires)))
            return xp.cast(found, np.dtype(np.int64))

        return bits

    def counts(self, wires: Wires, turns: Sequence[Turn] = ()) -> Reading:
        """For each sample, in NumPy: the outcomes that came, and how often each did. None where
        Python may not look at them."""
        xp, index = self._xp, len(self._single_shots)
        is_counted = max(self.sources.shots) > 1 << len(wires)
        self._single_shots.append(request_of(COUNTS if is_counted else BITS, wires, turns))

        def counts(_: Any, drawn: Any, __: Any) -> Any:
            if not xp.is_concrete(drawn[index]):
                return None
            rows = xp.to_numpy(drawn[index]).astype(np.int64)
            if is_counted:
                rows = rows[:, ::2] << DIGIT_BITS | rows[:, 1::2]
                return [(np.flatnonzero(row), row[row > 0]) for row in rows]
            powers = 1 << np.arange(len(wires))[::-1]
            return [np.unique_counts(row.reshape(-1, len(wires)) @ powers) for row in rows]

        return counts

    def sampling(self, exact: ExactReadings) -> Sampling:
        """What to draw. Call it once every reading has been asked for."""
        sources = self.sources
        epsilon, by_squares = float(np.finfo(sources.dtype).eps), False
        negligible = 8 * epsilon
        if sum(sources.shots) > MOST_SINGLE_SHOTS and sources.dtype == np.complex64:
            # The framework has no doubles. A chance that is a difference of means has their
            # rounding, but one that is a square has only the square of that.
            by_squares = exact.has_amplitudes
            negligible = (100 * epsilon) ** 2 if by_squares else 2 * epsilon
        words = [word for ((_, word),) in self.finish().sums]
        means = [Request(MEAN, tuple(dict(w)), list(dict(w).values())) for w in words]
        requests = [*means, *self._frequencies, *self._single_shots]
        distributions, groups = self._groups(requests, exact, by_squares)
        homes = {
            n: (group, bits)
            for group, each in enumerate(groups)
            for n, bits in each.members.items()
        }
        tallies, numbers = list[Tally](), list[float]()
        for number, request in enumerate(requests):
            tallies.append(Tally(request.kind, *homes[number], len(numbers)))
            numbers += [] if request.numbers is None else request.numbers.tolist()
        tolerance = max(8192 * float(np.finfo(sources.given_dtype).eps), 1e-5)
        group_bits = tuple(group.bits for group in groups)
        draws = Draws(group_bits, tuple(tallies), sources.shots, negligible, tolerance)
        # Each chance and each column is held about twice, as a double.
        self.row_bytes += 16 * (sum(1 << bits for bits in group_bits) + draws.width)
        table = self._xp.array(np.array(numbers)) if numbers else None
        return Sampling(distributions, draws, table, len(requests) - len(self._single_shots))

    def _groups(
        self, requests: Sequence[Request], exact: ExactReadings, by_squares: bool
    ) -> tuple[list[Reading], list[_Group]]:
        distributions, groups = list[Reading](), list[_Group]()
        of_words: dict[int, list[tuple[list[PauliWord], _Group]]] = {}
        most_words = MAX_SIGNS_FROM_WORDS if exact.has_amplitudes else MAX_MARGINAL_WIRES
        for basis, members in grouped(requests):
            own, wires = [requests[number] for number in members], list(basis)
            if all(request.kind == MEAN for request in own) and not (by_squares and wires):
                # Words need a bit for each independent sign, however many wires they have.
                words, bits = independent([tuple((w, basis[w]) for w in r.wires) for r in own])
                if len(words) < max(len(wires), 2) and len(words) <= most_words:
                    group = _Group(len(words), dict(zip(members, bits, strict=True)))
                    of_words.setdefault(len(words), []).append((words, group))
                    continue
            if any(request.outcome is not None for request in own):
                distributions.append(self._of_outcome(exact, own))
                groups.append(_Group(1, {members[0]: (0,)}))
                continue
            if own[0].letters is None:
                distributions.append(exact.probabilities(own[0].wires, own[0].turns))
            else:
                distributions.append(exact.probabilities_in(tuple(basis.items()), by_squares))
            places = {n: tuple(map(wires.index, requests[n].wires)) for n in members}
            groups.append(_Group(len(wires), places))
        for alike in of_words.values():
            distributions.append(exact.outcomes_of(*(words for words, _ in alike)))
            groups += (group for _, group in alike)
        return distributions, groups

    def _of_outcome(self, exact: ExactReadings, requests: Sequence[Request]) -> Reading:
        """The chances that one outcome of many wires does not come, and that it does."""
        (_, wires, *_, outcome), *others = requests
        if others or outcome is None:
            raise self.sources.error(
                f"with shots, a projector on over {MAX_MARGINAL_WIRES} wires cannot share them "
                "with another measurement. Measure it in a circuit of its own."
            )
        chance, trace = exact.chance(wires, outcome), exact.moment([PauliTerm(1, None, ())])

        def both(*run: Any) -> Any:
            comes = chance(*run)
            return self._xp.stack([trace(*run) - comes, comes], -1)

        return both
