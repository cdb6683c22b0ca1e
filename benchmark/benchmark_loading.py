"""From files to states: StateLoader's speed beside PyArrow and qdp.encode, and its memory.

The files hold random float32 rows of MNIST's width. They are written to a temporary folder, and
read from the page cache. Memory is measured on Linux only.
"""

import argparse
import multiprocessing
import re
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

import qdp
from harness import flags, machine, results, timing
from harness.flags import BenchmarkError
from qdp.data import StateLoader

WIDTH, QUBITS = 784, 10
GROUP_ROWS = 8192
NPY, PARQUET, ONE_GROUP = "rows.npy", "groups.parquet", "one-group.parquet"
# Each file whose growth is measured, and whether it is shuffled.
CASES = [(NPY, False), (NPY, True), (PARQUET, False), (ONE_GROUP, False), (PARQUET, True)]
SPEED_TARGET, MEMORY_TARGET_MIB, GROWTH_TARGET = 0.8, 500, 0.2
# Linear, with room for noise: the time for a row may grow by this factor with the file.
LINEAR_TARGET = 1.2


def parse_flags(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--small-mb", type=flags.count, default=200, help="the size that speeds are compared at")
    add("--large-mb", type=flags.count, default=2000, help="the size that shows growth")
    add("--batch-size", type=flags.count, default=64)
    add("--rounds", type=flags.count, default=7, help="turns that each row is timed for")
    add("--json", type=flags.output_file, metavar="FILE")
    return parser.parse_args(argv)


def write_files(folder: Path, megabytes: int) -> int:
    """The same rows in each layout. Returns their number."""
    count = megabytes * 10**6 // (4 * WIDTH)
    folder.mkdir()
    np.save(folder / NPY, np.random.default_rng(0).random((count, WIDTH), np.float32))
    values = np.load(folder / NPY, mmap_mode="r").ravel()
    table = pa.table({"x": pa.FixedSizeListArray.from_arrays(values, WIDTH)})
    # Random floats have no use for a dictionary.
    for name, group_rows in ((PARQUET, GROUP_ROWS), (ONE_GROUP, count)):
        pq.write_table(table, folder / name, row_group_size=group_rows, use_dictionary=False)
    return count


def drain(batches: Iterable[Any]) -> int:
    return sum(len(batch) for batch in batches)


def load(path: Path, batch_size: int, shuffle: bool = False) -> int:
    return drain(StateLoader(path, QUBITS, batch_size=batch_size, shuffle=shuffle))


def check(path: Path, rows: torch.Tensor, batch_size: int) -> None:
    batches = StateLoader(path, QUBITS, batch_size=batch_size)
    for states, raw in zip(batches, rows.split(batch_size), strict=True):
        if not torch.allclose(states, qdp.encode(raw, QUBITS), atol=1e-6):
            raise BenchmarkError(f"{path.name} differs from qdp.encode, so is not timed.")


def race(rivals: dict[str, Callable[[], object]], rounds: int) -> dict[str, list[float]]:
    for rival in rivals.values():
        rival()
    timers = {name: partial(timing.time_calls, rival) for name, rival in rivals.items()}
    return timing.take_turns(timers, rounds, budget_seconds=60)


def compare_speeds(folder: Path, args: argparse.Namespace) -> dict[str, Any]:
    """The loader's speed as a share of the faster of two baselines."""
    rows = torch.from_numpy(np.load(folder / NPY))

    def stream(path: Path) -> int:
        with pq.ParquetFile(path) as parquet:
            return drain(parquet.iter_batches(2048))

    baselines: dict[str, dict[str, Callable[[], object]]] = {
        NPY: {
            "qdp.encode, all at once": lambda: qdp.encode(rows, QUBITS),
            "qdp.encode, by batch": lambda: drain(
                qdp.encode(batch, QUBITS) for batch in rows.split(args.batch_size)
            ),
        }
    }
    for name in (PARQUET, ONE_GROUP):
        baselines[name] = {
            "PyArrow read_table": partial(pq.read_table, folder / name),
            "PyArrow iter_batches": partial(stream, folder / name),
        }
    print(f"Speed at {args.small_mb} MB, in rows a second:")
    speeds = {}
    for name, rivals in baselines.items():
        check(folder / name, rows, args.batch_size)
        ours = partial(load, folder / name, args.batch_size)
        turns = race(rivals | {"StateLoader": ours}, args.rounds)
        found = {rival: timing.summary(seconds, len(rows)) for rival, seconds in turns.items()}
        share = found["StateLoader"]["throughput"] / max(found[r]["throughput"] for r in rivals)
        for rival, row in found.items():
            print(f"  {name:20}{rival:26}{row['throughput']:12,.0f}")
        verdict = results.verdict(share, SPEED_TARGET, "%")
        print(f"  {name:20}{'share of the faster':26}{share:12.0%}  {verdict}\n", flush=True)
        speeds[name] = {"rows": found, "share": share, "target": SPEED_TARGET}
    return speeds


def _status_mib(key: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{key}:\s+(\d+)", status)[0]) / 1024


def peak_mib(path: Path, batch_size: int, shuffle: bool) -> float:
    """In a fresh process: the peak of a pass, above the imports and the loaded kernel."""
    qdp.encode(np.ones((1, WIDTH), np.float32))
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = _status_mib("VmRSS")
    load(path, batch_size, shuffle)
    return _status_mib("VmHWM") - before


def measure_growth(folders: dict[Path, int], args: argparse.Namespace) -> dict[str, Any]:
    print(f"From {args.small_mb} MB to {args.large_mb} MB:")
    growth = {}
    for name, shuffle in CASES:
        title = name + ", shuffled" * shuffle
        passes = {f.name: partial(load, f / name, args.batch_size, shuffle) for f in folders}
        turns = race(dict(passes), min(2, args.rounds))
        small, large = (statistics.median(turns[f.name]) / rows for f, rows in folders.items())
        row: dict[str, Any] = {"seconds_a_row": [small, large], "time_a_row_ratio": large / small}
        verdict = results.verdict(large / small, LINEAR_TARGET, at_most=True)
        print(f"  {title}\n    time a row   {results.times(large / small):>16}  {verdict}")
        if sys.platform == "linux":
            spawn = multiprocessing.get_context("spawn")
            with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
                peaks = [
                    pool.submit(peak_mib, folder / name, args.batch_size, shuffle).result()
                    for folder in folders
                ]
            change = peaks[1] / peaks[0] - 1
            row |= {"peak_mib": peaks, "peak_growth": change}
            verdict = results.verdict(max(peaks), MEMORY_TARGET_MIB, " MiB", at_most=True)
            print(f"    peak memory  {peaks[0]:4.0f} to {peaks[1]:4.0f} MiB  {verdict}")
            verdict = results.verdict(change, GROWTH_TARGET, "%", at_most=True)
            print(f"    its growth   {change:+16.0%}  {verdict}", flush=True)
        growth[title] = row
    return growth


def main(argv: Sequence[str] | None = None) -> None:
    args = parse_flags(argv)
    # Three layouts of each size, and the copy that shuffling Parquet makes.
    needed = 3 * args.small_mb + 4 * args.large_mb
    if shutil.disk_usage(tempfile.gettempdir()).free < needed * 10**6:
        raise BenchmarkError(f"this needs {needed} MB of disk. Set TMPDIR, or lower --large-mb.")
    host = machine.describe()
    results.print_fields(
        "Configuration:",
        {
            "Data": f"random float32 rows of {WIDTH} values, to {QUBITS} qubits",
            "Batch Size": args.batch_size,
            "Machine": machine.one_line(host),
        },
    )
    with tempfile.TemporaryDirectory() as scratch:
        small, large = Path(scratch, "small"), Path(scratch, "large")
        folders = {small: write_files(small, args.small_mb)}
        speeds = compare_speeds(small, args)
        folders[large] = write_files(large, args.large_mb)
        growth = measure_growth(folders, args)
    if args.json:
        config = results.settings(args)
        results.write_json(
            args.json, {"config": config, "machine": host, "speed": speeds, "growth": growth}
        )


if __name__ == "__main__":
    flags.run(main)
