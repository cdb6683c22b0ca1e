"""The interface that the backends share, and the one place that chooses among them."""

from collections.abc import Hashable, Sequence
from functools import cache
from importlib import import_module
from typing import Any, Protocol, cast

import numpy as np

from qdp.backends import devices
from qdp.backends.devices import Device, Tensor
from qdp.backends.executable import Array, Chunk, Executable, Gradients, Result
from qdp.backends.formulas import FormulaTable
from qdp.backends.plan import Geometry, Plan, Preparation

MAX_QUBITS = 30


class Writer(Protocol):
    """Writes the launches of one Executable. The same input gives the same bits."""

    # Whether `encode` reads every numeric dtype, and not only ROW_DTYPES.
    encodes_any_dtype: bool

    def geometry(self, size: int, dtype: np.dtype) -> Geometry:
        """How to cut a circuit up for batches of this size and dtype."""

    def chunk_length(self, plan: Plan, dtype: np.dtype) -> int:
        """How many samples to run at a time."""

    def encode(self, rows: Array, out: Array, preparation: Preparation, first_row: int) -> None:
        """Write out[r] = pad(rows[r]) / ‖pad(rows[r])‖, or with no division, as prepared.

        `rows` is (batch >= 1, 1 <= features <= 2**n), with any non-negative strides. `out` is
        (batch, 2**n), complex, contiguous, and aligned only to its element size.

        A row is bad if it holds NaN or infinity, or if its padded norm is zero and it is not to
        become |0…0⟩. A bad row's state is all NaN, unless rows are not normalised.
        """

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

    def evaluate(
        self, formulas: FormulaTable, sources: Sequence[Any], out: Array, parts: Array | None
    ) -> None:
        """Write each row's first results to `out`, and any others to `parts`, which holds doubles.

        The four sources, any of which may be None, are contiguous and have the dtype of `out`.
        """

    def add_up(self, parts: Array, results: Array, adds: bool) -> None:
        """Write the sum of the rows of `parts`, in order, or add it. `parts` may be overwritten."""

    def work(self, name: str, dtype: Any, shape: tuple[int, int]) -> Array:
        """Room in the workspace."""

    def states(self, plan: Plan, chunk: Chunk, name: str = ...) -> Array:
        """Room in the workspace for the chunk's states."""

    def finish(self, results: Sequence[Result | None]) -> Executable: ...


class Backend(Protocol):
    """A backend is a package with these functions. Callers have checked every argument."""

    def fit_staircases(
        self, targets: Tensor, gates: Tensor, stairs: Tensor, new: int, losses: Tensor
    ) -> None:
        """Make one sweep over `gates`; or, if the last `new` of them are new, only start those.

        See staircases.py. `targets` is (rows >= 1, 2**n >= 4), `gates` (rows, len(stairs), 2, 4)
        and `losses` (rows,), all contiguous and of one real dtype. The gates need not be
        normalised. `losses` gets the weight that the gates leave outside |0…0⟩. A row gets the same
        bits in any batch.
        """

    def machine(self, device: Device, state_bytes: int) -> Hashable:
        """All that a `Writer` must know of the hardware, for a batch with states of this size."""

    def Writer(self, machine: Any) -> Writer: ...

    def saved_bytes(self, device: Device, state_bytes: int) -> int:
        """The most final states to keep for the backward pass, which else computes them again."""

    def run(
        self,
        executable: Executable,
        device: Device,
        inputs: Sequence[int],
        results: Sequence[int],
        validate: bool,
    ) -> int:
        """Run on these addresses, with a workspace of its own. Returns the first bad row, or -1.

        Without `validate` it may return -1 unchecked, and must not wait for the device.
        """

    def available_bytes(self, device: Device) -> int:
        """The most memory that a new allocation on `device` can have."""


@cache
def backend_for(device: Device) -> Backend:
    """The backend that runs on `device`. Raises, with the remedy, where there is none."""
    if device.type not in ("cpu", "cuda"):
        raise ValueError(
            f"qdp runs on 'cpu' and 'cuda' devices, not on '{device}'. Move the data with .cpu()."
        )
    if device.type == "cuda" and not isinstance(device, devices.PlainDevice):
        devices.gpu_owner.require_device(device)
    return cast(Backend, import_module(f"qdp.backends.{device.type}"))
