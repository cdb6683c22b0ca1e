import argparse
import math
import os

import numpy as np
import pytest
import torch

from harness import machine, mnist, results, timing
from harness.agreement import TOLERANCE, relative_gap
from harness.flags import BenchmarkError


def test_rivals_take_turns_and_a_slow_one_sits_out():
    calls = []

    def timer(name, seconds):
        return lambda count: calls.append((name, count)) or seconds

    timers = {"fast": timer("fast", 1 / 64), "slow": timer("slow", 4)}
    turns = timing.take_turns(timers, rounds=3, turn_seconds=0.5, budget_seconds=6)
    fast, slow = [("fast", 1), ("fast", 32)], [("slow", 1)]
    assert calls == fast + slow + fast + slow + fast
    assert turns == {"fast": [1 / 64] * 3, "slow": [4, 4]}


def test_throughput_comes_from_the_median_turn():
    assert timing.summary([1.0, 2.0, 90.0], samples=8)["throughput"] == 4


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "result.json"
    path.write_text("old")
    with pytest.raises(OSError, match="full"), results.replacing(path) as temporary:
        temporary.write_text("half")
        raise OSError("full")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(path.name, "old")]


def test_settings_hold_no_paths(tmp_path):
    assert results.settings(argparse.Namespace(seed=0, json=tmp_path, plot=None)) == {"seed": 0}


def test_verdicts():
    assert results.verdict(5.0, 5) == "target 5x: met"
    assert results.verdict(0.79, 0.8, "%") == "target 80%: MISSED"
    assert results.verdict(31, 30, " s", at_most=True) == "target at most 30 s: MISSED"
    assert results.verdict(3, None) == ""


def test_agreement():
    values = np.array([0.5, -0.25])
    assert relative_gap(values + 1e-6, values) < TOLERANCE < relative_gap(1.01 * values, values)
    assert relative_gap([0.5, math.nan], values) == relative_gap(values[:1], values) == math.inf


def test_batches_cycle_through_whole_epochs():
    order = mnist.batch_indices(rows=10, batch_size=4, batches=5, seed=1)
    first, second = order.view(2, 10).tolist()
    assert first != second
    assert sorted(first) == sorted(second) == list(range(10))


@pytest.mark.parametrize(
    ("qubits", "shape"), [(1, (1, 2)), (8, (16, 16)), (9, (22, 23)), (10, (28, 28)), (12, (28, 28))]
)
def test_images_fit_the_qubits(qubits, shape):
    images = mnist.fit(torch.full((3, 28, 28), 255, dtype=torch.uint8), qubits, torch.float64)
    torch.testing.assert_close(images, torch.ones(3, *shape, dtype=torch.float64))
    assert ("shrunk" in mnist.describe_fit(images, qubits)) == (qubits < 10)


def test_the_test_split_is_held_out():
    data = mnist.split(torch.arange(20), torch.arange(20) // 10, "rows")
    assert sorted([*data.train_x.tolist(), *data.test_x.tolist()]) == list(range(20))
    assert data.test_y.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(("before", "after"), [("", "1"), ("5, GPU-7", "GPU-7")])
def test_the_chosen_gpu_becomes_the_only_one(before, after, mocker, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", before)
    seen = []

    def start_cuda():
        seen.append(os.environ["CUDA_VISIBLE_DEVICES"])
        return 1

    mocker.patch.multiple(torch.cuda, is_available=start_cuda, device_count=lambda: 2)
    monkeypatch.setattr(torch._C, "_cuda_getDeviceCount", start_cuda, raising=False)
    mocker.patch.object(torch.cuda, "get_device_name", return_value="Card")
    backend_for = mocker.patch.object(machine, "backend_for")
    assert machine.choose_device("auto", 1) == (torch.device("cuda", 0), "GPU 1 (Card)")
    assert set(seen) == {after}
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", before)
    monkeypatch.setattr(torch._C, "_cuda_getDeviceCount", lambda: 2)
    with pytest.raises(BenchmarkError, match="too late"):
        machine.choose_device("auto", 1)
    with pytest.raises(BenchmarkError, match="--device-id is 2"):
        machine.choose_device("auto", 2)

    backend_for.side_effect = RuntimeError("install CuPy")
    assert machine.choose_device("auto", 0) == (torch.device("cpu"), "cpu (auto: install CuPy)")
    with pytest.raises(BenchmarkError, match="install CuPy"):
        machine.choose_device("cuda", 0)
