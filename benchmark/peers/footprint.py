"""Peak memory and time to the first step, which only a new process can show."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import asdict, astuple
from importlib import import_module
from pathlib import Path
from time import perf_counter
from typing import Any

import psutil

from harness import results
from harness.flags import BenchmarkError
from peers.contenders import CONTENDERS, QDP, QDP_MIXED
from peers.problem import NOISY, Problem
from qdp.profiling import peak_resident_bytes

MEMORY_TARGET_MIB = 512
MEMORY_TARGET_STATES = 3.5
COLD_TARGET_SECONDS = 30
WARM_TARGET_SECONDS = 2


def _peak_bytes() -> int:
    # On Linux, getrusage's figure starts at the parent's peak.
    with suppress(OSError, IndexError):
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return peak_resident_bytes()


def _first_step(problem: Problem) -> dict[str, float]:
    for module in CONTENDERS[QDP].imports:
        import_module(module)
    imported, start = psutil.Process().memory_info().rss, perf_counter()
    CONTENDERS[QDP_MIXED if problem.circuit == NOISY else QDP].build(problem)()
    return {"seconds": perf_counter() - start, "peak_mib": (_peak_bytes() - imported) / 2**20}


def _in_new_process(problem: Problem, **environment: str) -> dict[str, Any]:
    child = subprocess.run(
        [sys.executable, "-m", __name__, json.dumps(astuple(problem))],
        cwd=Path(__file__).parent.parent,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    if child.returncode:
        raise BenchmarkError(f"a new process failed at {problem}:\n{child.stderr}")
    *messages, figures = child.stdout.splitlines()
    said = "compil" in "".join([*messages, child.stderr]).lower()
    return json.loads(figures) | {"said_compiling": said}


def _peak_mib(problem: Problem) -> float:
    figures = _in_new_process(problem)
    if figures["said_compiling"]:
        # The compiler's memory is not the engine's, and is needed only once.
        figures = _in_new_process(problem)
    return figures["peak_mib"]


def memory_in_states(problem: Problem) -> dict[str, Any]:
    """For amplitude inputs, whose float32 rows are half the size of their states."""
    state_mib = (8 * problem.batch << problem.qubits) / 2**20
    states = _peak_mib(problem) / state_mib - 0.5
    verdict = results.verdict(states, MEMORY_TARGET_STATES, " states", at_most=True)
    print(f"{problem}: peak {states:.2f} states beyond the input  {verdict}", flush=True)
    return asdict(problem) | {"peak_states": states, "target_states": MEMORY_TARGET_STATES}


def memory(problem: Problem, target: float = MEMORY_TARGET_MIB) -> dict[str, Any]:
    peak = _peak_mib(problem)
    verdict = results.verdict(peak, target, " MiB", at_most=True)
    print(f"{problem}: peak {peak:,.0f} MiB above the imports  {verdict}", flush=True)
    return asdict(problem) | {"peak_mib": peak, "target_mib": target}


def startup(problem: Problem) -> dict[str, Any]:
    row = asdict(problem)
    with tempfile.TemporaryDirectory() as cache:
        for name, target in (("cold", COLD_TARGET_SECONDS), ("warm", WARM_TARGET_SECONDS)):
            figures = _in_new_process(problem, QDP_CACHE_DIR=cache)
            seconds, said = figures["seconds"], figures["said_compiling"]
            row[name] = {"seconds": seconds, "said_compiling": said, "target_seconds": target}
            print(
                f"{problem}, {name} cache: first step done {seconds:.2f} s after the imports, "
                f"{'saying that it compiles' if said else 'with no word of compiling'}  "
                f"{results.verdict(seconds, target, ' s', at_most=True)}",
                flush=True,
            )
    return row


if __name__ == "__main__":
    print(json.dumps(_first_step(Problem(*json.loads(sys.argv[1])))))
