"""The amplitude method: the features, padded and normalised, are the state."""

from qdp.backends import MAX_QUBITS


def amplitude_qubits(features: int, num_qubits: int | None) -> int:
    """The number of qubits to use for rows of `features` values."""
    needed = max(1, (features - 1).bit_length())
    if needed > MAX_QUBITS:
        raise ValueError(
            f"{features} features need {needed} qubits, but the limit is {MAX_QUBITS}. "
            f"Reduce the features to {1 << MAX_QUBITS}."
        )
    if num_qubits is None:
        return needed
    if num_qubits < needed:
        raise ValueError(
            f"{features} features need {needed} qubits, but num_qubits is {num_qubits}. "
            f"Raise it, or reduce the features to {1 << num_qubits}."
        )
    return num_qubits
