"""Measurements as things to ask of a circuit, and *readings* of what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import hadamard

from qdp.backends import MAX_QUBITS
from qdp.backends.executable import real_of
from qdp.circuits.sources import Arguments, Sources
from qdp.circuits.structure import Outputs, PauliSum, PauliWord, Wires, word_of
from qdp.circuits.terms import PauliTerm, multiply, split_parts
from qdp.engine.builder import TooManyWiresError

# Takes the circuit's values, its states and the run's arguments to a result with a batch axis.
Reading = Callable[[Any, Any, Arguments], Any]
# Takes (batch, 2**n) states and the run's arrays to an operator times those states.
Action = Callable[[Any, Sequence[Any]], Any]

MAX_MIXED_WIRES = 14
# With no more wires, pure and mixed, planning its parts would cost a circuit more than it saves.
ALWAYS_WHOLE = {False: 12, True: 6}
# Each thread's lanes add up a marginal apart, so a wide one costs more than the state itself.
MAX_MARGINAL_WIRES = 14
# Of a state vector. With more, measuring all their products costs more than a change of basis.
MAX_SIGNS_FROM_WORDS = 4
_WALSH_BITS = 7  # In one matrix product.
# The matrices that take the eigenvectors of X and of Y to the basis states.
TURNS = {"X": np.array([[1, 1], [1, -1]]) / 2**0.5, "Y": np.array([[1, -1j], [1, 1j]]) / 2**0.5}


def is_wide(sources: Sources) -> bool:
    """Whether the state of all the wires is past the limit."""
    return len(sources.axes.wires) > (MAX_MIXED_WIRES if sources.settings.is_mixed else MAX_QUBITS)


class Turn(NamedTuple):
    """A constant matrix that changes the basis before some wires are measured."""

    matrix: Any
    wires: Wires


@dataclass
class Selection:
    """A reading that only picks columns of the values."""

    start: int
    count: int | None = None

    def __call__(self, values: Any, *_: Any) -> Any:
        return values[:, self._columns]

    def of_first(self, values: Any) -> Any:
        return values[0, self._columns]

    @property
    def _columns(self) -> int | slice:
        return self.start if self.count is None else slice(self.start, self.start + self.count)


class Readings(ABC):
    """What can be read with shots and without. Ask for every reading, and then `finish`."""

    # Whether an observable that is no sum of Pauli words must be measured by its outcomes.
    needs_eigenbases = False

    def __init__(self, sources: Sources) -> None:
        self.sources, self._xp, self._real = sources, sources.xp, real_of(sources.dtype)
        self._sums: dict[PauliSum, int] = {}
        self._marginals: list[tuple[Wires, Selection]] = []
        # About what the readings hold for each sample, with the states that they read.
        self.row_bytes = 0

    def finish(self) -> Outputs:
        for _, selection in self._marginals:
            selection.start += len(self._sums)
        return Outputs(tuple(self._sums), tuple(wires for wires, _ in self._marginals), False)

    @abstractmethod
    def probabilities(self, wires: Wires, turns: Sequence[Turn] = ()) -> Reading: ...

    @abstractmethod
    def chance(self, wires: Wires, outcome: int) -> Reading:
        """The chance of one outcome, whose highest bit is the first wire's."""

    def require_outcomes(self, wires: Wires) -> None:
        """Call it before making anything for each outcome of these wires."""
        if len(wires) > MAX_MARGINAL_WIRES and is_wide(self.sources):
            remedy = "For the chance of one outcome, measure the projector on it."
            if self.sources.shots:
                remedy = "Measurements on different wires share their shots, and so count together."
            raise TooManyWiresError(
                f"the outcomes of {len(wires)} wires are needed together, but in a circuit of "
                f"{len(self.sources.axes.wires)} the limit for that is {MAX_MARGINAL_WIRES}. "
                f"{remedy} Measure fewer wires at a time, or take exact means of Pauli words."
            )

    def moment(self, terms: list[PauliTerm], is_variance: bool = False) -> Any:
        """The mean of a sum, which is complex unless that is Hermitian; or the variance of its
        Hermitian part. None if the square has too many terms."""
        real, imaginary = split_parts(terms)
        if is_variance:
            squared = multiply(real, real)
            if squared is None:
                return None
            return variance(self._sum(real), self._sum(split_parts(squared)[0]))
        first, second = self._sum(real), self._sum(imaginary) if imaginary else None
        return first if second is None else lambda *run: first(*run) + 1j * second(*run)

    def moment_of_outcomes(
        self, numbers: Any, wires: Wires, is_variance: bool, turns: Sequence[Turn] = ()
    ) -> Reading:
        """Each outcome stands for a number, as in a function of mid-circuit measurements."""
        chances = self.probabilities(wires, turns)
        numbers = self._xp.array(np.real(numbers).astype(self._real))

        def moment(*run: Any) -> Any:
            weights = chances(*run)
            mean = (weights * numbers).sum(1)
            return (weights * numbers**2).sum(1) - mean**2 if is_variance else mean

        return moment

    def _column(self, word: PauliWord) -> int:
        return self._sums.setdefault(((1, word),), len(self._sums))

    def _marginal(self, wires: Wires, start: int, count: int | None) -> Selection:
        selection = Selection(start + sum(1 << len(known) for known, _ in self._marginals), count)
        self._marginals.append((wires, selection))
        return selection

    def _sum(self, terms: list[PauliTerm]) -> Reading:
        """Adds up the words' own values in the framework. The factors are real."""
        columns = [self._column(term.word) for term in terms]
        if len(terms) == 1 and terms[0].factor == 1 and terms[0].array is None:
            return Selection(columns[0])
        if not terms:
            return lambda values, *_: values[:, :0].sum(1)
        sources, xp = self.sources, self._xp
        picked = xp.array(np.array(columns, dtype=np.int64))
        factors = xp.array(np.array([term.factor.real for term in terms], self._real))
        if all(term.array is None for term in terms):
            return lambda values, *_: (xp.pick(values, picked) * factors).sum(1)
        # Slot 0 of the padded coefficients is the 1 that stands for no array.
        places = [0 if t.array is None else 1 + sources.coefficient(t.array) for t in terms]
        slots, one = xp.array(np.array(places)), xp.array(np.ones(1, self._real))

        def weighted(values: Any, _: Any, arguments: Arguments) -> Any:
            padded = xp.concatenate([one, arguments.coefficients])
            return (xp.pick(values, picked) * (factors * xp.pick(padded, slots))).sum(1)

        return weighted


