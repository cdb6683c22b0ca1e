"""`qdp encode` and `qdp doctor`."""

import io
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from data_files import sample, unit, use_small_blocks, write
from numpy.testing import assert_allclose, assert_array_equal
from processes import run_python

from qdp.cli import doctor, main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("t.csv").write_text("x,y,kind\n3,4,dog\n5,12,cat\n")


def names():
    return sorted(path.name for path in Path().iterdir())


def encode(line):
    return main(["encode", *line.split()])


@pytest.mark.parametrize("name", ["columns.parquet", "table.csv"])
def test_states_and_labels(tmp_path, monkeypatch, capsys, name):
    use_small_blocks(monkeypatch)
    rows, labels = sample(1001)
    write(tmp_path, name, rows, labels)
    flags = "--qubits 3 --features x2 0:2 --label -1 --precision float32"
    assert encode(f"{name} {name} -o out.npy {flags}") == 0
    states = np.load("out.npy", mmap_mode="r")
    assert states.dtype == np.complex64
    assert_allclose(states, np.tile(unit(rows[:, [2, 0, 1]], 8), (2, 1)), atol=1e-6)
    assert_array_equal(np.load("out.labels.npy"), np.tile(labels, 2))
    out, err = capsys.readouterr()
    assert re.fullmatch(r"Encoded 2,002 row\(s\) as 3-qubit complex64 .*out\.labels\.npy\n", out)
    assert not err


def test_text_labels_as_a_module():
    command = [sys.executable, "-m", "qdp", "encode", "t.csv", "-o", "out.npy", "--label", "Kind"]
    subprocess.run(command, check=True, capture_output=True)
    assert_allclose(np.load("out.npy"), [[0.6, 0.8], [5 / 13, 12 / 13]])
    assert np.load("out.classes.npy")[np.load("out.labels.npy")].tolist() == ["dog", "cat"]


def test_the_layout_flags(capsys):
    Path("t.tra").write_text("0\t1\n3\t\t4\n")
    line = "t.tra -o out.npy --force"
    for remedy in ("--format csv", "--header", "--separator whitespace"):
        assert encode(line) == 1
        assert remedy.split()[0] in capsys.readouterr().err
        line += f" {remedy}"
    assert encode(line) == 0
    assert_allclose(np.load("out.npy"), [[0.6, 0.8]])


def test_progress_bar_on_a_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    encode("t.csv -o out.npy --label kind")
    assert "row/s" in sys.stderr.getvalue()


@pytest.mark.parametrize("existing", ["out.npy", "out.labels.npy"])
def test_replaces_only_with_force(capsys, existing):
    Path(existing).write_text("earlier")
    assert encode("t.csv -o out.npy --label kind") == 1
    assert f"{existing} exists. Pass --force" in capsys.readouterr().err
    assert (names(), Path(existing).read_text()) == ([existing, "t.csv"], "earlier")
    assert encode("t.csv -o out.npy --label kind --force") == 0
    assert len(np.load(existing)) == 2
    assert encode("t.csv -o out.npy --features x,y --force") == 0
    assert "out.labels.npy is from an earlier run" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gone.csv -o out.npy", "'gone.csv' matches no file"),
        ("t.csv -o out.npy", "'kind' holds text.*with --features, .* with --label."),
        ("zero.npy -o out.npy", r"zero\.npy: row 1 is all zeros.*--on-zero ground"),
        ("zero.npy -o out.npy --qubits 1", "3 features need 2 qubits, but --qubits is 1"),
        ("zero.npy -o out.npy --method sideways", "sideways"),
        ("zero.npy -o out.npy --device abacus", "abacus"),
        ("zero.npy -o out.txt", r"ending in \.npy"),
        ("zero.npy -o no/out.npy", "there is no folder no"),
        ("zero.npy -o zero.npy --force", "is also an input"),
    ],
)
def test_an_error_is_one_line_and_leaves_nothing(capsys, line, message):
    np.save("zero.npy", [[1, 2, 2], [0, 0, 0]])
    assert encode(line) == 1
    assert re.fullmatch(f"qdp: error: .*{message}.*\n", capsys.readouterr().err)
    assert names() == ["t.csv", "zero.npy"]


