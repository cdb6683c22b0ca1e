import json
import multiprocessing
import sys
from pathlib import Path

import numpy as np
import processes
import pytest

pytest.importorskip("pennylane")

import benchmark_peers
from harness import machine
from harness.agreement import MOST_STANDARD_ERRORS, TOLERANCE, relative_gap, standard_errors
from harness.flags import BenchmarkError
from peers import footprint, plan, race
from peers.contenders import (
    CONTENDERS,
    DEFAULT,
    LIGHTNING,
    LIGHTNING_NUMPY,
    LIGHTNING_QNODE,
    MIXED,
    QDP,
    QDP_GPU,
    QDP_JIT,
    QDP_NUMPY,
    QSIM,
    TENSORCIRCUIT,
)
from peers.problem import (
    ANGLE_GATES,
    ANGLES,
    EVERY_WIRE,
    GATES,
    GRADIENT,
    NOISY,
    REUPLOADING,
    VALUE,
    Problem,
)
from peers.worker import Stopped, Worker, _Server

QUICK = ["--rounds", "1", "--device", "cpu", "--timeout", "600"]
LIMITS = race.Limits(rounds=2, budget_seconds=10, timeout_seconds=10, memory_gib=1)


@pytest.fixture
def forked_workers(monkeypatch):
    """Workers start with torch and PennyLane imported. Tests without this spawn them."""
    if processes.CAN_FORK:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(processes.LIBRARIES)
        monkeypatch.setattr(multiprocessing, "get_context", lambda _: context)


def answer(name, problem):
    return _Server(CONTENDERS[name]).answer(problem)


ONE_SAMPLE = (QDP_NUMPY, LIGHTNING_NUMPY, QDP_JIT, LIGHTNING_QNODE)


@pytest.mark.parametrize("task", [VALUE, GRADIENT])
def test_the_contenders_for_one_sample_agree_however_the_circuit_is_written(task):
    expected = answer(LIGHTNING_QNODE, Problem(3, 2, 1, ANGLES, task))
    for name in ONE_SAMPLE:
        found = answer(name, Problem(3, 2, 1, ANGLE_GATES, task))
        assert max(map(relative_gap, found, expected)) < TOLERANCE / 10


def test_the_sections_beyond_plain_torch_run(forked_workers, capsys):
    pytest.importorskip("jax")
    sections = ["--sections", "jax", "second-order", "--shapes", "2,1,3"]
    benchmark_peers.main([*QUICK, *sections, "--peers", "default-jax", "default-torch"])
    output = capsys.readouterr().out
    assert "first call in a new process" in output and "angles, second order" in output
    assert "not timed" not in output


@pytest.mark.parametrize(
    "name", [n for n in CONTENDERS if "gpu" not in n.lower() and n not in (*ONE_SAMPLE, *QSIM)]
)
def test_each_contender_computes_the_same_step(name):
    for module in CONTENDERS[name].imports:
        if not module.startswith("qdp"):
            pytest.importorskip(module, exc_type=ModuleNotFoundError)
    # The oracle spells out the gates, so this checks Problem.ring against the template too.
    problem, expected = Problem(3, 3, 5), answer(DEFAULT, Problem(3, 3, 5, GATES))
    if "mixed" in name or "DMCircuit" in name:
        problem = Problem(3, 2, 5, NOISY)
        expected = answer(MIXED, problem)
    assert max(map(relative_gap, answer(name, problem), expected)) < TOLERANCE / 10


def test_noise_and_shots_are_timed(forked_workers, capsys):
    sections = ["--sections", "noise", "shots", "--shapes", "2,1,2"]
    benchmark_peers.main([*QUICK, *sections, "--peers", "default-torch", "lightning"])
    output = capsys.readouterr().out
    assert all(name in output for name in ("with no noise", "1,000 shots", "default.qubit (torch)"))


def test_draws_are_compared_in_standard_errors():
    draws = [(float(n % 2), np.array([2.0 * (n % 2)])) for n in range(100)]
    assert standard_errors(draws, (0.5, np.array([8.0]))) == pytest.approx(7, rel=0.01)
    assert standard_errors(draws, (np.nan, np.array([1.0]))) > MOST_STANDARD_ERRORS


def test_qsim_computes_the_same_values():
    pytest.importorskip("qsimcirq")
    problem = Problem(5, 3, 2, EVERY_WIRE, VALUE)
    for name in (QDP, *QSIM):
        assert relative_gap(answer(name, problem)[1], answer(DEFAULT, problem)[1]) < TOLERANCE / 10


