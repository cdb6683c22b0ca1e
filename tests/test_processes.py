"""A process from `run_python` behaves as a new one would."""

import signal
import sys

import processes
import pytest
from processes import output_of, run_python


@pytest.fixture(autouse=True, params=sorted({False, processes.CAN_FORK}), ids="forks={}".format)
def both_ways(request, monkeypatch):
    monkeypatch.setattr(processes, "CAN_FORK", request.param)


def test_it_has_the_folder_variables_and_arguments_of_the_moment(tmp_path, monkeypatch):
    output_of("-c", "import os; os.environ['EARLIER'] = '1'")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("INHERITED", "a")
    (tmp_path / "program.py").write_text(
        "import os, sys\n"
        "print(__name__, *sys.argv[1:], *map(os.getenv, ['INHERITED', 'GIVEN', 'EARLIER']))"
    )
    assert output_of("-m", "program", 7, GIVEN="b") == "__main__ 7 a b None"


def test_qdp_and_llvmlite_are_not_loaded_yet():
    assert output_of("-c", "import sys; print({'qdp', 'llvmlite'} & set(sys.modules))") == "set()"


def test_every_kind_of_failure_shows():
    assert run_python("-c", "raise SystemExit(3)").returncode == 3
    failed = run_python("-c", "print('before'); 1 / 0")
    assert (failed.returncode, failed.stdout) == (1, "before\n")
    assert "ZeroDivisionError" in failed.stderr
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        output_of("-c", "1 / 0")
    killed = run_python("-c", f"import os; os.kill(os.getpid(), {signal.SIGTERM:d})")
    assert killed.returncode == (1 if sys.platform == "win32" else -1) * signal.SIGTERM


@pytest.mark.skipif(not processes.CAN_FORK, reason="it aborts a process")
def test_xla_reads_its_flags_in_the_new_process():
    """The `default_xla` fixture relies on it."""
    pytest.importorskip("jax")
    code = "import resource as r, jax; r.setrlimit(r.RLIMIT_CORE, (0, 0)); jax.numpy.ones(2) + 1"
    assert "Unknown flag" in run_python("-c", code, XLA_FLAGS="--no_such_flag").stderr
