"""What the backends share of fitting staircases: real two-qubit gates that take a state to |0…0⟩.

The four amplitudes that a gate mixes are read as a quaternion x, in the order 1, i, j, k. Every
real gate of determinant 1 is then x → p·x·q for two unit quaternions, and is stored as those 8
numbers.

With the other gates held, the overlap with |0…0⟩ is Σ G[i, j]·E[i, j], for the gate's matrix G and
its *environment* E. That is pᵀKq for a 4×4 matrix K, so the best gate is K's first pair of singular
vectors. They are found by squaring KKᵀ, which has no branch, and where several gates are equally
good stays near the present one. A *sweep* replaces each gate in turn by the best.
"""

from typing import NamedTuple

# Bit 4a + b is set where the product of the quaternion units a and b is minus the unit a ^ b.
NEGATIVE_PRODUCTS = 0xC6A0
SWEEP_SQUARINGS = 8
# A new gate is improved this many times, with this many squarings for each byte of a number. Fewer
# would miss a state's faint parts; with more, rounding would choose among equally good gates.
START_ROUNDS, START_SQUARINGS = 8, 5
# This much of the old quaternion is added to the new, so that it stays if the environment is zero.
INERTIA = 1e-15


class Stair(NamedTuple):
    """A gate's place. The kernels read a table of these, as int64."""

    bit: int  # It acts on this bit of an amplitude's index, and the one above.
    # It and the gates after it act on the bits from `low` up to, but not including, `high`.
    low: int
    high: int
    cleared: int  # Which of its two bits a new gate is chosen to bring to 0.