def test_matrices_and_scaling_are_timed(forked_workers, capsys):
    sections = ["--sections", "matrices", "scaling", "sizes", "--shapes", "3,1,2"]
    benchmark_peers.main([*QUICK, *sections, "--peers", "default-torch"])
    output = capsys.readouterr().out
    assert all(name in output for name in ("unitary matrices", "other matrices", "QCNN", " ps in "))
    assert "not timed" not in output


def test_memory_in_states_leaves_out_the_input(monkeypatch):
    figures = {"peak_mib": 2048, "said_compiling": False}
    monkeypatch.setattr(footprint, "_in_new_process", lambda _: figures)
    assert footprint.memory_in_states(Problem(26, 2, 1))["peak_states"] == 3.5


def test_part_of_a_batch_is_its_first_rows():
    problem = Problem(3, 2, 9, REUPLOADING)
    (x, w, y), (part_x, part_w, part_y) = problem.arrays(), problem.first(4).arrays()
    for whole, part in ((x[:4], part_x), (w, part_w), (y[:4], part_y)):
        np.testing.assert_array_equal(whole, part)


def test_sections_merge_into_one_file_that_can_be_drawn(forked_workers, tmp_path, capsys):
    file, plot = tmp_path / "peers.json", tmp_path / "peers.png"
    common = [*QUICK, "--json", str(file), "--peers", "lightning"]
    benchmark_peers.main([*common, "--sections", "qubits", "--shapes", "2,1,65", "3,1,2"])
    benchmark_peers.main([*common, "--sections", "memory", "--shapes", "3,2,4"])
    assert "(timed on 64 samples)" in capsys.readouterr().out
    sections = json.loads(file.read_text())["sections"]
    assert {name: len(rows) for name, rows in sections.items()} == {"qubits": 2, "memory": 1}
    row = sections["qubits"]["2 qubits, 1 layers, batch 65"]
    ours, theirs = row["cells"].values()
    assert (ours["samples"], theirs["samples"]) == (65, 64)
    assert row["ratios"][0]["ratio"] == pytest.approx(ours["throughput"] / theirs["throughput"])

    benchmark_peers.main(["--plot-from", str(file), "--plot", str(plot)])
    assert plot.read_bytes().startswith(b"\x89PNG")


@pytest.fixture
def scripted(monkeypatch):
    """A track whose workers are scripted: the peer fails at large sizes, or is wrong."""

    class Scripted:
        error, prepared = 0.0, []

        def __init__(self, contender, *limits):
            self.is_ours = contender is CONTENDERS[QDP]

        def call(self, method, argument):
            if method == "time":
                return 0.25 if self.is_ours else 1.0
            if self.is_ours:
                return 0.75, (0.5, np.ones(3))
            self.prepared.append(argument.qubits)
            if argument.qubits > 4:
                raise Stopped("took over 1 GiB", outgrown=True)
            return 4.0, (0.5, np.ones(3) + self.error)

        start = wait_until_loaded = release = stop = lambda self: None

    monkeypatch.setattr(race, "Worker", Scripted)
    return Scripted, race.Track(LIMITS, {TENSORCIRCUIT: "not installed"})


def test_ratios_targets_and_compile_times(scripted, capsys):
    heat = race.Heat(Problem(2, 1, 8), (QDP, TENSORCIRCUIT, DEFAULT), {(QDP, DEFAULT): 5})
    row = scripted[1].run(heat)
    assert row["ratios"] == [{"of": QDP, "over": DEFAULT, "ratio": 4, "target": 5}]
    assert [cell.get("compile_seconds") for cell in row["cells"].values()] == [0.5, None, 3]
    race.print_row("title", row)
    printed = capsys.readouterr().out
    assert "4.00x  target 5x: MISSED" in printed
    assert "not timed: not installed" in printed


def test_a_peer_that_disagrees_is_not_timed(scripted):
    workers, track = scripted
    workers.error = 0.01
    with pytest.raises(BenchmarkError, match="disagree"):
        track.run(race.Heat(Problem(2, 1, 8), (QDP, DEFAULT)))


def test_a_stopped_peer_skips_larger_problems_only(scripted):
    workers, track = scripted
    rows = [track.run(race.Heat(Problem(n, 1, 8), (QDP, DEFAULT))) for n in (5, 6, 3)]
    assert workers.prepared == [5, 3]
    assert rows[1]["cells"][DEFAULT] == {"not_timed": f"took over 1 GiB at {Problem(5, 1, 8)}"}
    assert [len(row["ratios"]) for row in rows] == [0, 0, 1]


