"""scripts/gpu-check reports what really happened. Small programs stand in for its steps."""

import json
import os
import subprocess
import sys
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path

import pytest
from processes import output_of

if sys.platform != "linux":
    pytest.skip("gpu-check is for Linux", allow_module_level=True)

SCRIPT = Path(__file__).parents[1] / "scripts" / "gpu-check"
_spec = spec_from_loader("gpu_check", SourceFileLoader("gpu_check", str(SCRIPT)))
gpu_check = sys.modules["gpu_check"] = module_from_spec(_spec)
_spec.loader.exec_module(gpu_check)
Step = gpu_check.Step

WRITES_REPORT = ("-c", "import sys; open(sys.argv[1], 'w').write('[42]')", "{json}")
PASSES = "import pytest\n@pytest.mark.gpu\ndef test_it(): pass\n"
FAILS = PASSES.replace("pass\n", "assert False\n")
SKIPS = PASSES.replace("pass\n", "pytest.skip('needs a second GPU')\n")


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Runs `steps` as if there were a GPU, and gives the exit status and each step's result."""
    monkeypatch.setattr(gpu_check, "DESCRIBE_GPU", """print('{"gpus": ["mock"]}')""")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def run(*steps, options=()):
        monkeypatch.setattr(gpu_check, "STEPS", steps)
        status = gpu_check.main(["--output", str(tmp_path / "result.json"), *options])
        content = json.loads((tmp_path / "result.json").read_text())
        assert content["status"] == ["passed", "failed", "incomplete"][status]
        return status, *content["steps"].values()

    return run


@pytest.fixture
def suite(tmp_path):
    def arguments(*files):
        (tmp_path / "pytest.ini").write_text("[pytest]\nmarkers = gpu\n")
        for index, text in enumerate(files):
            (tmp_path / f"test_{index}.py").write_text(text)
        return gpu_check.gpu_tests(str(tmp_path))

    return arguments


def test_with_no_gpu_nothing_passes(tmp_path):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [sys.executable, SCRIPT], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    content = json.loads((tmp_path / "gpu-check.json").read_text())
    assert done.returncode == 2
    assert 'or use device="cpu"' in content["machine"]["problem"]
    assert content["machine"]["problem"] in done.stderr
    assert {step["status"] for step in content["steps"].values()} == {"not run"}
    assert {"tests", "memcheck", "racecheck", "encoding", "training"} <= set(content["steps"])


def test_a_benchmarks_report_is_kept(run):
    status, step = run(Step("a", 60, WRITES_REPORT, note="with a stand-in"))
    assert (status, step["status"], step["report"]) == (0, "passed", [42])
    assert step["reason"] == "with a stand-in"


@pytest.mark.parametrize("has_lightning", [True, False])
def test_training_needs_no_lightning_gpu_and_says_what_it_raced(has_lightning, monkeypatch):
    monkeypatch.setattr(gpu_check, "is_installed", lambda _: has_lightning)
    step = gpu_check.training()
    assert ("lightning.gpu" if has_lightning else "default.qubit") in step.arguments
    assert ("against default.qubit" in step.note) != has_lightning
    assert not any("lightning" in module for module in step.needs)


@pytest.mark.parametrize(("free_gib", "workers"), [(80, 4), (7, 2), (1, 1)])
def test_each_core_gets_a_worker_as_far_as_memory_goes(free_gib, workers, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(4))
    monkeypatch.setattr(os, "sysconf", lambda _: 1 << 20)
    assert gpu_check.count_workers({"free_gpu_bytes": free_gib << 30}) == workers


@pytest.mark.parametrize(
    ("code", "reason"), [("raise SystemExit(3)", "exit status 3"), ("pass", "it wrote no report")]
)
def test_a_failure_is_reported_and_later_steps_still_run(run, code, reason):
    status, first, second = run(Step("a", 60, ("-c", code)), Step("b", 60, WRITES_REPORT))
    assert (status, first["status"], first["reason"]) == (1, "failed", reason)
    assert second["status"] == "passed"


def test_a_step_that_runs_out_of_time_leaves_the_rest_theirs(run):
    sleeps = Step("a", 1, ("-c", "import time; time.sleep(600)"))
    status, first, second = run(sleeps, Step("b", 999, WRITES_REPORT), options=("--seconds", "300"))
    assert (status, first["status"], second["status"]) == (2, "unfinished", "passed")


@pytest.mark.parametrize("seconds", [100, 10_000])
def test_the_steps_share_all_the_seconds(run, monkeypatch, seconds):
    limits = []
    monkeypatch.setattr(gpu_check.time, "monotonic", lambda: sum(limits) / 2)
    monkeypatch.setattr(gpu_check, "describe_machine", lambda _: {})
    monkeypatch.setattr(gpu_check, "execute", lambda *a: (limits.append(a[2]), ""))
    absent = Step("c", 5, (), needs=("absent_library",))
    run(Step("a", 1, ()), Step("b", 3, ()), absent, options=("--seconds", str(seconds)))
    assert limits == [seconds / 4, seconds * 7 / 8]


