"""Qiskit's operators as sums of Pauli words."""

from typing import Any

from qiskit.exceptions import QiskitError
from qiskit.quantum_info import SparseObservable

from qdp.qiskit.translation.steps import Terms

_MAX_PROJECTORS = 16  # Each doubles its term's words.


def terms_of(observable: SparseObservable) -> Terms:
    """Its coefficients must be real."""
    found = observable.to_sparse_list()
    most = max((sum(map(letters.count, "01+-rl")) for letters, _, _ in found), default=0)
    if most > _MAX_PROJECTORS:
        raise QiskitError(
            f"a term of an operator has projectors on {most} qubits, but the limit is "
            f"{_MAX_PROJECTORS}. Use fewer, or take the outcome's chance from a Sampler."
        )
    found = observable.as_paulis().to_sparse_list() if most else found
    return tuple([(c.real, tuple(zip(on, letters, strict=True))) for letters, on, c in found])


def terms_of_evolution(operator: Any) -> Terms:
    """PauliEvolutionGate may hold a list, which stands for its sum."""
    parts = operator if isinstance(operator, list) else [operator]
    return tuple(term for part in parts for term in terms_of(SparseObservable(part)))
