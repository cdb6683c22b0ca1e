"""Writing all the rows to .npy files, which take their names only when they are complete."""

import errno
import os
import secrets
import shutil
import threading
from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np
import torch
from numpy.lib import format as npy_format

from qdp.backends.memory import format_bytes
from qdp.data.encoder import Encoder
from qdp.data.file_set import FileSet
from qdp.data.prefetch import prefetched
from qdp.data.transfer import Parcel, Sender

_Encoded = tuple[torch.Tensor, torch.Tensor | None]


def beside(output: Path, kind: str) -> Path:
    """OUT.labels.npy for OUT.npy."""
    return output.with_suffix(f".{kind}.npy")


def encoded_pieces(
    file_set: FileSet, encoder: Encoder, device: torch.device, batch_size: int = 1
) -> Generator[_Encoded, None, None]:
    """The states and labels of every row, in order."""

    def read(_: threading.Event) -> Generator[Parcel, None, None]:
        sender = Sender(device, copy=False)
        with closing(file_set.blocks()) as blocks:
            yield from map(sender.send, blocks)

    with closing(prefetched(read, 2)) as parcels:
        for parcel in parcels:
            parcel.receive()
            yield from encoder.pieces(parcel, batch_size)


def export(
    file_set: FileSet,
    pieces: Iterable[Sequence[torch.Tensor | None]],
    outputs: Sequence[Path],
    row_bytes: int,
    force: bool,
) -> tuple[int, list[Path]]:
    """Each piece has a tensor for each output, and then the labels. Those and the class names go
    beside the first output. Returns the number of rows and all the paths."""
    paths, output = [*outputs], outputs[0]
    if file_set.readers[0].label_dtype is not None:
        paths.append(beside(output, "labels"))
    if file_set.classes is not None:
        paths.append(beside(output, "classes"))
    _check_targets(file_set, paths, force)
    needed = (file_set.num_rows or 0) * row_bytes
    if needed > (free := shutil.disk_usage(output.parent).free):
        raise OSError(
            errno.ENOSPC,
            f"{output} would need {format_bytes(needed)}, but its disk has {format_bytes(free)} "
            "free. Free some space, or use fewer qubits",
        )

    with ExitStack() as stack:
        writers = [stack.enter_context(closing(_NpyWriter(path))) for path in paths]
        for piece in pieces:
            for writer, tensor in zip(writers, piece, strict=False):
                if tensor is not None:
                    writer.append(tensor.cpu().numpy())
        if file_set.classes is not None:
            writers[-1].append(np.array(file_set.classes))
        for writer in writers:
            writer.finish()
        _check_targets(file_set, paths, force)
        # The first goes last, so that a new OUT.npy always has its labels.
        for writer in reversed(writers):
            writer.publish()
    return writers[0].rows, paths


def _check_targets(file_set: FileSet, paths: list[Path], force: bool) -> None:
    for path in paths:
        if not path.parent.is_dir():
            raise FileNotFoundError(f"there is no folder {path.parent}. Make it first.")
        if not path.exists():
            continue
        if not path.is_file():
            raise FileExistsError(f"{path} is a folder or a device. Choose another output.")
        if any(file.is_local and path.samefile(file.path) for file in file_set.files):
            raise FileExistsError(f"{path} is also an input. Choose another output.")
        if not force:
            raise FileExistsError(f"{path} exists. Pass --force to replace it.")


class _NpyWriter:
    """An .npy file that grows along its first axis, under a hidden name until `publish`."""

    def __init__(self, path: Path) -> None:
        self.rows = 0
        self._path = path.resolve()  # Through a link, to the disk that it points at.
        self._partial = self._path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
        self._stream = self._partial.open("xb")
        self._sample: np.ndarray | None = None

    def append(self, array: np.ndarray) -> None:
        if self._sample is None:
            self._sample = array[:0].copy()
            self._write_header()
        self._stream.write(np.ascontiguousarray(array).data)
        self.rows += len(array)

    def finish(self) -> None:
        # NumPy pads a header so that its first axis can grow without moving the data.
        self._stream.seek(0)
        self._write_header()
        self._stream.flush()
        os.fsync(self._stream.fileno())
        self._stream.close()

    def publish(self) -> None:
        self._partial.replace(self._path)

    def close(self) -> None:
        # Flushing fails again on a full disk, and what it would write is being discarded.
        with suppress(OSError):
            self._stream.close()
        self._partial.unlink(missing_ok=True)

    def _write_header(self) -> None:
        assert self._sample is not None, "a table has at least one row"
        header = npy_format.header_data_from_array_1_0(self._sample)
        shape = (self.rows, *self._sample.shape[1:])
        npy_format.write_array_header_1_0(self._stream, {**header, "shape": shape})
