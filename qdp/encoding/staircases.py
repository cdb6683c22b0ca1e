"""From the layout of a loading circuit to the kernels' table, and from fitted gates to angles."""

import math
from itertools import accumulate

import torch

from qdp.backends.staircases import Stair
from qdp.circuits.loading import upper_wires


def stairs_of(qubits: int, layers: int) -> list[Stair]:
    """The circuit's pairs from last to first, as the kernels undo it."""
    uppers = upper_wires(qubits)
    bits = [qubits - 2 - upper for upper in uppers] * layers
    # A pair clears the wire that is further from the middle, and the middle pair both.
    cleared = [3 if u == uppers[0] else 1 if u > uppers[0] else 2 for u in uppers] * layers
    highs = (bit + 2 for bit in accumulate(bits, max))
    return list(map(Stair, bits, accumulate(bits, min), highs, cleared))[::-1]


def atan2(y: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """With the same bits anywhere in a batch. The operands are made strided, since on contiguous
    ones torch rounds whole vectors in one way and the remainder in another."""
    return torch.atan2(*torch.stack([y, x], -1).unbind(-1))


def _euler(
    one: torch.Tensor, e: torch.Tensor, f: torch.Tensor, ef: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    """(a, b, c) for which the quaternion with these parts is exp(ce/2)·exp(bf/2)·exp(ae/2)."""
    total, difference = atan2(e, one), atan2(ef, f)
    middle = atan2((f * f + ef * ef).sqrt(), (one * one + e * e).sqrt())
    return total - difference, 2 * middle, total + difference


def angles_of(gates: torch.Tensor, qubits: int) -> torch.Tensor:
    """The angles of the circuit that `gates` undo, sign and all, each within ±2π."""
    p, q = (part.unbind(-1) for part in gates.double().flip(1).unbind(2))
    # Multiplying on the left by i turns the lower wire, and by k the upper one between two CNOTs.
    # On the right, j turns the upper wire, and i the lower one between the CNOTs.
    lower_first, upper_inner, lower_last = _euler(p[0], -p[1], -p[3], p[2])
    upper_first, lower_inner, upper_last = _euler(q[0], -q[2], -q[1], -q[3])
    pairs = torch.stack([upper_inner, lower_inner, upper_last, lower_last], -1)
    angles = torch.cat([pairs.new_zeros(len(pairs), qubits), pairs.flatten(1)], 1)
    # A gate's first two rotations join the latest ones on their wires.
    uppers, latest, joined = upper_wires(qubits), list(range(qubits)), []
    for index in range(gates.shape[1]):
        upper, place = uppers[index % len(uppers)], qubits + 4 * index
        joined += latest[upper : upper + 2]
        latest[upper : upper + 2] = place + 2, place + 3
    angles[:, joined] += torch.stack([upper_first, lower_first], -1).flatten(1)
    return angles - (angles / (4 * math.pi)).round() * (4 * math.pi)
