import contextvars
import itertools
import json
import subprocess
import sys
import threading

import pytest
import torch

import qdp
from qdp import profiling


@pytest.fixture
def advance(monkeypatch):
    """Moves the profiler's clock by some milliseconds; nothing else does."""
    now = [0.0]
    monkeypatch.setattr(profiling, "perf_counter", lambda: now[0])

    def advance(ms):
        now[0] += ms / 1e3

    return advance


def test_nested_stages_add_up(advance):
    with qdp.profile() as p:
        for _ in range(2):
            with qdp.stage("step"):
                advance(10)
                with qdp.stage("encode"):
                    advance(30)
        with qdp.stage("encode"):
            advance(5)
        advance(15)
    advance(1000)
    stages = json.loads(json.dumps(p.to_dict()))
    assert list(stages) == ["step", "step/encode", "encode"]
    expected = {"calls": 2, "total_ms": 80, "mean_ms": 40, "self_ms": 20, "share": 0.8}
    assert {key: stages["step"][key] for key in expected} == pytest.approx(expected)
    assert stages["step/encode"]["share"] == pytest.approx(0.6)
    lines = str(p).splitlines()
    assert lines[2].startswith("  encode")
    assert lines[-2].split() == ["(remainder)", "15.00", "15.0%"]


def test_entering_again_adds_to_the_totals(advance):
    p = qdp.profile()
    for _ in range(3):
        with p, qdp.stage("a"):
            advance(2)
        with qdp.stage("outside"):
            advance(50)
    assert list(p.to_dict()) == ["a"]
    assert p.total_ms == pytest.approx(6)


def test_an_error_closes_its_stages():
    with qdp.profile() as p:
        with pytest.raises(KeyError), qdp.stage("a"), qdp.stage("b"):
            raise KeyError
        with qdp.stage("c"):
            pass
    assert list(p.to_dict()) == ["a", "a/b", "c"]


def test_a_decorated_function_may_recurse():
    @qdp.stage("f")
    def f(depth):
        return depth and f(depth - 1)

    with qdp.profile() as p:
        f(2)
    assert {path: s["calls"] for path, s in p.to_dict().items()} == {"f": 1, "f/f": 1, "f/f/f": 1}


def test_an_inner_profile_keeps_its_stages_to_itself():
    with qdp.profile() as outer:
        with qdp.profile() as inner, qdp.stage("a"):
            pass
        with qdp.stage("b"), pytest.raises(RuntimeError, match="already running"), outer:
            pass
    assert (list(inner.to_dict()), list(outer.to_dict())) == (["a"], ["b"])


def test_other_threads_stay_out_of_the_tree():
    with qdp.profile() as p, qdp.stage("main"):
        work = qdp.stage("worker")(lambda: None)
        thread = threading.Thread(target=contextvars.copy_context().run, args=(work,))
        thread.start()
        thread.join()
    assert list(p.to_dict()) == ["main"]


def test_a_generator_may_outlive_the_profile():
    def items():
        with qdp.stage("generate"):
            yield from range(3)

    generator = items()
    with qdp.profile() as p:
        next(generator)
    assert list(generator) == [1, 2]
    assert p.to_dict()["generate"]["calls"] == 1


def test_peak_memory_belongs_to_the_stage_that_took_it():
    program = """
import time, qdp, torch
with qdp.profile() as p:
    with qdp.stage("small"):
        pass
    with qdp.stage("large"):
        block = torch.ones(1 << 26)
        time.sleep(0.3)
        del block
stages = p.to_dict()
print(stages["large"]["peak_mib"] - stages["small"]["peak_mib"])
"""
    assert 240 < float(subprocess.check_output([sys.executable, "-c", program])) < 320


def test_stages_show_in_the_torch_profiler():
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities) as trace, qdp.stage("my.stage"):
        torch.ones(3).sum()
    assert "my.stage" in {event.name for event in trace.events()}


@pytest.mark.parametrize("name", ["", "a/b", 3])
def test_bad_names(name):
    with pytest.raises(ValueError, match="name must be"):
        qdp.stage(name)


@pytest.mark.parametrize("has_nvml", [True, False])
def test_gpu_figures_with_a_stand_in_for_cuda(mocker, has_nvml):
    ticks = itertools.count()

    class Event:
        def __init__(self, enable_timing):
            self.done = False

        def record(self):
            self.tick = next(ticks)

        def query(self):
            return self.done

        def synchronize(self):
            self.done = True

        def elapsed_time(self, end):
            assert end.done
            return 7.0 * (end.tick - self.tick)

    mocker.patch.multiple(
        torch.cuda,
        Event=Event,
        is_initialized=lambda: True,
        is_current_stream_capturing=lambda: False,
        current_device=lambda: 0,
        memory_allocated=lambda device: 3 << 20,
        utilization=mocker.Mock(return_value=40, side_effect=None if has_nvml else ImportError),
    )
    with qdp.profile() as p, qdp.stage("a"), qdp.stage("b"):
        p._sample()
    stages = p.to_dict()
    assert (stages["a"]["gpu_ms"], stages["a/b"]["gpu_ms"]) == (21, 7)
    assert stages["a/b"]["gpu_peak_mib"] == 3
    assert stages["a"].get("gpu_utilization") == (0.4 if has_nvml else None)
    assert ("nvidia-ml-py" in str(p)) != has_nvml