def test_a_worker_is_stopped_at_its_limits(request):
    worker = Worker(CONTENDERS[LIGHTNING], timeout=600, memory_gib=100)
    request.addfinalizer(worker.stop)
    worker.call("prepare", Problem(2, 1, 1))
    process, worker._timeout = worker._process, 0.2
    with pytest.raises(Stopped, match=r"took over 0\.2 s"):
        worker.call("time", 10**9)
    assert not process.is_alive()

    worker._memory_gib = 0.001
    with pytest.raises(Stopped, match=r"took over 0\.001 GiB"):
        worker.call("prepare", Problem(2, 1, 1))


def test_start_up_is_measured_with_an_empty_cache_and_then_the_same_one(monkeypatch, capsys):
    def process(problem, QDP_CACHE_DIR):
        kernel = Path(QDP_CACHE_DIR, "kernel")
        cold = not kernel.exists()
        kernel.touch()
        return {"seconds": 31 if cold else 1, "said_compiling": cold}

    monkeypatch.setattr(footprint, "_in_new_process", process)
    benchmark_peers.main([*QUICK, "--sections", "startup"])
    cold, warm = capsys.readouterr().out.splitlines()[-2:]
    assert cold.endswith("saying that it compiles  target at most 30 s: MISSED")
    assert warm.endswith("no word of compiling  target at most 2 s: met")


def test_the_fma_share_is_printed_beside_its_target(mocker, capsys):
    fma = mocker.Mock()
    fma.measure_fma_share.return_value = {"peak_gfma": 100, "kernel_gfma": 40, "share": 0.4}
    mocker.patch.dict(sys.modules, {"harness.fma": fma})
    benchmark_peers.main([*QUICK, "--sections", "fma"])
    fma.measure_fma_share.assert_called_once_with(10, 6, 256)
    assert "40%  target 55%: MISSED" in capsys.readouterr().out


def test_the_gpu_overtakes_only_where_it_stays_ahead():
    def rows(*gpu):
        cells = [{QDP: {"throughput": 10}, QDP_GPU: {"throughput": g}} for g in gpu]
        return [{"batch": 2**i, "cells": c} for i, c in enumerate(cells)]

    assert plan.crossover(rows(11, 9, 12, 40), "batch") == 4
    assert plan.crossover(rows(11, 9), "batch") is None


@pytest.mark.parametrize("other", ["machine", "kind", "text"])
def test_another_result_file_is_not_overwritten(tmp_path, other):
    file = tmp_path / "peers.json"
    host = machine.describe() | {"cpu": "another"}
    text = {
        "machine": json.dumps({"format": 1, "machine": host, "sections": {}}),
        "kind": json.dumps({"format": 1, "paths": {}}),
        "text": "notes",
    }[other]
    file.write_text(text)
    with pytest.raises(BenchmarkError, match="--json"):
        benchmark_peers.main([*QUICK, "--json", str(file)])
    assert file.read_text() == text


def test_bad_flags(tmp_path, capsys):
    with pytest.raises(SystemExit):
        benchmark_peers.main(["--shapes", "10,2"])
    assert "QUBITS,LAYERS,BATCH" in capsys.readouterr().err
    with pytest.raises(BenchmarkError, match="needs a GPU"):
        benchmark_peers.main([*QUICK, "--sections", "gpu"])
    with pytest.raises(BenchmarkError, match="no sweep"):
        benchmark_peers.main([*QUICK, "--sections", "fma", "--plot", str(tmp_path / "a.png")])


def test_a_missing_peer_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorcircuit", None)
    assert "--group peers" in benchmark_peers.unavailable_peers(with_gpu=False)[TENSORCIRCUIT]


@pytest.mark.gpu
def test_the_gpu_sections(capsys):
    flags = ["--sections", "gpu", "batch", "--shapes", "3,2,4", "--peers", "default-gpu"]
    benchmark_peers.main([*flags, "--rounds", "1", "--timeout", "600"])
    assert "The GPU overtakes the CPU" in capsys.readouterr().out


def test_the_benchmark_of_shots(capsys):
    import benchmark_shots

    benchmark_shots.main(["--qubits", "3", "--noisy-qubits", "3", "--terms", "9", "--rounds", "1"])
    printed = capsys.readouterr().out
    assert "target at most 3x" in printed and "default.qubit" in printed
