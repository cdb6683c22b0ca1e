"""Readings with shots: which of them share their draws, and what they make of those.

Their values are estimates of the exact ones, and their `states` are a list that holds, for each
measurement of single shots, an array (batch, shots · numbers in each).
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from qdp.circuits.readings import MAX_MARGINAL_WIRES, TURNS, ExactReadings, Reading, Readings, Turn
from qdp.circuits.shots.draws import BITS, FREQUENCIES, MEAN, VALUES, Draws, Tally
from qdp.circuits.sources import MOST_SINGLE_SHOTS, Sources
from qdp.circuits.structure import Wires
from qdp.circuits.terms import PauliTerm


class Sampling(NamedTuple):
    distributions: list[Reading]  # Of each group, from the exact run.
    draws: Draws
    estimates: int  # This many tallies make the values. The rest are of single shots.


class _Request(NamedTuple):
    kind: str
    wires: Wires
    letters: Sequence[str] | None  # None for a basis that only the `turns` reach.
    turns: Sequence[Turn] = ()
    numbers: np.ndarray | None = None
    outcome: int | None = (
        None  # With this, the frequencies are those of its missing and its coming.
    )


def _request(kind: str, wires: Wires, turns: Sequence[Turn]) -> _Request:
    letters = [_letter([turn for turn in turns if wire in turn.wires]) for wire in wires]
    return _Request(kind, wires, letters if all(letters) else None, turns)


def _letter(turns: Sequence[Turn]) -> str:
    """The axis along which one wire is measured after these, if it is X, Y or Z."""
    if not all(len(on) == 1 and isinstance(matrix, np.ndarray) for matrix, on in turns):
        return ""
    product = reduce(lambda before, turn: turn.matrix @ before, turns, np.eye(2))
    known = {**TURNS, "Z": np.eye(2)}
    return next((name for name in known if abs(product - known[name]).max() < 1e-12), "")


class SampledReadings(Readings):
    needs_eigenbases = True

    def __init__(self, sources: Sources) -> None:
        super().__init__(sources)
        self._frequencies: list[_Request] = []
        self._single_shots: list[_Request] = []

    def probabilities(self, wires: Wires, turns: Sequence[Turn] = ()) -> Reading:
        self._frequencies.append(_request(FREQUENCIES, wires, turns))
        return self._marginal(wires, 0, 1 << len(wires))

    def chance(self, wires: Wires, outcome: int) -> Reading:
        self._frequencies.append(_request(FREQUENCIES, wires, ())._replace(outcome=outcome))
        return self._marginal(wires[:1], 1, None)

    def values(self, numbers: np.ndarray, wires: Wires, turns: Sequence[Turn] = ()) -> Reading:
        """(batch, shots): the real number that each shot's outcome stands for."""
        index = len(self._single_shots)
        self._single_shots.append(_request(VALUES, wires, turns)._replace(numbers=numbers))
        return lambda _, drawn, __: drawn[index]

    def bits(self, wires: Wires, turns: Sequence[Turn] = ()) -> Reading:
        """(batch, shots, wires), as integers."""
        xp, index = self._xp, len(self._single_shots)
        self._single_shots.append(_request(BITS, wires, turns))

        def bits(_: Any, drawn: Any, __: Any) -> Any:
            rows, width = drawn[index].shape
            found = xp.detach(drawn[index]).reshape((rows, width // len(wires), len(wires)))
            return xp.cast(found, np.dtype(np.int64))

        return bits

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
        means = [_Request(MEAN, tuple(dict(w)), list(dict(w).values())) for w in words]
        requests = [*means, *self._frequencies, *self._single_shots]
        bases, homes = _grouped(requests)
        distributions, group_bits, tallies = [], [], dict[int, Tally]()
        for group, basis in enumerate(bases):
            members = {n: request for n, request in enumerate(requests) if homes[n] == group}
            first, wires = next(iter(members.values())), list(basis)
            measured = [request for request in members.values() if request.wires]
            # One word has two outcomes, however many wires it has.
            is_binary = all(request.kind == MEAN for request in measured) and len(measured) < 2
            is_binary = is_binary and not (by_squares and measured)
            if any(request.outcome is not None for request in members.values()):
                distributions.append(self._of_outcome(exact, list(members.values())))
                is_binary = True
            elif is_binary:
                distributions.append(exact.outcomes_of([tuple(basis.items())]))
            elif first.letters is None:
                distributions.append(exact.probabilities(first.wires, first.turns))
            else:
                distributions.append(exact.probabilities_in(tuple(basis.items()), by_squares))
            group_bits.append(1 if is_binary else len(wires))
            for number, request in members.items():
                bits = tuple(map(wires.index, request.wires[: 1 if is_binary else None]))
                tallies[number] = Tally(request.kind, group, bits, request.numbers)
        in_order = tuple(tallies[number] for number in sorted(tallies))
        tolerance = max(8192 * float(np.finfo(sources.given_dtype).eps), 1e-5)
        draws = Draws(tuple(group_bits), in_order, sources.shots, negligible, tolerance)
        # The host holds each chance and each column about three times, as doubles.
        self.row_bytes += 24 * (sum(1 << bits for bits in group_bits) + sum(draws.widths))
        estimates = len(requests) - len(self._single_shots)
        return Sampling(distributions, draws, estimates)

    def _of_outcome(self, exact: ExactReadings, requests: Sequence[_Request]) -> Reading:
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


def _grouped(requests: Sequence[_Request]) -> tuple[list[dict[int, str]], list[int]]:
    """Each group's letter on each of its wires, and each request's group. A request joins the
    first that agrees with it on their common wires. None may join a group with empty letters."""
    bases: list[dict[int, str]] = []
    homes = []
    for request in requests:
        own = dict(zip(request.wires, request.letters or [""] * len(request.wires), strict=True))
        is_open = (
            request.letters is not None
            and all(basis.values())
            and all(basis.get(wire, letter) == letter for wire, letter in own.items())
            for basis in bases
        )
        homes.append(next((n for n, flag in enumerate(is_open) if flag), len(bases)))
        if homes[-1] == len(bases):
            bases.append({})
        bases[homes[-1]] |= own
    return bases, homes
