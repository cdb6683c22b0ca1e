"""exp(−i · time · H) with no product formula, which is how `Statevector` takes PauliEvolutionGate.

Terms fall into *clusters*, each of which commutes with all the others. A cluster of one term is a
rotation. Any other is diagonal in its eigenbasis, where it is a sum of words of Zs.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import rustworkx
import scipy.linalg
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import SparsePauliOp

from qdp.circuits.gates import z_words
from qdp.qiskit.translation.steps import Terms

_MAX_QUBITS = 11  # Of a cluster, whose matrix is diagonalised.


class Cluster(NamedTuple):
    """basis · Σ terms · basis†. The basis is on the `qubits`, or is None."""

    terms: Terms
    qubits: tuple[int, ...] = ()
    basis: np.ndarray | None = None


def clusters_of(terms: Terms, count: int) -> Iterator[Cluster]:
    """The terms are on `count` qubits."""
    if len({letter for _, word in terms for _, letter in word}) < 2:
        yield Cluster(terms)
        return
    graph = _operator(terms, list(range(count))).noncommutation_graph(qubit_wise=False)
    for members in sorted(map(sorted, rustworkx.connected_components(graph))):
        own = tuple(terms[member] for member in members)
        yield Cluster(own) if len(own) == 1 else _diagonalised(own)


def _diagonalised(terms: Terms) -> Cluster:
    qubits = sorted({qubit for _, word in terms for qubit, _ in word})
    if len(qubits) > _MAX_QUBITS:
        raise QiskitError(
            f"PauliEvolutionGate has terms that do not commute on {len(qubits)} qubits, but the "
            f"limit for an exact evolution is {_MAX_QUBITS}. For its product formula, run "
            'circuit.decompose("PauliEvolution").'
        )
    levels, basis = np.linalg.eigh(_operator(terms, qubits).to_matrix())
    factors = scipy.linalg.hadamard(len(levels), float) @ levels / len(levels)
    words = z_words(tuple(reversed(qubits)))
    return Cluster(tuple(zip(factors.tolist(), words, strict=True)), tuple(qubits), basis)


def _operator(terms: Terms, qubits: list[int]) -> SparsePauliOp:
    places = {qubit: place for place, qubit in enumerate(qubits)}
    entries = [
        ("".join(letter for _, letter in word), [places[qubit] for qubit, _ in word], factor)
        for factor, word in terms
    ]
    return SparsePauliOp.from_sparse_list(entries, len(qubits))