@pytest.mark.parametrize("workers", [1, 2])
def test_results_are_in_the_file_while_a_step_still_runs(
    workers, run, suite, tmp_path, monkeypatch
):
    """The last test never ends. The run is interrupted once the two before it are on record."""
    hangs, write = PASSES.replace("pass\n", "__import__('time').sleep(600)\n"), gpu_check.write_json

    def write_and_interrupt(path, content):
        write(path, content)
        tests = content["steps"]["tests"]["tests"]
        if tests["failed"] and tests["passed"]:
            raise KeyboardInterrupt

    monkeypatch.setenv("PYTEST_PLUGINS", "xdist.plugin")
    monkeypatch.setattr(gpu_check, "count_workers", lambda _: workers)
    monkeypatch.setattr(gpu_check, "REPORT_SECONDS", 0.1)
    monkeypatch.setattr(gpu_check, "write_json", write_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        run(Step("tests", 1, suite(PASSES, FAILS, hangs)))
    step = json.loads((tmp_path / "result.json").read_text())["steps"]["tests"]
    assert (step["status"], step["tests"]["passed"]) == ("failed", 1)
    assert step["tests"]["failed"][0].endswith("test_1.py::test_it")


def test_a_few_tests_of_every_kernel_come_before_anything_long(monkeypatch):
    names = [step.name for step in gpu_check.STEPS]
    assert names[:4] == ["compile", "first-tests", "first-memcheck", "first-racecheck"]
    arguments = [a for a in gpu_check.STEPS[1].arguments if "junit" not in a]
    monkeypatch.chdir(gpu_check.ROOT)
    listed = output_of(*arguments, "--collect-only", "-qq")
    assert "test_every_kernel.py::" in listed and "test_xla.py::" in listed
    assert listed.count("::") < 40


def test_steps_that_cannot_run_are_not_passed(run, monkeypatch):
    monkeypatch.setattr(gpu_check, "find_sanitizer", lambda: None)
    status, *steps = run(
        Step("a", 60, WRITES_REPORT, needs=("absent_library.part",)),
        Step("b", 60, WRITES_REPORT, sanitizer="memcheck"),
        Step("c", 60, WRITES_REPORT),
        Step("d", 60, WRITES_REPORT),
        options=("--only", "a", "b", "c", "--seconds", "0"),
    )
    assert status == 2
    for step, reason in zip(steps, ["absent", "sanitizer", "no time", "not chosen"], strict=True):
        assert step["status"] == "not run"
        assert reason in step["reason"]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ((PASSES, FAILS), "failed"),
        ((PASSES, "import qdp.absent_module"), "failed"),
        ((PASSES, "not python at all"), "failed"),
        ((SKIPS,), "not run"),
        (("",), "not run"),
    ],
)
def test_pytests_outcomes(run, suite, files, expected):
    assert run(Step("tests", 60, suite(*files)))[1]["status"] == expected


def test_tests_that_did_not_run_are_listed(run, suite):
    _, step = run(Step("tests", 60, suite(PASSES, SKIPS, "import absent_library")))
    assert step["tests"] == {
        "passed": 1,
        "failed": [],
        "not_run": {"needs a second GPU": 1, "test_2 needs absent_library": 1},
    }


@pytest.mark.parametrize(
    ("summary", "status", "expected"),
    [
        ("ERROR SUMMARY: 0 errors", 0, "passed"),
        ("RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)", 0, "passed"),
        ("RACECHECK SUMMARY: 2 hazards displayed (0 errors, 2 warnings)", 0, "failed"),
        ("ERROR SUMMARY: 10 errors", 86, "failed"),
        ("", 0, "failed"),
    ],
)
def test_a_sanitizer_must_give_a_clean_summary(
    run, suite, tmp_path, monkeypatch, summary, status, expected
):
    mock = tmp_path / "compute-sanitizer"
    mock.write_text(f'#!/bin/sh\nshift 10\n"$@"\necho "========= {summary}"\nexit {status}\n')
    mock.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert run(Step("check", 60, suite(PASSES), sanitizer="memcheck"))[1]["status"] == expected


def test_a_checkout_that_is_not_installed_still_has_its_device(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_check.metadata, "distributions", lambda name: [])
    environment = gpu_check.child_environment(tmp_path)
    code = "from importlib.metadata import *; print(*entry_points(group='pennylane.plugins').names)"
    # -S leaves out site-packages, and with it the real install.
    command = [sys.executable, "-S", "-c", code]
    assert "qdp.qubit" in subprocess.check_output(command, env=environment, text=True).split()
