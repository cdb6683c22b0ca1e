"""The benchmarks of whole scripts and of tracing, at sizes that take seconds."""

import difflib
import json
from functools import partial

import pytest
import torch

import benchmark_jobs
import benchmark_tracing
from harness import script
from harness.flags import BenchmarkError


@pytest.mark.parametrize("name", benchmark_jobs.JOBS)
def test_each_job_differs_by_an_import_and_one_line(name):
    sources = benchmark_jobs.sources_of(name)
    usual = sources.get("default.qubit") or sources["default.mixed"]
    changes = difflib.ndiff(usual.splitlines(), sources["qdp"].splitlines())
    added = [line for line in changes if line.startswith("+")]
    assert len(added) == 2 and added[0] == "+ import qdp" and "qdp." in added[1]
    assert len(set(sources.values())) == len(sources)


@pytest.mark.slow
@pytest.mark.parametrize("name", benchmark_jobs.JOBS)
def test_each_job_is_replayed_and_agrees_with_its_peer(name, monkeypatch, request):
    """A warning that a circuit is not replayed is an error in these tests."""
    jax = pytest.importorskip("jax")
    sources, found = list(benchmark_jobs.sources_of(name).values()), []
    monkeypatch.setattr("sys.argv", ["job", "1"])
    request.addfinalizer(partial(torch.set_default_dtype, torch.get_default_dtype()))
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    for source in sources[0], sources[-1]:
        small = source.replace("[1]), 6, 3", "[1]), 3, 1").replace("[1]), 8, 4", "[1]), 3, 1")
        exec(compile(small, name, "exec"), variables := {"__name__": name})
        found.append([float(item) for item in variables["result"]])
    assert found[0] and found[1] == pytest.approx(found[0], abs=1e-3)


def test_a_script_gets_its_steps_and_is_sampled():
    source = "import sys, qdp\nqdp.encode([3.0, 4.0])\nresult = [sys.argv[1]]"
    figures = script.run(source, 7, 120, True)
    assert figures["result"] == [7] and 0.5 < figures["shares"]["start-up"] <= 1


def test_a_script_that_is_slow_or_fails_is_stopped_with_the_reason():
    assert "not finished" in script.run("while True: pass", 1, 0.1)["stopped"]
    assert "ZeroDivisionError" in script.run("1 / 0", 1, 60)["stopped"]


def test_the_ratio_is_of_the_faster_peer_whose_result_must_agree(monkeypatch, tmp_path, capsys):
    def run(source, *_):
        seconds = 2.0 if "qdp" in source else 30.0 if "lightning" in source else 50.0
        return {"seconds": seconds, "result": [1 + error * seconds], "shares": {"running": 0.25}}

    monkeypatch.setattr(script, "run", run)
    error = 0
    benchmark_jobs.main(["--jobs", "lstm", "--json", str(tmp_path / "jobs.json")])
    assert json.loads((tmp_path / "jobs.json").read_text())["median"] == 15
    assert "within qdp: 25%" in capsys.readouterr().out
    error = 1e-3
    with pytest.raises(BenchmarkError, match=r"qdp and default\.qubit differ"):
        benchmark_jobs.main(["--jobs", "lstm"])


def test_the_benchmark_of_tracing_gives_recording_as_a_cost(tmp_path):
    benchmark_tracing.main(["--gates", "40", "--rounds", "1", "--json", str(tmp_path / "a.json")])
    rows = json.loads((tmp_path / "a.json").read_text())["jobs"]
    recorded, untraced = rows["recording 40 gates"]["seconds"].values()
    assert len(rows) == 4 and rows["recording 40 gates"]["ratio"] == pytest.approx(
        recorded / untraced
    )
