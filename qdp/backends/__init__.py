"""The interface that the backends share, and the one place that chooses among them."""

from functools import cache
from importlib import import_module
from typing import Protocol, cast

import torch

from qdp.backends import openmp  # noqa: F401  It must be ready before the first fork.
from qdp.backends.plan import Batch, Geometry, Gradients, Plan, Wanted

MAX_QUBITS = 30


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

    def geometry(self, batch: Batch) -> Geometry:
        """How to cut a circuit up for batches of this size, dtype and device."""

    def chunking(self, plan: Plan, batch: Batch) -> tuple[int, int]:
        """How many samples to run at a time, and how many bytes of final states to save."""

    def run_forward(
        self,
        plan: Plan,
        batch: Batch,
        values: torch.Tensor,
        states: torch.Tensor | None,
        validate: bool,
    ) -> int:
        """Write the contiguous (batch, outputs) `values`; report bad rows as the encoder does.

        The final states go into `states`, if it is given. A row is also bad if one of its own
        angles is not finite. Any such angle, a shared one too, makes the results NaN.
        """

    def run_backward(
        self,
        plan: Plan,
        batch: Batch,
        states: torch.Tensor,
        grad_values: torch.Tensor,
        grad_states: torch.Tensor | None,
        wanted: Wanted,
    ) -> Gradients:
        """Undo the circuit from the final `states`. The same input gives the same bits."""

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
