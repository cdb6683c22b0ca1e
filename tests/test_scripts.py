"""The set-up behind scripts/run and scripts/test, with every program that it calls mocked."""

import contextlib
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


class Machine:
    """Stands in for subprocess.run."""

    def __init__(self, root):
        self.root, self.driver, self.failing, self.commands = root, None, None, []

    def __call__(self, command, **options):
        line = " ".join(map(str, command))
        self.commands.append(line)
        if line.startswith(str(self.root)) and not Path(command[0]).exists():
            raise FileNotFoundError(command[0])
        if "-m venv" in line:
            shutil.rmtree(command[-1], ignore_errors=True)
            python = self.script.python_in(Path(command[-1]))
            python.parent.mkdir(parents=True)
            python.touch()
        failed = bool(self.failing and self.failing in line)
        return subprocess.CompletedProcess(command, int(failed), stdout=self.driver)

    def install(self, *groups, variant=""):
        """What pip was asked to install the project with, or None."""
        self.commands.clear()
        self.script.ready(list(groups), variant)
        return next((c.split("pip install ")[1] for c in self.commands if " -e " in c), None)

    def ran(self, words):
        return any(words in command for command in self.commands)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    spec = importlib.util.spec_from_file_location("environment", ROOT / "scripts/environment.py")
    machine = Machine(tmp_path)
    machine.script = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(machine.script)
    machine.script.ROOT, machine.script.IS_WINDOWS = tmp_path, False
    (tmp_path / "pyproject.toml").write_text("one")
    monkeypatch.setattr(subprocess, "run", machine)
    monkeypatch.setattr(shutil, "which", lambda name: machine.driver and name)
    return machine


def test_it_installs_only_when_something_has_changed(machine):
    assert machine.install("benchmark") == "-e . --group=benchmark"
    assert machine.ran("-m venv")
    assert machine.ran("pip>=25.1")
    assert machine.install("benchmark") is None

    assert machine.install("test") == "-e . --group=benchmark --group=test"
    assert not machine.ran("-m venv")
    assert machine.install("benchmark") is None

    (machine.root / "pyproject.toml").write_text("two")
    assert machine.install("test") is not None


def test_a_failed_install_is_done_again(machine):
    machine.install("benchmark")
    machine.failing = "--group=test"
    with pytest.raises(SystemExit, match="run this again"):
        machine.install("test")
    machine.failing = None
    assert machine.install("benchmark") is not None


@pytest.mark.parametrize("fails", [False, True])
def test_pips_output_shows_only_on_failure_and_progress_meanwhile(
    machine, monkeypatch, capfd, fails
):
    reported, say = threading.Event(), machine.script.say

    def pip(command, stdout, stderr, **_):
        stdout.write(b"Collecting numpy\nCollecting torch>=2 (from qdp)\nnoise\n")
        stdout.flush()
        assert reported.wait(60)
        return subprocess.CompletedProcess(command, int(fails))

    monkeypatch.setattr(subprocess, "run", pip)
    machine.script.REPORT_SECONDS = 0.01
    machine.script.say = lambda message: (say(message), "torch" in message and reported.set())
    with pytest.raises(SystemExit, match="Try again") if fails else contextlib.nullcontext():
        machine.script.must("pip", remedy="Try again.")
    out, err = capfd.readouterr()
    assert not out and "fetching torch, package 2" in err and ("noise" in err) == fails


def test_an_environment_without_python_is_made_anew(machine):
    machine.install("test")
    (machine.root / ".venv" / "bin" / "python").unlink()
    assert machine.install("test") is not None
    assert machine.ran("-m venv")


def test_an_environment_without_pip_gets_it(machine):
    machine.failing = "pip --version"
    machine.install("test")
    assert machine.ran("ensurepip")


@pytest.mark.parametrize(
    ("driver", "project", "says"),
    [
        ("580.65.06, 7.5\n580.65.06, 12.0\n", ".[cuda13]", "for cuda13"),
        ("580.65.06, 9.0\n580.65.06, 7.0\n", ".[cuda12]", "for cuda12"),
        ("575.57.08, 9.0\n", ".[cuda12]", "for cuda12"),
        ("515.43.04, 8.0\n", ".", "older than 525"),
        ("NVIDIA-SMI has failed\n", ".", "no working driver"),
    ],
)
def test_the_driver_decides_the_extra(machine, capsys, driver, project, says):
    machine.driver = driver
    assert machine.install("test") == f"-e {project} --group=test"
    assert says in capsys.readouterr().err


def test_one_cupy_is_not_installed_over_the_other(machine):
    machine.driver = "550.1, 8.0\n"
    machine.install("test")
    machine.driver = "590.1, 8.0\n"
    assert machine.install("test") == "-e .[cuda13] --group=test"
    assert machine.ran("venv --clear")


@pytest.mark.parametrize(("driver", "torch"), [("550.1", "torch<2.11"), ("590.1", "torch>=2.11")])
def test_torch_is_chosen_only_if_the_one_there_does_not_fit(machine, driver, torch):
    machine.driver, machine.failing = f"{driver}, 8.0\n", "torch.version.cuda"
    assert torch in machine.install("test").split()
    machine.failing = None
    assert "torch" not in machine.install("benchmark")


