"""The layout of a loading circuit, which is a stored format.

The first n angles are an RY on each wire. Every later two follow a CNOT: an RY on its control, and
one on its target. A layer is a *staircase*: two such CNOTs on each pair of neighbours, from the
middle pair down to the last wire, and then up to the first.
"""

from collections.abc import Iterator


def upper_wires(qubits: int) -> list[int]:
    """The first wire of each pair, in the order of one layer."""
    middle = max(0, qubits - 2) // 2
    return [*range(middle, qubits - 1), *reversed(range(middle))]


def angle_count(qubits: int, layers: int) -> int:
    return qubits + 4 * layers * (qubits - 1)


def circuit_gates(qubits: int, angles: int) -> Iterator[tuple[tuple[int, ...], int | None]]:
    """Each gate's wires in turn, with the place of an RY's angle, or None for a CNOT."""
    yield from (((wire,), wire) for wire in range(qubits))
    uppers = upper_wires(qubits)
    for place in range(qubits, angles, 2):
        upper = uppers[(place - qubits) // 4 % len(uppers)]
        yield from (((upper, upper + 1), None), ((upper,), place), ((upper + 1,), place + 1))
