"""Moving a block's rows and labels to the device that will use them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from qdp.data.row_block import RowBlock
from qdp.encoding.arrays import as_tensor


@dataclass(frozen=True)
class Parcel:
    """A block on its device. On a GPU it may be used only after `receive`."""

    rows: torch.Tensor
    labels: torch.Tensor | None
    origins: range | np.ndarray
    arrived: "torch.cuda.Event | None" = None
    is_checked: bool = False  # For bad rows.

    def receive(self) -> None:
        """Order the calling thread's stream after the copy. The host does not wait."""
        if self.arrived is None:
            return
        stream = torch.cuda.current_stream(self.rows.device)
        stream.wait_event(self.arrived)
        for tensor in (self.rows, self.labels):
            # Allocated on the side stream, which could otherwise reuse the memory under us.
            if tensor is not None:
                tensor.record_stream(stream)


class Sender:
    """Make and use one on the reading thread. With `copy`, the rows are the caller's to change.

    On a GPU, `check` runs on the side stream, where waiting holds up nothing but the reading.
    """

    def __init__(
        self, device: torch.device, copy: bool, check: Callable[[Parcel], Parcel] | None = None
    ) -> None:
        self._device, self._copy, self._check = device, copy, check
        self._stream = None
        if device.type == "cuda":
            # A new thread starts on GPU 0, and pinning memory there would create a context on it.
            torch.cuda.set_device(device)
            self._stream = torch.cuda.Stream(device)

    def send(self, block: RowBlock) -> Parcel:
        if self._stream is None:
            rows = np.require(block.rows, requirements=["C", "W"]) if self._copy else block.rows
            labels = None if block.labels is None else as_tensor(np.ascontiguousarray(block.labels))
            return Parcel(as_tensor(rows), labels, block.origins)
        with torch.cuda.stream(self._stream):
            labels = None if block.labels is None else self._upload(block.labels)
            on_device = self._upload(block.rows)
            parcel = Parcel(on_device, labels, block.origins, self._stream.record_event())
            return self._check(parcel) if self._check else parcel

    def _upload(self, array: np.ndarray) -> torch.Tensor:
        host = as_tensor(array)
        # torch pools pinned buffers, and reuses this one only after the copy from it has ended.
        pinned = torch.empty(host.shape, dtype=host.dtype, device="cpu", pin_memory=True)
        np.copyto(pinned.numpy(), array)
        return pinned.to(self._device, non_blocking=True)
