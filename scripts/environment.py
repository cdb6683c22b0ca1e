"""Make `.venv` and keep it installed. Usage: environment.py GROUP...

Any Python 3.8 or later can run this; it looks for a newer one where it has to.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# The oldest Linux driver for each CUDA major version, newest first. An extra brings its torch.
DRIVERS = ((580, "cuda13"), (525, "cuda12"))
REPORT_SECONDS = 20


def say(message: str) -> None:
    print(f"set-up: {message}", file=sys.stderr, flush=True)


def works(*command: str | Path) -> bool:
    try:
        return subprocess.run(command, capture_output=True).returncode == 0
    except OSError:
        return False


def must(*command: str | Path, remedy: str) -> None:
    """Run a command, whose output is shown only if it fails."""
    with tempfile.TemporaryDirectory() as folder:
        log, is_done = Path(folder, "log"), threading.Event()
        with log.open("wb") as output:
            reporter = threading.Thread(target=report_progress, args=(log, is_done))
            reporter.start()
            try:
                result = subprocess.run(command, cwd=ROOT, stdout=output, stderr=output)
            finally:
                is_done.set()
                reporter.join()
        if result.returncode:
            print(log.read_text(errors="replace"), file=sys.stderr)
            sys.exit(f"set-up: `{' '.join(map(str, command))}` failed. {remedy}")


def report_progress(log: Path, is_done: threading.Event) -> None:
    start = time.monotonic()
    while not is_done.wait(REPORT_SECONDS):
        text = log.read_text(errors="replace")
        packages = re.findall(r"^Collecting ([\w.-]+)", text, re.MULTILINE)
        if "Installing collected packages" in text:
            doing = f"unpacking {len(packages)} packages"
        else:
            doing = f"fetching {packages[-1]}, package {len(packages)}" if packages else "working"
        say(f"{doing} ({time.monotonic() - start:.0f} s)")


def cuda_extra() -> str | None:
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True)
    version = re.match(r"\s*(\d+)\.", answer.stdout)
    if answer.returncode or not version:
        say("nvidia-smi reports no working driver, so this install is for the CPU")
        return None
    for oldest, extra in DRIVERS:
        if int(version[1]) >= oldest:
            return extra
    say(f"NVIDIA driver {version[1]} is older than {DRIVERS[-1][0]}; this install is for the CPU")
    return None


def find_python() -> str:
    for python in (sys.executable, *(f"python3.{minor}" for minor in range(14, 10, -1))):
        if works(python, "-c", "import sys; sys.exit(sys.version_info < (3, 11))"):
            return python
    sys.exit("set-up: qdp needs Python 3.11 or later. Install it and put it on the PATH.")


def read_record(path: Path) -> dict:
    try:
        return json.loads(path.read_text())
    except (OSError, ValueError):
        return {}


def install(groups: list[str]) -> None:
    venv = ROOT / ".venv"
    python, record_file = venv / "bin" / "python", venv / "qdp-installed.json"
    record, extra = read_record(record_file), cuda_extra()
    wanted = {
        "pyproject": hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest(),
        # An editable install points at the checkout, so a moved one needs another.
        "root": str(ROOT),
        "extra": extra,
        # Groups add up, so that scripts/run and scripts/test do not undo each other.
        "groups": sorted({*groups, *record.get("groups", [])}),
    }
    usable = works(python, "-c", "")
    if usable and record == wanted:
        return

    # The record is written last, so an interrupted install leaves none and is done again.
    record_file.unlink(missing_ok=True)
    # The two CuPy packages own the same files, so one cannot be installed over the other.
    if not usable or record.get("extra") not in (None, extra):
        say("making .venv")
        remedy = "On Debian or Ubuntu, install python3-venv."
        must(find_python(), "-m", "venv", "--clear", venv, remedy=remedy)
    if not works(python, "-m", "pip", "--version"):  # uv makes environments without it.
        must(python, "-m", "ensurepip", remedy="Delete .venv and run this again.")
    say(f"installing qdp for {extra or 'the CPU'}, with: {', '.join(wanted['groups'])}")
    say("the first time, this fetches torch and takes a few minutes")
    pip, remedy = (python, "-m", "pip", "install"), "Put right what pip says and run this again."
    must(*pip, "pip>=25.1", remedy=remedy)  # The first with --group.
    project = ("-e", f".[{extra}]" if extra else ".")
    must(*pip, *project, *(f"--group={group}" for group in wanted["groups"]), remedy=remedy)
    temporary = record_file.with_suffix(".tmp")
    temporary.write_text(json.dumps(wanted))
    temporary.replace(record_file)
    say("done")


if __name__ == "__main__":
    with open(__file__) as lock:
        # Two scripts started together must not run pip in one environment.
        fcntl.flock(lock, fcntl.LOCK_EX)
        install(sys.argv[1:])
