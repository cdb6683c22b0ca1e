"""`qdp.qiskit.Estimator`."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from qiskit.primitives import BaseEstimatorV2, DataBin, PubResult
from qiskit.primitives.containers.estimator_pub import EstimatorPub

from qdp.frameworks.numpy import numpy
from qdp.qiskit.primitives import Job, Primitive, batches_of
from qdp.qiskit.simulation import Means, numbered_from, parts_of
from qdp.qiskit.translation.observables import terms_of
from qdp.qiskit.translation.outline import Outline
from qdp.qiskit.translation.steps import Terms

# Where each row has an observable of its own, this many rows share a run.
_PAIRED_ROWS = 128


class Estimator(Primitive, BaseEstimatorV2):
    """Stands in for `StatevectorEstimator`, and runs all the rows of a circuit at once.

    Args:
        default_precision: The standard deviation of normal noise that is added to each value.
        seed: An integer or a NumPy generator, for that noise.
        noise_model: Aer's `NoiseModel`. As in Aer's estimator, its readout error does not apply.
    """

    __module__ = "qdp.qiskit"  # For pickles.

    def __init__(
        self, *, default_precision: float = 0.0, seed: Any = None, noise_model: Any = None
    ) -> None:
        super().__init__(seed, noise_model)
        self._default_precision = default_precision

    @property
    def default_precision(self) -> float:
        return self._default_precision

    def run(self, pubs: Iterable[Any], *, precision: float | None = None) -> Job:
        """Each pub is `(circuit, observables, parameter_values, precision)`, as in Qiskit."""
        precision = self._default_precision if precision is None else precision
        coerced = [EstimatorPub.coerce(pub, precision) for pub in pubs]
        return Job(lambda: self._results(coerced))

    def _results(self, pubs: list[EstimatorPub]) -> list[PubResult]:
        sums, results = dict[Terms, int](), list[Any]([None] * len(pubs))
        numbers = [
            tuple(sums.setdefault(terms_of(each), len(sums)) for each in _observables(pub).flat)
            for pub in pubs
        ]
        in_order = list(sums)
        for outline, _, members, rows in batches_of(pubs, self._noise_model, [None] * len(pubs)):
            pairs, start = [], 0
            for member in members:
                values = pubs[member].parameter_values
                shape, size = values.shape, values.size
                own = np.array(numbers[member], int).reshape(pubs[member].observables.shape)
                both = np.broadcast_arrays(np.arange(start, start + size).reshape(shape), own)
                pairs.append(np.reshape(both, (2, -1)))
                start += size
            means = _means(outline, rows, in_order, *np.concatenate(pairs, 1))
            ends = np.cumsum([pubs[member].size for member in members])[:-1]
            for member, part in zip(members, np.split(means, ends), strict=True):
                results[member] = part
        return list(map(self._result, pubs, results))

    def _result(self, pub: EstimatorPub, means: np.ndarray) -> PubResult:
        if pub.precision:
            means = np.random.default_rng(self._seed).normal(means, pub.precision)
        data = DataBin(evs=means.reshape(pub.shape), stds=np.zeros(pub.shape), shape=pub.shape)
        metadata = {"target_precision": pub.precision, "circuit_metadata": pub.circuit.metadata}
        return PubResult(data, metadata=metadata)


def _observables(pub: EstimatorPub) -> np.ndarray:
    found: np.ndarray = pub.observables.sparse_observables_array()
    return found


def _means(
    outline: Outline, rows: np.ndarray, sums: Sequence[Terms], row: np.ndarray, column: np.ndarray
) -> np.ndarray:
    """The mean of sums[column[n]] in rows[row[n]], for each n."""
    if not len(row):
        return np.zeros(0)
    is_paired = len(rows) * len(np.unique(column)) > _PAIRED_ROWS * len(row)
    order, means = np.argsort(row, kind="stable"), np.empty(len(row))
    for part in parts_of(len(rows), _PAIRED_ROWS if is_paired else len(rows)):
        chosen = order[slice(*np.searchsorted(row, [part.start, part.stop], sorter=order))]
        needed, places = np.unique(column[chosen], return_inverse=True)
        with numbered_from(part.start):
            table = _table(outline, rows[part], [sums[number] for number in needed])
        means[chosen] = table[row[chosen] - part.start, places]
    return means


def _table(outline: Outline, rows: np.ndarray, sums: Sequence[Terms]) -> np.ndarray:
    """The engine gives each word's mean, so that new coefficients need no new Program."""
    words: dict[Any, int] = {}
    columns = np.array([words.setdefault(word, len(words)) for terms in sums for _, word in terms])
    factors = np.array([factor for terms in sums for factor, _ in terms])
    starts = np.cumsum([0, *map(len, sums[:-1])])
    blocks = _simulation(outline, tuple(words)).blocks(rows)
    return np.concatenate([np.add.reduceat(b[:, columns] * factors, starts, 1) for b in blocks])


@lru_cache(maxsize=64)
def _simulation(outline: Outline, words: tuple[Any, ...]) -> Means:
    return Means(outline, numpy(), [((1.0, word),) for word in words])
