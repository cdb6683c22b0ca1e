"""Command-line values that are checked before a long run starts."""

import argparse
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path


class BenchmarkError(RuntimeError):
    """Something that the user can put right; the message says how."""


def integer(lowest: int, highest: float = math.inf) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not lowest <= int(text) <= highest:
            bounds = f"at least {lowest}" if highest == math.inf else f"{lowest} to {highest}"
            raise argparse.ArgumentTypeError(f"must be {bounds}, not {text}")
        return int(text)

    return whole_number


count = integer(1)
seed = integer(0, 2**32 - 1)


def shape(text: str) -> tuple[int, int, int]:
    try:
        qubits, layers, batch = text.split(",")
        return integer(1, 30)(qubits), count(layers), count(batch)
    except ValueError:
        raise argparse.ArgumentTypeError(f"write QUBITS,LAYERS,BATCH, not {text}") from None


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be a finite number above 0, not {text}")
    return float(text)


def chance(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"must be from 0 to 1, not {text}")
    return float(text)


def output_file(text: str) -> Path:
    path = Path(text).expanduser()
    if path.is_dir():
        raise argparse.ArgumentTypeError(f"{path} is a folder; name a file in it")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"the folder {path.parent} does not exist; create it")
    if not os.access(path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"the folder {path.parent} is read-only; choose another")
    return path


def plot_file(text: str) -> Path:
    if Path(text).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise argparse.ArgumentTypeError(f"{text} must end in .png, .svg or .pdf")
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise argparse.ArgumentTypeError("needs matplotlib: pip install matplotlib") from None
    return output_file(text)


def run(main: Callable[[], None]) -> None:
    """Run a script, ending with a message and no traceback where the user can act on it."""
    try:
        main()
    except (BenchmarkError, MemoryError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
