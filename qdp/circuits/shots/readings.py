"""Measurements with shots: which of them share their draws, and readings of what is drawn.

Their values are estimates of the exact ones, and their `states` are a list that holds, for each
measurement of single shots, an array (batch, shots · numbers in each).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
from pennylane.exceptions import DeviceError
from pennylane.measurements import CountsMP, SampleMP, Shots

from qdp.circuits.readings import Measurements, Reading, eigenvalues
from qdp.circuits.shots.draws import BITS, FREQUENCIES, MEAN, VALUES, Draws, Tally
from qdp.circuits.sources import Sources
from qdp.circuits.structure import PauliWord
from qdp.pennylane.settings import Settings

_LETTERS = {(): "Z", ("Hadamard",): "X", ("PauliZ", "S", "Hadamard"): "Y"}
# With more shots, a chance that single precision rounds away might have been drawn.
MOST_SINGLE_SHOTS = 10_000


class Sampling(NamedTuple):
    distributions: list[Reading]  # Of each group, from the exact run.
    draws: Draws
    estimates: int  # This many tallies make the values. The rest are of single shots.
    settings: Settings


class _Demand(NamedTuple):
    kind: str
    wires: tuple[int, ...]
    letters: Sequence[str] | None  # None for a basis that only `gates` reach.
    gates: Sequence[Any] = ()
    numbers: np.ndarray | None = None


class SampledMeasurements(Measurements):
    _needs_eigenbases = True

    def __init__(self, sources: Sources) -> None:
        super().__init__(sources)
        self._frequencies: list[_Demand] = []
        self._single_shots: list[_Demand] = []

    def probabilities(self, wires: tuple[int, ...], gates: Sequence[Any] = ()) -> Reading:
        self._frequencies.append(self._request(FREQUENCIES, wires, gates))
        return self._marginal(wires, 0, 1 << len(wires))

    def _request(self, kind: str, wires: tuple[int, ...], gates: Sequence[Any]) -> _Demand:
        names = [(self._sources.wires(gate.wires), gate.name) for gate in gates]
        letters = [_LETTERS.get(tuple(n for on, n in names if wire in on), "") for wire in wires]
        return _Demand(kind, wires, letters if all(letters) else None, gates)

    def _of_state(self, process: Any, wires: tuple[int, ...]) -> Reading:
        xp, index, gates = self._sources.xp, len(self._single_shots), self._basis_of(process.obs)
        is_sample = type(process) is SampleMP and vars(process).get("_dtype") is None
        if is_sample and not isinstance(process.mv, list) and process.eigvals() is not None:
            numbers = eigenvalues(process)
            if numbers.dtype.kind == "f":
                request = self._request(VALUES, wires, gates)._replace(numbers=numbers)
                self._single_shots.append(request)
                return lambda _, drawn, __: drawn[index]
        self._single_shots.append(self._request(BITS, wires, gates))
        self.held_arrays += filter(xp.owns, vars(process).values())
        mapped, order = process.map_wires(self._sources.wire_numbers), qml.wires.Wires(wires)
        axes, is_plain = self._state_axes, is_sample and process.mv is None

        def of_bits(_: Any, drawn: Any, __: Any) -> Any:
            rows, width = drawn[index].shape
            bits = xp.detach(drawn[index]).reshape((rows, width // len(wires), len(wires)))
            bits = xp.cast(bits, np.dtype(np.int64))
            if is_plain and mapped.eigvals() is None:
                return bits
            if xp.is_concrete(bits):
                bits = xp.to_numpy(bits)
            elif isinstance(mapped, CountsMP):
                raise DeviceError("counts cannot be traced or mapped. Use qml.probs or qml.sample.")
            found = mapped.process_samples(bits if axes[0] == -1 else bits[0], order)
            found = xp.array(found) if isinstance(found, np.ndarray | np.generic) else found
            return found if axes[0] == -1 else [found]

        return of_bits

    def sampling(
        self, exact: Measurements, shots: Shots, settings: Settings, given: np.dtype
    ) -> Sampling:
        """Once every reading has been asked for. `given` is the precision of the tape's arrays."""
        epsilon, by_squares = float(np.finfo(self._sources.dtype).eps), False
        negligible = 8 * epsilon
        if shots.total_shots > MOST_SINGLE_SHOTS and self._sources.dtype == np.complex64:
            # The framework has no doubles. A chance that is a difference of means has their
            # rounding, but one that is a square has only the square of that.
            by_squares = not settings.is_mixed
            negligible = (100 * epsilon) ** 2 if by_squares else 2 * epsilon
        words: Sequence[PauliWord] = self.finish().words
        means = [_Demand(MEAN, tuple(dict(w)), list(dict(w).values())) for w in words]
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
            if is_binary:
                distributions.append(exact.outcomes_of([tuple(basis.items())]))
            elif first.letters is None:
                distributions.append(exact.probabilities(first.wires, first.gates))
            elif by_squares:
                distributions.append(exact.squares_in(tuple(basis.items())))
            else:
                distributions.append(exact.probabilities_in(tuple(basis.items())))
            group_bits.append(1 if is_binary else len(wires))
            for number, request in members.items():
                bits = tuple(map(wires.index, request.wires[: 1 if is_binary else None]))
                tallies[number] = Tally(request.kind, group, bits, request.numbers)
        in_order = tuple(tallies[number] for number in sorted(tallies))
        tolerance = max(8192 * float(np.finfo(given).eps), 1e-5)
        draws = Draws(tuple(group_bits), in_order, tuple(shots), negligible, tolerance)
        # The host holds each chance and each column about three times, as doubles.
        self.row_bytes += 24 * (sum(1 << bits for bits in group_bits) + sum(draws.widths))
        return Sampling(distributions, draws, len(requests) - len(self._single_shots), settings)


def _grouped(requests: Sequence[_Demand]) -> tuple[list[dict[int, str]], list[int]]:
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
