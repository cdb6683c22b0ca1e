"""The work of `qdp encode` and `qdp synthesize`."""

import time
import warnings
from argparse import Namespace
from collections.abc import Generator
from contextlib import closing
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from qdp.backends.memory import format_bytes
from qdp.circuits.loading import angle_count
from qdp.cli.export import beside, encoded_pieces, export
from qdp.data.encoder import Encoder
from qdp.data.errors import listing
from qdp.data.file_set import FileSet
from qdp.data.request import Request
from qdp.encoding.arguments import checked_device
from qdp.encoding.fitting import Fitter
from qdp.encoding.synthesis import progress_bar, require_real

_Pieces = Generator[tuple[torch.Tensor | None, ...], None, None]
# What was done, and the files that were written.
_Outcome = tuple[str, list[Path]]


def convert(flags: Namespace) -> str:
    """Run the command, and return its summary."""
    started = time.perf_counter()
    output = Path(flags.output).expanduser()
    if output.suffix.lower() != ".npy" or "://" in flags.output:
        raise ValueError(f"the output must be a local path ending in .npy, not {flags.output}.")
    device = checked_device(flags.device)
    file_set = FileSet(flags.inputs, Request(*(getattr(flags, f.name) for f in fields(Request))))
    options = {
        name: value
        for name in ("method", "precision", "on_zero", "pad_with")
        if (value := getattr(flags, name)) is not None
    }
    command = _encode if flags.command == "encode" else _synthesize
    done, paths = command(flags, file_set, options, device, output)
    for stale in (beside(output, kind) for kind in ("fidelity", "labels", "classes")):
        if stale not in paths and stale.exists():
            warnings.warn(
                f"{stale} is from an earlier run, and may not match {output}.", stacklevel=1
            )
    seconds, size = time.perf_counter() - started, format_bytes(output.stat().st_size)
    summary = ", ".join([f"{done} in {seconds:.1f} s: {output} ({size})", *map(str, paths[1:])])
    return summary if file_set.classes is None else f"{summary} ({listing(file_set.classes, 4)})"


def _encode(
    flags: Namespace, file_set: FileSet, options: dict[str, Any], device: torch.device, output: Path
) -> _Outcome:
    encoder = Encoder(file_set, flags.qubits, options)

    def pieces() -> _Pieces:
        # With disable=None the bar shows only on a terminal.
        bar = tqdm(total=file_set.num_rows, unit="row", unit_scale=True, leave=False, disable=None)
        with bar, closing(encoded_pieces(file_set, encoder, device)) as encoded:
            for states, labels in encoded:
                yield states, labels
                bar.update(len(states))

    with closing(pieces()) as found:
        row_bytes = encoder.size * encoder.dtype.itemsize
        rows, paths = export(file_set, found, [output], row_bytes, flags.force)
    kind = f"{encoder.size.bit_length() - 1}-qubit {str(encoder.dtype).removeprefix('torch.')}"
    return f"Encoded {rows:,} row(s) as {kind} states", paths


def _synthesize(
    flags: Namespace, file_set: FileSet, options: dict[str, Any], device: torch.device, output: Path
) -> _Outcome:
    fitter = Fitter(flags.layers, flags.sweeps, flags.seed)
    encoder = Encoder(file_set, flags.qubits, options, require_real)
    qubits, step = encoder.size.bit_length() - 1, fitter.piece_rows(encoder.size, device)
    total, lowest = 0.0, 1.0

    def pieces() -> _Pieces:
        nonlocal total, lowest
        # Reading is quick beside fitting, so a first pass finds a bad row before any time is lost.
        with closing(encoded_pieces(file_set, encoder, device)) as encoded:
            bar = progress_bar(sum(len(states) for states, _ in encoded), None)
        with bar, closing(encoded_pieces(file_set, encoder, device, step)) as encoded:
            for states, labels in encoded:
                for piece in (slice(n, n + step) for n in range(0, len(states), step)):
                    angles, fidelity = fitter(states[piece], bar.update)
                    total += float(fidelity.double().sum())
                    lowest = min(lowest, float(fidelity.min()))
                    yield angles, fidelity, None if labels is None else labels[piece]

    with closing(pieces()) as found:
        row_bytes = (angle_count(qubits, flags.layers) + 1) * encoder.dtype.to_real().itemsize
        outputs = [output, beside(output, "fidelity")]
        rows, paths = export(file_set, found, outputs, row_bytes, flags.force)
    return (
        f"Fitted {rows:,} {qubits}-qubit circuit(s) of {2 * flags.layers * (qubits - 1)} CNOTs "
        f"(mean fidelity {total / rows:.4f}, lowest {lowest:.4f})"
    ), paths
