"""What the engine hands to a backend: a circuit as tables, and a batch of inputs.

A Plan is a list of passes over the state. A pass cuts the 2**n amplitudes into blocks of 2**k,
each of which is loaded once, taken through all the pass's steps, and stored. Amplitude j of block
b has the index  ⨁ₜ jₜ·basis[t]  ⊕  ⨁ₜ bₜ·outside[t],  and the second part is the block's *base*.

A *walk* lists the vectors of a subspace in counting order: start from 0, and after visiting the
i-th (from 0), XOR in walk[trailing_zeros(i + 1)]. The last entry of a walk is a spare 0.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from qdp.backends.workspace import work_array

# A state is never narrower than this, nor a block, and a block holds whole runs of this many bits.
MIN_QUBITS = 3
MAX_TERMS = 128

# Step kinds. Below, σ(j) = (−1)^(parity(j & term.local) + parity(base & term.sign)).
#
# ROTATE      `count` rotations (1 to 3), one a term. Term t mixes j with j ^ flipₜ by the angle
#             σ(j)·angle. The walk visits every j with parity(j & term.local) = 0 for all terms.
# CONTROLLED  One rotation, then a *selector* term for each control. It acts where all are 0.
# PHASE       ψ[j] *= exp(i Σ σ(j)·angle).
# WORDS       values[term.slot] += term.scale · Σⱼ σ(j) Re(f · conj(ψ[j ^ flip0]) ψ[j]), where f
#             is i if flip1 is set, else 1.
# MARGINAL    values[flip0 + outcome] += |ψ[j]|², where selector t gives bit t of the outcome.
#             The outcome stays the same for runs of 2**flip1 places of the walk.
# CHECK       Forward only. It applies nothing, but its angles must be finite as any gate's must.
#
# PHASE, WORDS and CHECK have at most MAX_TERMS terms, in order of `local`.
# A selector's bit is (σ(j) < 0) XOR term.slot. The walks of the two kinds with selectors carry the
# bits parity(j & term.local) above bit 32.
ROTATE, CONTROLLED, PHASE, WORDS, MARGINAL, CHECK = range(6)
STEP = np.dtype(
    [(name, np.int32) for name in ("kind", "first", "count", "walk", "flip0", "flip1", "flip2")]
    + [("sources", np.int32)]
)

# angle = offset + scale · parameter[slot], in turns. A step's `sources` is the OR of its terms'.
CONSTANT, SHARED, PER_SAMPLE = 0, 1, 2
TERM = np.dtype(
    [(name, np.int32) for name in ("sign", "local", "slot", "source")]
    + [("scale", np.float64), ("offset", np.float64)]
)


class Geometry(NamedTuple):
    """How a backend wants a circuit cut up."""

    whole_bits: int  # States of up to this many qubits are a single block.
    block_bits: int  # The block size of larger ones.
    line_bits: int  # This many low index bits are in every block, for contiguous access.
    forward_group: int  # Rotations in one trip through the registers.
    backward_group: int


@dataclass(eq=False)
class Pass:
    """`walks` starts with the walk over `basis`, followed by the n − k vectors of `outside`."""

    steps: np.ndarray
    terms: np.ndarray
    walks: np.ndarray
    changes_state: bool
    prepared: dict[Any, Any] = field(default_factory=dict)  # The backend's own cache.


class Preparation(NamedTuple):
    """Rows, padded to 2**qubits, are the first amplitudes of the state; the rest are zero."""

    qubits: int
    pad_with: complex
    normalize: bool


@dataclass(eq=False)
class Plan:
    """Passes in the order in which they run; backward passes list their steps in reverse."""

    num_qubits: int
    block_bits: int
    preparation: Preparation | None  # None starts from |0…0⟩.
    outputs: int
    passes: list[Pass]
    prepared: dict[Any, Any] = field(default_factory=dict)  # The backend's own cache.


class Batch(NamedTuple):
    """`shared` (any shape) and `per_sample` (size, columns) are contiguous and of `dtype`'s real
    type. `rows` is as the encoder takes them. Each is None if the circuit has no use for it."""

    size: int
    dtype: torch.dtype
    device: torch.device
    rows: torch.Tensor | None
    shared: torch.Tensor | None
    per_sample: torch.Tensor | None

    def new_states(self, num_qubits: int) -> torch.Tensor:
        return work_array((self.size, 1 << num_qubits), self.dtype, self.device)

    def new_gradients(self, wanted: "Wanted") -> tuple[torch.Tensor | None, torch.Tensor | None]:
        """Uninitialised, for the shared and the per-sample angles."""
        shared, per_sample = self.shared, self.per_sample
        return (
            torch.empty_like(shared) if wanted.shared and shared is not None else None,
            torch.empty_like(per_sample) if wanted.per_sample and per_sample is not None else None,
        )


class Gradients(NamedTuple):
    """With respect to the shared angles, the per-sample angles and the prepared state."""

    shared: torch.Tensor | None
    per_sample: torch.Tensor | None
    start: torch.Tensor | None


class Wanted(NamedTuple):
    start: bool
    shared: bool
    per_sample: bool


Transfer = tuple[torch.Tensor | None, torch.Tensor | None]


def backward_route(
    plan: Plan, batch: Batch, states: torch.Tensor, cotangent: torch.Tensor | None, keep: bool
) -> Iterator[tuple[Pass, Transfer, Transfer]]:
    """Each pass, with where it loads and stores the state and then the cotangent.

    `states` and `cotangent` are only read: autograd may need them again. A missing source is all
    zeros, and a missing target is not stored. With `keep`, the last cotangent is stored.
    """
    state_work = cotangent_work = None
    for index, current in enumerate(plan.passes):
        is_last = index == len(plan.passes) - 1
        state_target = cotangent_target = None
        if current.changes_state and not is_last:
            if state_work is None:
                state_work = batch.new_states(plan.num_qubits)
            state_target = state_work
        if keep or not is_last:
            if cotangent_work is None:
                cotangent_work = batch.new_states(plan.num_qubits)
            cotangent_target = cotangent_work
        yield current, (states, state_target), (cotangent, cotangent_target)
        states = states if state_target is None else state_target
        cotangent = cotangent_target


def address(tensor: torch.Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()
