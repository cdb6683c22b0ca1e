"""The command line: `qdp encode`, `qdp synthesize` and `qdp doctor`."""

import argparse
import errno
import re
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from tqdm import tqdm

from qdp import __version__
from qdp.encoding.fitting import LAYERS, SWEEPS

# The library's messages name its keywords; here the remedy is a flag.
_FLAGS = {
    r'\bnulls="zero"': "--nulls zero",
    r'\bon_zero="ground"': "--on-zero ground",
    r"\bheader=True": "--header",
    r"\bheader=False": "--no-header",
    r"\b(features|label|format|separator|header)=(?=[ ,.]|$)": r"--\1",
    r"\bseparator=": "--separator ",
    r"\bnum_qubits\b": "--qubits",
    r"\bpad_with\b": "--pad-with",
}
# These cannot be caught, or do not end a process, or report a fault from which Python cannot go on.
_SPARED_SIGNALS = "KILL STOP CHLD CONT INFO TSTP TTIN TTOU URG WINCH BUS FPE ILL SEGV".split()


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"qdp: error: {message}\nSee `{self.prog} --help`.\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="qdp", description="Turn data files into quantum states or circuits.")
    parser.add_argument("--version", action="version", version=f"qdp {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    about = "stream files to one .npy of complex states"
    _add_file_flags(commands.add_parser("encode", help=about, description=about), "states")
    about = "fit a shallow loading circuit to each row, and write its angles and fidelity"
    synthesize = commands.add_parser("synthesize", help=about, description=about)
    _add_file_flags(synthesize, "angles")
    add = synthesize.add_argument
    add("--layers", type=int, default=LAYERS, metavar="L", help="2(N-1) CNOTs each (%(default)s)")
    add("--sweeps", type=int, default=SWEEPS, metavar="S", help="more come nearer (%(default)s)")
    add("--seed", type=int, default=0, help="chooses the starting point (%(default)s)")
    about = "show versions, hardware, and which backends work"
    commands.add_parser("doctor", help=about, description=about)
    return parser


def _add_file_flags(parser: argparse.ArgumentParser, results: str) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="a file, folder, glob or fsspec URL")
    add("-o", "--output", required=True, metavar="OUT.npy", help=f"where the {results} go")
    add("--qubits", type=int, metavar="N", help="default: the fewest that fit")
    add("--method", default="amplitude", metavar="M", help="a method of qdp.encode (%(default)s)")
    add(
        "--features",
        nargs="+",
        action="extend",
        metavar="COL",
        help="names, positions or spans such as 0:10 (default: all but the label)",
    )
    add("--label", metavar="COL", help="the column to write to OUT.labels.npy, or a file of labels")
    add("--format", metavar="F", help="csv, parquet, arrow, npy, npz, pt or idx (default: by name)")
    add("--separator", metavar="S", help="of text: a mark, tab or whitespace (default: detected)")
    add("--header", action=argparse.BooleanOptionalAction, help="of text (default: detected)")
    add("--precision", choices=["float32", "float64"], help="default: float64 for float64 data")
    add("--device", default="cpu", metavar="D", help="cpu (default), cuda or cuda:N")
    add("--nulls", choices=["raise", "zero"], default="raise", help="what a missing feature does")
    add("--on-zero", choices=["raise", "ground"], help="what a row of zeros does")
    add("--pad-with", type=float, metavar="X", help="the value that pads a row (0)")
    add("--force", action="store_true", help="replace the output if it exists")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    arguments = _parser().parse_args(argv)
    if arguments.command == "doctor":
        from qdp.cli.doctor import diagnose

        report, is_healthy = diagnose()
        print(report)
        return 0 if is_healthy else 1
    try:
        with _unwinding_on_termination(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _tell("warning", str(message))
            from qdp.cli.conversions import convert

            print(convert(arguments))
        return 0
    except KeyboardInterrupt:
        _tell("error", "interrupted.")
        return 128 + signal.SIGINT
    except OSError as error:
        _tell("error", _describe(error, arguments.output))
    except (ValueError, TypeError, MemoryError, RuntimeError, ImportError) as error:
        _tell("error", str(error) or type(error).__name__)
    return 1


@contextmanager
def _unwinding_on_termination() -> Iterator[None]:
    """Make an exception of each signal that would kill us, so that temporary files are removed."""
    caught = []
    if threading.current_thread() is threading.main_thread():
        spared = {getattr(signal, f"SIG{name}", None) for name in _SPARED_SIGNALS}
        # One that is ignored, as SIGHUP is under nohup, or has a handler stays as it is.
        caught = [
            n for n in signal.valid_signals() - spared if signal.getsignal(n) is signal.SIG_DFL
        ]

    def unwind(number: int, _: object) -> NoReturn:
        # A closing terminal sends several, and a second must not cut the clean-up short.
        for other in caught:
            signal.signal(other, signal.SIG_IGN)
        sys.exit(128 + number)

    try:
        for number in caught:
            signal.signal(number, unwind)
        yield
    finally:
        for number in caught:
            signal.signal(number, signal.SIG_DFL)


def _describe(error: OSError, output: str) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"{error.strerror}. Nothing was written to {output}."
    if error.filename and error.strerror:
        is_output = str(error.filename).endswith(".partial")
        return f"{output if is_output else error.filename}: {error.strerror}."
    return str(error)


def _tell(kind: str, message: str) -> None:
    for keyword, flag in _FLAGS.items():
        message = re.sub(keyword, flag, message)
    tqdm.write(f"qdp: {kind}: {' '.join(message.splitlines())}", file=sys.stderr)