def test_the_oldest_versions_are_the_projects_lower_bounds(machine):
    machine.script.ROOT = ROOT
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    bounds = [*project["dependencies"], *project["optional-dependencies"]["jax"]]
    assert machine.script.oldest_versions() == [b.split(",")[0].replace(">=", "==") for b in bounds]
    assert project["requires-python"] == f">=3.{machine.script.OLDEST_PYTHON}"


def test_the_newest_python_is_pennylanes(machine):
    classifiers = " ".join(metadata.metadata("pennylane").get_all("Classifier"))
    assert max(map(int, re.findall(r":: 3\.(\d+)", classifiers))) == machine.script.NEWEST_PYTHON


def test_without_a_recent_python(machine):
    machine.failing = "sys.version_info"
    with pytest.raises(SystemExit, match=r"Python 3\.11 or later"):
        machine.install("test")


def test_the_newest_environment_is_upgraded_every_time(machine):
    for _ in range(2):
        assert "--upgrade --upgrade-strategy=eager" in machine.install("test", variant="newest")


def test_windows_has_its_own_layout_and_launcher_and_no_cuda_on_pypi(machine, capsys):
    machine.script.IS_WINDOWS, machine.driver = True, "590.1, 8.0\n"
    machine.failing = f"{sys.executable} -c"
    assert machine.install("test") == "-e . --group=test"
    assert machine.ran("py -3.14 -m venv") and machine.ran("python.exe -m pip install -e")
    assert "for the CPU; see docs/gpu.md" in capsys.readouterr().err


def test_a_second_set_up_waits_for_the_first_and_then_has_nothing_to_do(machine, monkeypatch):
    lock, install = machine.script.folder_lock, machine.script.install
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.01)
    is_installing, is_waiting, installs = threading.Event(), threading.Event(), []
    machine.script.say = lambda message: "waiting" in message and is_waiting.set()

    def slowly(*args):
        installs.append(is_installing.set() or is_waiting.wait(60))
        install(*args)

    machine.script.install = slowly
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(machine.script.ready, ["test"])
        assert is_installing.wait(60)
        assert machine.script.ready(["test"]) == first.result()
    assert installs == [True] and not (machine.root / ".venv-lock").exists()


def test_the_lock_is_touched_while_held_and_taken_over_once_it_is_not(machine, monkeypatch):
    lock, folder = machine.script.folder_lock, machine.root / "lock"
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.01)
    monkeypatch.setattr(lock, "STALE_SECONDS", 0.05)
    waits, is_touched = [], threading.Event()
    monkeypatch.setattr(os, "utime", lambda path: path == folder and is_touched.set())
    folder.mkdir()
    with lock.holding(folder, lambda: waits.append(True)):
        assert is_touched.wait(60)
    assert waits == [True] and not folder.exists()


SET_UP = """
def ready(groups, variant=""):
    print(*groups, variant, sep="|", flush=True)
    return Path(sys.executable)
"""
PROGRAM = """
import os, sys
name = os.path.basename(sys.argv[0])
print(name, *sys.argv[1:], sep="|")
sys.exit(3 * os.path.exists(f"fail-{name}"))
"""


@pytest.fixture
def checkout(tmp_path):
    """Runs a script, over a set-up and programs that only print their arguments."""
    root = tmp_path / "a checkout"
    shutil.copytree(ROOT / "scripts", root / "scripts")
    with (root / "scripts" / "environment.py").open("a") as source:
        source.write(SET_UP)
    (root / "benchmark").mkdir()
    for name in ("ruff", "mypy", "mkdocs", "pytest", "benchmark/benchmark_training"):
        (root / f"{name}.py").write_text(PROGRAM)

    def run(script, *arguments):
        command = [*[sys.executable] * (sys.platform == "win32"), root / "scripts" / script]
        child = subprocess.run([*command, *arguments], cwd=tmp_path, capture_output=True, text=True)
        return child.returncode, child.stdout.splitlines()

    run.root = root
    return run


def test_run_passes_its_flags_on_and_its_status_back(checkout, tmp_path):
    lines = ["benchmark|", "benchmark_training.py|--json|a b.json"]
    assert checkout("run", "--json", "a b.json") == (0, lines)
    (tmp_path / "fail-benchmark_training.py").touch()
    assert checkout("run")[0] == 3


def test_test_runs_every_check_and_stops_at_a_failure(checkout):
    lines = ["test|", "ruff.py|check", "ruff.py|format|--check", "mypy.py"]
    rest = ["mkdocs.py|build|--strict", "pytest.py|-n|2|-k|a or b"]
    assert checkout("test", "-k", "a or b") == (0, lines + rest)
    quick = "pytest.py|-n|2|-m|not slow and not gpu|-x"
    assert checkout("test", "--quick", "-x") == (0, [*lines, quick])
    (checkout.root / "fail-mypy.py").touch()
    assert checkout("test") == (3, lines)


@pytest.mark.parametrize("variant", ["oldest", "newest"])
def test_other_versions_are_tested_in_an_environment_of_their_own(checkout, variant):
    assert checkout("test", f"--{variant}", "-x") == (0, [f"test|{variant}", "pytest.py|-n|2|-x"])
