"""Making `.venv` and keeping it installed, for `run` and `test`.

The variant "oldest" is `.venv-oldest`, with the oldest Python and packages that pyproject.toml
allows. "newest" has the newest Python that PennyLane supports, and upgrades every package each
time. Both are for the CPU.

It uses pip, which comes with Python and follows a site's pip.conf, as uv would not.
Any Python 3.8 or later can run this; it looks for a newer one where it has to.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NoReturn

import folder_lock

ROOT = Path(__file__).resolve().parent.parent
# For each major version of CUDA, newest first: the oldest Linux driver, the lowest compute
# capability, and the releases of torch on PyPI that are built for it.
CUDAS = {"cuda13": (580, 7.5, "torch>=2.11"), "cuda12": (525, 5.0, "torch<2.11")}
OLDEST_PYTHON, NEWEST_PYTHON = 11, 14
REPORT_SECONDS = 20
RECORD = "qdp-installed.json"
IS_WINDOWS = sys.platform == "win32"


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
    if IS_WINDOWS:
        say("PyPI's torch for Windows has no CUDA, so this install is for the CPU; see docs/gpu.md")
        return None
    query = ["nvidia-smi", "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True)
    gpus = re.findall(r"^\s*(\d+)\.[\d.]+, *(\d+\.\d+)", answer.stdout, re.MULTILINE)
    if answer.returncode or not gpus:
        say("nvidia-smi reports no working driver from 525 on, so this install is for the CPU")
        return None
    driver, capability = int(gpus[0][0]), min(float(gpu[1]) for gpu in gpus)
    for extra, (oldest, lowest, _) in CUDAS.items():
        if driver >= oldest and capability >= lowest:
            return extra
    say(
        f"NVIDIA driver {driver} is older than {oldest}, or compute capability {capability} lower "
        f"than {lowest}; this install is for the CPU"
    )
    return None


def find_python(variant: str) -> tuple[str, ...]:
    low = NEWEST_PYTHON if variant == "newest" else OLDEST_PYTHON
    high = low if variant else 99
    test = f"import sys; sys.exit(not (3, {low}) <= sys.version_info[:2] <= (3, {high}))"
    versions = [f"3.{minor}" for minor in range(NEWEST_PYTHON, OLDEST_PYTHON - 1, -1)]
    others = (("py", f"-{v}") if IS_WINDOWS else (f"python{v}",) for v in versions)
    for python in ((sys.executable,), *others):
        if works(*python, "-c", test):
            return python
    wanted = (
        f"--{variant} needs Python 3.{low}" if variant else f"qdp needs Python 3.{low} or later"
    )
    sys.exit(f"set-up: {wanted}. Install it and put it on the PATH.")


def oldest_versions() -> list[str]:
    """Of the dependencies and of JAX."""
    lists = re.findall(
        r"^(?:dependencies|jax) = \[(.*?)\]$",
        (ROOT / "pyproject.toml").read_text(encoding="utf-8"),
        re.MULTILINE | re.DOTALL,
    )
    return ["==".join(pair) for pair in re.findall(r'"([\w-]+)>=([\d.]+)', "".join(lists))]


def torch_for(python: Path, extra: str | None) -> list[str]:
    """A torch that is built for this CUDA stays, wherever it came from."""
    if extra is None:
        return []
    test = f"import sys, torch; sys.exit(not torch.version.cuda.startswith('{extra[4:]}.'))"
    return [] if works(python, "-c", test) else [CUDAS[extra][2]]


def read_record(path: Path) -> dict:
    try:
        return json.loads(path.read_text())
    except (OSError, ValueError):
        return {}


def python_in(venv: Path) -> Path:
    return venv / ("Scripts/python.exe" if IS_WINDOWS else "bin/python")


def ready(groups: list[str], variant: str = "") -> Path:
    """The environment's Python, once it has these groups of dependencies."""
    venv = ROOT / (f".venv-{variant}" if variant else ".venv")
    extra = None if variant else cuda_extra()

    def is_installed() -> bool:
        is_recorded = read_record(venv / RECORD) == wanted_record(venv, groups, extra)
        return variant != "newest" and is_recorded and works(python_in(venv), "-c", "")

    if not is_installed():
        # Two scripts started together, perhaps on two machines, must not both run pip.
        lock = venv.with_name(f"{venv.name}-lock")
        with folder_lock.holding(lock, lambda: say(f"waiting for another set-up of {venv.name}")):
            if not is_installed():
                install(venv, wanted_record(venv, groups, extra), variant)
    return python_in(venv)


def wanted_record(venv: Path, groups: list[str], extra: str | None) -> dict:
    return {
        "pyproject": hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest(),
        # An editable install points at the checkout, so a moved one needs another.
        "root": str(ROOT),
        "extra": extra,
        # Groups add up, so that scripts/run and scripts/test do not undo each other.
        "groups": sorted({*groups, *read_record(venv / RECORD).get("groups", [])}),
    }


def install(venv: Path, wanted: dict, variant: str) -> None:
    python, record_file, extra = python_in(venv), venv / RECORD, wanted["extra"]
    earlier_extra = read_record(record_file).get("extra")
    # The record is written last, so an interrupted install leaves none and is done again.
    record_file.unlink(missing_ok=True)
    # The two CuPy packages own the same files, so one cannot be installed over the other.
    if not works(python, "-c", "") or earlier_extra not in (None, extra):
        say(f"making {venv.name}")
        remedy = "On Debian or Ubuntu, install python3-venv."
        must(*find_python(variant), "-m", "venv", "--clear", venv, remedy=remedy)
    if not works(python, "-m", "pip", "--version"):  # uv makes environments without it.
        must(python, "-m", "ensurepip", remedy=f"Delete {venv.name} and run this again.")
    say(f"installing qdp for {extra or 'the CPU'}, with: {', '.join(wanted['groups'])}")
    say("the first time, this fetches torch and takes a few minutes")
    pip, remedy = (python, "-m", "pip", "install"), "Put right what pip says and run this again."
    must(*pip, "pip>=25.1", remedy=remedy)  # The first with --group.
    choices = oldest_versions() if variant == "oldest" else torch_for(python, extra)
    if variant == "newest":
        choices = ["--upgrade", "--upgrade-strategy=eager"]
    project = ("-e", f".[{extra}]" if extra else ".", *choices)
    must(*pip, *project, *(f"--group={group}" for group in wanted["groups"]), remedy=remedy)
    temporary = record_file.with_suffix(".tmp")
    temporary.write_text(json.dumps(wanted))
    temporary.replace(record_file)
    say("done")


def finish_with(*command: str | Path) -> NoReturn:
    """End as `command` does. On Windows, exec would return to the prompt while it still ran."""
    if IS_WINDOWS:
        sys.exit(subprocess.call(command))
    os.execv(command[0], command)