def test_usage_error_is_two_lines(capsys):
    with pytest.raises(SystemExit, match="2"):
        encode("t.csv")
    assert len(capsys.readouterr().err.splitlines()) == 2


def test_an_output_larger_than_the_disk_is_refused_at_once(monkeypatch, capsys):
    np.save("t.npy", np.ones((4, 2), np.float32))
    usage = shutil.disk_usage(".")._replace(free=1 << 30)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert encode("t.npy -o out.npy --qubits 30") == 1
    assert "would need 32 GiB, but its disk has 1 GiB free" in capsys.readouterr().err


# Runs the command line, after a statement that arranges for it to fail part of the way through.
_INTERRUPTED = """
import os, resource, signal, sys, tqdm
from qdp.cli import main
{}
sys.exit(main(["encode", "t.csv", "-o", "out.npy", "--label", "kind", "--qubits", "14", "--force"]))
"""


def run_interrupted(arrangement):
    for name in ("out.npy", "out.labels.npy"):
        Path(name).write_text("earlier")
    script = _INTERRUPTED.format(arrangement)
    result = run_python("-c", script)
    assert Path("out.npy").read_text() == Path("out.labels.npy").read_text() == "earlier"
    return result


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")
class TestInterrupted:
    @pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGXCPU"])
    def test_kill(self, name):
        status = -signal.SIGKILL if name == "SIGKILL" else 128 + getattr(signal, name)
        result = run_interrupted(
            # A shell's background job starts with SIGQUIT ignored, and nohup's with SIGHUP.
            "signal.signal(signal.SIGQUIT, signal.SIG_DFL)\n"
            "signal.signal(signal.SIGHUP, signal.SIG_DFL)\n"
            f"tqdm.tqdm.update = lambda *_: os.kill(os.getpid(), signal.{name})"
        )
        assert result.returncode == status, result.stderr
        partials = [file for file in names() if file.endswith(".partial")]
        assert bool(partials) == (status == -signal.SIGKILL)

    def test_a_signal_that_is_ignored_or_harmless_does_not_stop_it(self):
        script = _INTERRUPTED.format(
            "signal.signal(signal.SIGHUP, signal.SIG_IGN)\n"
            "sent = signal.SIGHUP, signal.SIGWINCH\n"
            "tqdm.tqdm.update = lambda *_: [os.kill(os.getpid(), number) for number in sent]"
        )
        assert run_python("-c", script).returncode == 0
        assert np.load("out.npy").shape[1] == 1 << 14

    def test_full_disk(self):
        # Past this limit a write fails as it does on a full disk. Kernels are compiled before it.
        result = run_interrupted(
            "import qdp; qdp.encode([[3.0, 4.0]], 14)\n"
            "resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))"
        )
        assert result.returncode == 1
        assert re.fullmatch(r"qdp: error: .*Nothing was written to out\.npy\.\n", result.stderr)
        assert names() == ["out.labels.npy", "out.npy", "t.csv"]


class TestDoctor:
    def test_report(self, capsys):
        assert main(["doctor"]) == 0
        report = capsys.readouterr().out
        for backend in ("qdp CPU", "qdp.qubit", "lightning.qubit"):
            assert re.search(rf"{backend} +works\n", report)
        assert re.search(r"CPU vector width +\S+, \d+ bits", report)
        assert torch.__version__.partition("+")[0] in report
        if not torch.cuda.is_available():
            for backend in ("qdp CUDA", "lightning.gpu"):
                assert re.search(rf"{backend} +does not work: .+\n +Remedy: .*cuda13", report)

    def test_a_wrong_answer_does_not_count_as_working(self, monkeypatch, capsys):
        monkeypatch.setattr(doctor, "encode", lambda *_, **__: torch.tensor([3.0, 4.0]))
        assert main(["doctor"]) == 1
        assert re.search(r"qdp CPU +does not work: it encodes", capsys.readouterr().out)

    def test_without_pennylane(self, monkeypatch, capsys):
        monkeypatch.setitem(sys.modules, "pennylane", None)
        assert main(["doctor"]) == 1
        assert re.search(r"qdp\.qubit +does not work: .*pennylane", capsys.readouterr().out)
