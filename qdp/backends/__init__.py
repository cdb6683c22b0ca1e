"""The interface that the backends share, and the one place that chooses among them."""

from collections.abc import Hashable, Sequence
from functools import cache
from importlib import import_module
from typing import Any, Protocol, cast

import numpy as np
import torch

from qdp.backends import openmp  # noqa: F401  It must be ready before the first fork.
from qdp.backends.executable import Array, Chunk, Executable, Gradients, Result
from qdp.backends.plan import Geometry, Plan, Preparation

MAX_QUBITS = 30


class Writer(Protocol):
    """Writes the launches of one Executable. The same input gives the same bits."""

    def geometry(self, size: int, dtype: np.dtype) -> Geometry:
        """How to cut a circuit up for batches of this size and dtype."""

    def chunk_length(self, plan: Plan, dtype: np.dtype) -> int:
        """How many samples to run at a time."""

    def encode(self, rows: Array, out: Array, preparation: Preparation, first_row: int) -> None:
        """As `encode_amplitude`. Rows that are not normalised are written even if they are bad."""

    def forward(self, plan: Plan, chunk: Chunk, values: Array, states: Array | None) -> None:
        """Write `values`, and the final states if there is a place for them.

        A row is also bad if one of its own angles is not finite. Any such angle, a shared one too,
        makes the results NaN.
        """

    def backward(
        self,
        plan: Plan,
        chunk: Chunk,
        states: Array | None,
        cotangents: tuple[Array, Array | None],
        gradients: Gradients,
    ) -> None:
        """Undo the circuit from the final `states`, given cotangents of the values and states.

        A plan with legs can do without the states.
        """

    def work(self, name: str, dtype: Any, shape: tuple[int, int]) -> Array:
        """Room in the workspace."""

    def states(self, plan: Plan, chunk: Chunk, name: str = ...) -> Array:
        """Room in the workspace for the chunk's states."""

    def finish(self, results: Sequence[Result | None]) -> Executable: ...


class Backend(Protocol):
    """A backend is a package with these functions. Callers have checked every argument."""

    def encode_amplitude(
        self,
        rows: torch.Tensor,
        out: torch.Tensor,
        pad_with: complex,
        ground_zero_rows: bool,
        validate: bool,
    ) -> int:
        """Write out[r] = pad(rows[r]) / ‖pad(rows[r])‖.

        `rows` is (batch >= 1, 1 <= features <= 2**n), of any numeric dtype and any non-negative
        strides, with no lazy conjugate or negative bit. `out` is (batch, 2**n), complex,
        contiguous, on the same device, and aligned only to its element size.

        A row is bad if it holds NaN or infinity, or if its padded norm is zero and
        `ground_zero_rows` is false (if true, it becomes |0…0⟩). A bad row's state is all NaN.
        Returns the first bad row, or -1. Without `validate` it may return -1 unchecked, and must
        not wait for the device.
        """

    def fit_staircases(
        self,
        targets: torch.Tensor,
        gates: torch.Tensor,
        stairs: torch.Tensor,
        new: int,
        losses: torch.Tensor,
    ) -> None:
        """Make one sweep over `gates`; or, if the last `new` of them are new, only start those.

        See staircases.py. `targets` is (rows >= 1, 2**n >= 4), `gates` (rows, len(stairs), 2, 4)
        and `losses` (rows,), all contiguous and of one real dtype. The gates need not be
        normalised. `losses` gets the weight that the gates leave outside |0…0⟩. A row gets the same
        bits in any batch.
        """

    def machine(self, device: torch.device, state_bytes: int) -> Hashable:
        """All that a `Writer` must know of the hardware, for a batch with states of this size."""

    def Writer(self, machine: Any) -> Writer: ...

    def saved_bytes(self, device: torch.device, state_bytes: int) -> int:
        """The most final states to keep for the backward pass, which else computes them again."""

    def run(
        self,
        executable: Executable,
        device: torch.device,
        inputs: Sequence[int],
        results: Sequence[int],
        validate: bool,
    ) -> int:
        """Run on these addresses, with a workspace of its own. Returns as the encoder does."""

    def available_bytes(self, device: torch.device) -> int:
        """The most memory that a new allocation on `device` can have."""


@cache
def backend_for(device: torch.device) -> Backend:
    """The backend that runs on `device`. Raises, with the remedy, where there is none."""
    if device.type not in ("cpu", "cuda"):
        raise ValueError(
            f"qdp runs on 'cpu' and 'cuda' devices, not on '{device}'. Move the data with .cpu()."
        )
    package = import_module(f"qdp.backends.{device.type}")
    if device.type == "cuda":
        package.require_device(device)
    return cast(Backend, package)
