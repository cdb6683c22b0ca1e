"""Running a script in a new process, and timing all of it but its imports."""

import ast
import json
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from types import FrameType
from typing import Any

import numpy as np
import psutil

MOST_BYTES = 8 << 30
_SAMPLE_SECONDS = 0.002


def run(source: str, steps: int, timeout: float, finds_shares: bool = False) -> dict[str, Any]:
    """Its `seconds` and its variable `result`, or else why it was `stopped`."""
    with TemporaryDirectory() as folder:
        script, figures, errors = (Path(folder, name) for name in ("job.py", "figures", "errors"))
        script.write_text(source, "utf-8")
        command = [sys.executable, "-m", __name__, script, str(steps), figures]
        with errors.open("w") as stream:
            child = psutil.Popen(
                [*command, *["shares"] * finds_shares],
                cwd=Path(__file__).parent.parent,
                stdout=subprocess.PIPE,
                stderr=stream,
            )
        try:
            child.stdout.readline()  # The imports are done.
            stopped = _wait(child, timeout)
        finally:
            if child.poll() is None:
                child.kill()
            child.communicate()
        if stopped or not figures.exists():
            last_line = "".join(errors.read_text("utf-8", "replace").strip().splitlines()[-1:])
            return {"stopped": stopped or f"it failed: {last_line}"}
        return json.loads(figures.read_text("utf-8"))


def _wait(child: Any, timeout: float) -> str:
    deadline = perf_counter() + timeout
    while perf_counter() < deadline:
        try:
            child.wait(0.5)
            return ""
        except psutil.TimeoutExpired:
            if child.memory_info().rss > MOST_BYTES:
                return f"it took over {MOST_BYTES >> 30} GiB"
    return f"it had not finished after {timeout:.0f} s"


def stage_of(frame: FrameType | None) -> str:
    """Which of qdp's stages the stack is in, or "" if it is not within qdp."""
    stage, is_importing = "", False
    while frame is not None:
        module, name = frame.f_globals.get("__name__", ""), frame.f_code.co_qualname
        is_importing |= module == "importlib._bootstrap"
        if module.partition(".")[0] == "qdp":
            if is_importing or name == "compile_kernel":
                return "start-up"
            stage = "recording" if name == "Recording.__init__" else stage or "running"
        frame = frame.f_back
    return stage


def _sample(seconds: Counter[str]) -> None:
    """A handler runs only between two instructions, so each sample stands for the time before."""
    last = perf_counter()

    def note(_: int, frame: FrameType | None) -> None:
        nonlocal last
        now = perf_counter()
        seconds[stage_of(frame)] += now - last  # type: ignore[assignment]
        last = now

    signal.signal(signal.SIGALRM, note)
    signal.setitimer(signal.ITIMER_REAL, _SAMPLE_SECONDS, _SAMPLE_SECONDS)


def _main(script: str, steps: str, figures: str, finds_shares: str = "") -> None:
    sys.argv, stages = [script, steps], Counter[str]()
    variables, tree = dict[str, Any](__name__="__main__"), ast.parse(Path(script).read_bytes())
    imports: list[Any] = [s for s in tree.body if isinstance(s, ast.Import | ast.ImportFrom)]
    rest = [statement for statement in tree.body if statement not in imports]
    exec(compile(ast.Module(imports, []), script, "exec"), variables)
    print(flush=True)
    if is_sampled := finds_shares and hasattr(signal, "setitimer"):
        _sample(stages)
    start = perf_counter()
    exec(compile(ast.Module(rest, []), script, "exec"), variables)
    seconds = perf_counter() - start
    if is_sampled:
        signal.setitimer(signal.ITIMER_REAL, 0)
    shares = {stage: spent / seconds for stage, spent in stages.items() if stage}
    result = np.asarray(variables["result"], float).tolist()
    Path(figures).write_text(json.dumps({"seconds": seconds, "result": result, "shares": shares}))


if __name__ == "__main__":
    _main(*sys.argv[1:])