class ExactReadings(Readings):
    """What can be read only without shots."""

    # Whether a chance is found as a square, and so keeps its relative accuracy when it is small.
    has_amplitudes = False

    def __init__(self, sources: Sources) -> None:
        super().__init__(sources)
        self._needs_state, self._chances = False, list[tuple[PauliWord, Selection]]()
        # Whether a sum's numbers go into the Structure, where new ones would need a new Program.
        self._keeps_factors = sources.freezes

    def finish(self) -> Outputs:
        outputs, chances = super().finish(), tuple(word for word, _ in self._chances)
        for number, (_, selection) in enumerate(self._chances, outputs.width):
            selection.start = number
        return outputs._replace(returns_state=self._needs_state, chances=chances)

    def _chance(self, wires: Wires, outcome: int) -> Reading:
        """A chance that is a value of its own."""
        self._chances.append((word_of(wires, f"{outcome:0{len(wires)}b}"), Selection(0)))
        return self._chances[-1][1]

    @abstractmethod
    def probabilities_in(self, basis: PauliWord, by_squares: bool = False) -> Reading:
        """The chances of the outcomes on the word's wires, each measured along its letter."""

    @abstractmethod
    def density_matrices(self, wires: Wires) -> Reading: ...

    @abstractmethod
    def places(self, wires: Wires) -> dict[int, int]:
        """Where these wires are in the states that an action on them is given."""

    @abstractmethod
    def _moments(self, wires: Wires, is_variance: bool) -> Callable[..., Any]:
        """From a reading's arguments and an operator's action: its mean, and a function that gives
        its square's. Unless `is_variance`, the second need only tell the operator's size."""

    def moment_of_outcomes(
        self, numbers: Any, wires: Wires, is_variance: bool, turns: Sequence[Turn] = ()
    ) -> Reading:
        if not (is_variance or turns) and len(wires) == 1 and list(numbers) == [0, 1]:
            return self.chance(wires, 1)
        return super().moment_of_outcomes(numbers, wires, is_variance, turns)

    def moment_of_action(
        self, action: Action, wires: Wires, is_variance: bool, is_hermitian: bool
    ) -> Reading:
        """For a variance, the action must be Hermitian. A mean is complex only if it must be."""
        xp, rounding = self._xp, float(np.finfo(self._real).eps)
        moments = self._moments(wires, is_variance)

        def moment(*run: Any) -> Any:
            mean, square = moments(run, lambda rows: action(rows, run[2].arrays))
            if is_variance:
                return square() - xp.real(mean) ** 2
            if is_hermitian or not xp.is_concrete(mean):
                return xp.real(mean)
            return mean if (xp.imag(mean) ** 2 > rounding * square()).any() else xp.real(mean)

        return moment

    def outcomes_of(self, *groups: Sequence[PauliWord]) -> Reading:
        """For each group in turn, the chances of its words' signs, from their products' means. The
        groups have equally many words, and those of a group agree on their common wires."""
        products: list[PauliWord] = []
        for words in groups:
            own: list[PauliWord] = [()]
            for word in map(set, reversed(words)):
                own += [tuple(sorted(word.symmetric_difference(product))) for product in own]
            products += own
        xp, real = self._xp, self._real
        columns = xp.array(np.array([self._column(product) for product in products]))
        weights = np.array(list(map(self._contrast, products))) / len(own)
        sizes = [1 << min(_WALSH_BITS, len(words) - n) for n in range(0, len(words), _WALSH_BITS)]
        factors = xp.array(weights.astype(real))
        signs = [xp.array(hadamard(n, real)) for n in sizes]

        def probabilities(values: Any, *_: Any) -> Any:
            found, shape = xp.pick(values, columns) * factors, (len(values), len(products))
            for matrix in signs:
                found = xp.matmul(found.reshape((-1, len(matrix))), matrix)
                found = found.reshape(
                    (shape[0] * len(groups), len(own) // len(matrix), len(matrix))
                )
                found = xp.swapaxes(found, 1, 2)
            found = found.reshape(shape)
            # Rounding may leave a zero below 0, where a logarithm would fail.
            return found - xp.detach(xp.where(found < 0, found, 0))

        return probabilities

    def _contrast(self, word: PauliWord) -> float:
        """The share of the word's expectation that is left by readout error."""
        return 1.0

    def _sum(self, terms: list[PauliTerm]) -> Reading:
        """Where it can, it asks the circuit for the whole sum as one value."""
        terms = [PauliTerm(f * self._contrast(word), array, word) for f, array, word in terms]
        if not self._keeps_factors or any(t.array is not None for t in terms):
            return super()._sum(terms)
        factors: dict[PauliWord, float] = {} if terms else {(): 0.0}
        for factor, _, word in terms:
            factors[word] = factors.get(word, 0.0) + float(factor.real)
        whole = tuple((factor, word) for word, factor in factors.items())
        return Selection(self._sums.setdefault(whole, len(self._sums)))


def variance(mean: Reading, square: Reading) -> Reading:
    return lambda *run: square(*run) - mean(*run) ** 2
