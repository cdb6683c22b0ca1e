"""The interface that the backends share, and the one place that chooses among them."""

from collections.abc import Hashable, Sequence
from functools import cache
from importlib import import_module
from typing import Any, Protocol, cast

from qdp.backends import devices
from qdp.backends.devices import Device, Tensor
from qdp.backends.executable import Executable
from qdp.backends.writer import BaseWriter

MAX_QUBITS = 30


class Backend(Protocol):
    """A backend is a package with these functions. Callers have checked every argument."""

    def fit_staircases(
        self, targets: Tensor, gates: Tensor, stairs: Tensor, new: int, losses: Tensor
    ) -> None:
        """Make one sweep over `gates`. If `new` is not 0, only choose the last `new` of them.

        See staircases.py. `targets` is (rows >= 1, 2**n >= 4), `gates` (rows, len(stairs), 2, 4)
        and `losses` (rows,), all contiguous and of one real dtype. The gates need not be
        normalised. `losses` gets the probability that is left outside |0…0⟩. A row gets the same
        bits in any batch.
        """

    def machine(self, device: Device, state_bytes: int) -> Hashable:
        """All that a `Writer` must know of the hardware, for a batch with states of this size."""

    def Writer(self, machine: Any) -> BaseWriter: ...

    def saved_bytes(self, device: Device, state_bytes: int) -> int:
        """The most bytes of final states to keep for the backward pass. More are computed again."""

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
