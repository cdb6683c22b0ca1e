"""Files that the loader does not read, and what to do with each kind."""

from pathlib import PurePosixPath
from typing import NamedTuple

from qdp.data.errors import DataError


class _Kind(NamedTuple):
    extensions: str
    starts: tuple[bytes, ...]
    problem: str


_KINDS = (
    _Kind(
        "",
        (b"version https://git-lfs",),
        "a Git LFS pointer, not the data. Fetch that with `git lfs pull`.",
    ),
    _Kind(
        ".mat",
        (b"MATLAB ",),
        "a MATLAB file. Save an array from it with numpy.save('data.npy', "
        "scipy.io.loadmat(path)[name]), or read it with h5py if it is of version 7.3.",
    ),
    _Kind(
        ".h5 .hdf5 .hdf",
        (b"\x89HDF\r\n",),
        "an HDF5 file. Save an array from it with numpy.save('data.npy', h5py.File(path)[name]).",
    ),
    _Kind(
        ".xlsx .xlsm .xls .ods",
        (b"\xd0\xcf\x11\xe0",),
        "a workbook. Open it in a spreadsheet program, and save the sheet as CSV in UTF-8.",
    ),
    _Kind(
        ".pkl .pickle .joblib",
        (b"\x80\x03", b"\x80\x04", b"\x80\x05"),
        "a pickle, which could run code and is never loaded. If you trust it, load it yourself "
        "and save its array with numpy.save.",
    ),
    _Kind(
        ".png .jpg .jpeg .bmp .gif .tif .tiff .webp",
        (b"\x89PNG", b"\xff\xd8\xff"),
        "an image. Save all the images, at one size, as one array: numpy.save('data.npy', "
        "[numpy.asarray(PIL.Image.open(path)) for path in paths]).",
    ),
    _Kind(".zip .tar .tgz .7z .rar", (), "an archive. Unpack it first."),
)
HEAD_BYTES = 32


def refuse_by_name(name: str) -> None:
    suffixes = PurePosixPath(name.lower()).suffixes[-2:]
    for kind in _KINDS:
        if set(suffixes) & set(kind.extensions.split()):
            raise DataError(f"{name} is {kind.problem}")


def refuse_by_content(name: str, head: bytes) -> None:
    for kind in _KINDS:
        if head.startswith(kind.starts):
            raise DataError(f"{name} is {kind.problem}")
