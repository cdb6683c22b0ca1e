"""A circuit as the tables that the kernels interpret.

A Plan is a list of passes over the state. A pass cuts the 2**n amplitudes into blocks of 2**k,
each of which is loaded once, taken through all the pass's steps, and stored. Amplitude j of block
b has the index  ⨁ₜ jₜ·basis[t]  ⊕  ⨁ₜ bₜ·outside[t],  and the second part is the block's *base*.

A *walk* lists the vectors of a subspace in counting order: start from 0, and after visiting the
i-th (from 0), XOR in walk[trailing_zeros(i + 1)]. The last entry of a walk is a spare 0.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

# No state and no block has fewer qubits. The kernels take 2**MIN_QUBITS amplitudes at a time.
MIN_QUBITS = 3
MAX_TERMS = 128
MAX_DENSE_WIRES = 4

# Step kinds. Below, σ(j) = (−1)^(parity(j & term.local) + parity(base & term.sign)), and f is i
# where the step `is_imaginary`, else 1. `raised` holds bits of the qubits that derivatives add.
#
# ROTATE      1 to 4 rotations, one a term. Term t mixes j with j ^ flipₜ by the angle σ(j)·angle.
#             The walk visits every j with parity(j & term.local) = 0 for all terms. Only the
#             first 1 / 2**run_bits of it can meet an amplitude that is not zero.
# CONTROLLED  One rotation, where every selector is 0.
# PHASE       ψ[j] *= exp(i Σ σ(j)·angle), where every selector is 0.
# SHEAR       ψ[j ^ flip0] += f · Σ σ(j)·angle · ψ[j], where j & raised and every selector are 0.
#             flip0 includes `raised`, which lies above the block's three lowest bits.
# WORDS       values[term.output] += term.scale · Σⱼ σ(j) Re(f · conj(ψ[j ^ flip0]) ψ[j]).
# MARGINAL    values[first_output + outcome] += Re(conj(ψ[j ^ flip0]) ψ[j]), where selector t gives
#             bit t of the outcome. That stays the same for 2**run_bits places of the walk.
# CHECK       Forward only. It applies nothing, but its angles must be finite as any gate's must.
# DENSE       A matrix on `wires` wires, where every selector is 0. The terms' angles, in radians,
#             are the real and imaginary part of each entry, row by row. After the selectors come
#             `wires` more: the t-th gives bit t of a row's or column's number, which flipₜ changes.
#             The walk visits every j at which their parity(j & term.local) are all 0. With
#             `raised`, the product is added to ψ[j ^ raised], and ψ[j] stays.
#             Backward, the adjoint undoes it on the state, unless a checkpoint `is_restored`.
#
# The last three take a block for real numbers, of which 2j and 2j + 1 are the parts of amplitude j.
#
# SPARSE      A real matrix on items of 2**run_bits reals. At `walk` lie a walk over the items, the
#             place of each real within an item, and the number of terms before each row and after
#             the last. A term adds its angle, in radians, to column `local` of its row; those of
#             one entry are neighbours. Backward it holds the transpose, for the cotangent, and the
#             state that it met is in spare tile number `kept`, or in the state's own if that is 0.
# TWIST       Real r of the state is negated where (r >> run_bits) & ~r has, among its low
#             `run_bits` bits, 2 or 3 set modulo 4.
# PICK        values[term.output] += real number term.local, in the block whose base is term.sign.
#
# A backward pass that has spare tiles begins with steps marked `is_replay`. They act forward on the
# state, and put what they met in tile `kept`, unless that is 0.
#
# PHASE, SHEAR, WORDS and CHECK have at most MAX_TERMS terms, in order of `local`. A walk carries
# its step's selectors' parity(j & term.local) above bit 32; those of PHASE and SHEAR visit every j.
STEP_KINDS = range(11)
ROTATE, CONTROLLED, PHASE, SHEAR, WORDS, MARGINAL, CHECK, DENSE, SPARSE, TWIST, PICK = STEP_KINDS


class Step(NamedTuple):
    kind: int
    first: int  # Its terms are terms[first : first + length], and its selectors follow them.
    length: int
    selectors: int = 0
    walk: int = 0
    flip0: int = 0
    flip1: int = 0
    flip2: int = 0
    flip3: int = 0
    raised: int = 0
    is_imaginary: int = 0
    first_output: int = 0
    run_bits: int = 0
    is_per_sample: int = 0  # Whether a term's `source` is PER_SAMPLE.
    has_sinks: int = 0  # Whether a term has a `sink`: whether any gradient is wanted of it.
    wires: int = 0
    is_restored: int = 0
    is_replay: int = 0
    kept: int = 0


# Where a parameter is read, or its gradient is summed: a table of one row, or of one a sample.
NO_TABLE, SHARED, PER_SAMPLE = range(3)


class Term(NamedTuple):
    """Its angle is offset + scale · source[slot], in turns. Gradients add to sink[sink_slot]."""

    sign: int  # A mask over the state's index.
    local: int  # The same mask over the index within a block.
    source: int = NO_TABLE
    slot: int = 0
    sink: int = NO_TABLE
    sink_slot: int = 0
    output: int = 0
    inverted: int = 0  # A selector's bit is (σ(j) < 0) XOR this.
    scale: float = 0.0
    offset: float = 0.0


STEP, TERM = (
    np.dtype([(name, "i4" if kind is int else "f8") for name, kind in row.__annotations__.items()])
    for row in (Step, Term)
)


class Geometry(NamedTuple):
    """How a backend wants a circuit cut up."""

    whole_bits: int  # States of up to this many qubits are a single block.
    block_bits: int  # The block size of larger ones.
    line_bits: int  # This many low index bits are in every block, for contiguous access.
    group: int  # How many rotations a ROTATE step may have.
    lane_bits: int = 0  # This many low index bits are best left out of a block.
    # A state should have 2**spread_bits blocks, even if that makes them small.
    spread_bits: int = 0
    spare_tiles: int = 0  # For the states within a backward pass over real states.
    skips_zeros: bool = False  # Whether to use a ROTATE step's `run_bits`, on the way from |0…0⟩.
    set_bits: int = 0  # Amplitudes that agree in this many low bits compete for a place in L1.


@dataclass(eq=False)
class Pass:
    """`walks` starts with the walk over `basis`, followed by the n − k vectors of `outside`."""

    steps: np.ndarray
    terms: np.ndarray
    walks: np.ndarray
    changes_state: bool
    leg: int = 0
    reads_state: bool = True


class Preparation(NamedTuple):
    """Rows, padded to 2**qubits, are the first amplitudes of the state; the rest are zero."""

    qubits: int
    pad_with: complex
    normalize: bool
    grounds_zero_rows: bool = False  # Only where no gate or measurement follows.


@dataclass(eq=False)
class Plan:
    """Passes in the order in which they run; backward passes list their steps in reverse.

    Where gates cannot be undone, a backward plan is cut into *legs*, each of which reads a
    checkpoint. legs[i] is the forward plan from checkpoint i − 1 to checkpoint i. A checkpoint is
    the state just before a matrix that may not be unitary or, over real states, before a pass.
    """

    num_qubits: int
    block_bits: int
    preparation: Preparation | None  # None starts from |0…0⟩.
    outputs: int
    passes: list[Pass]
    legs: tuple["Plan", ...] = ()
