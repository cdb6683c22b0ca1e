"""benchmark_kernels.py and the multiply-add peak, at tiny sizes."""

import ctypes
import json

import pytest
import torch

import benchmark_kernels
from harness import fma, timing
from harness.flags import BenchmarkError
from harness.programs import Kernels
from qdp.backends.native import host, threads


def test_it_reports_each_pass_of_a_tiled_state(tmp_path):
    flags = ["--device", "cpu", "--rounds", "1", "--json", str(tmp_path / "out.json")]
    benchmark_kernels.main([*flags, "--shapes", "4,1,3", "13,2,1"])
    whole, tiled = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert whole["passes"] == 1 and "forward_bandwidth_shares" not in whole
    assert len(tiled["backward_bandwidth_shares"]) == tiled["passes"] > 1


@pytest.mark.parametrize("result", ["values", "gradient"])
def test_wrong_kernels_are_not_timed(result, monkeypatch):
    def step(kernels, usual=Kernels.step.func):
        usual(kernels)()
        getattr(kernels, result).zero_()

    monkeypatch.setattr(Kernels, "step", step)
    with pytest.raises(BenchmarkError, match="differ from the reference"):
        benchmark_kernels.main(["--device", "cpu", "--shapes", "4,1,3"])


def test_only_the_multiply_adds_that_are_done_are_counted():
    # On one wire: RZ and RY. The last RZ commutes with the measurement. States have 8 amplitudes.
    assert Kernels(1, 1, 5, torch.device("cpu")).multiply_adds() == 5 * 8 * (4 + 4 + 10 + 2)


def test_the_share_follows_from_the_counts_and_the_times(monkeypatch):
    times = {"kernels": [1e-6, 2e-6, 9e-6], "peak": [0.01]}
    monkeypatch.setattr(timing, "take_turns", lambda *_, **__: times)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    # 800 multiply-adds, as above, in 2 µs; and 12 million for each lane in 10 ms.
    figures, lanes = fma.measure_fma_share(1, 1, 5), host.vector_unit()[1]
    assert figures["kernel_gfma"] == pytest.approx(0.4)
    assert figures["peak_gfma"] == pytest.approx(1.2 * lanes)
    assert figures["share"] == pytest.approx(0.4 / (1.2 * lanes))


def test_the_peak_kernel_does_every_multiply_add_that_is_counted():
    # Chain c starts at 0.5 + c, and each round adds 0.25, which float32 holds exactly.
    lanes = host.vector_unit()[1]
    job = (ctypes.c_float * (2 * lanes))(*[0.5] * lanes)
    threads.run(fma._peak_kernel(lanes), job, 1)
    assert list(job[lanes:]) == [6 + 78 + 12_000_000 * 0.25] * lanes


def test_the_gpus_peak_kernel_does_every_multiply_add_that_is_counted(cuda_host):
    cuda_host.multiprocessors = 1
    spin, count = fma._gpu_peak(torch.device("cpu"))
    # The chains start at 0 to 11, and each multiply-add adds 0.25.
    assert (spin().double() - 66).sum() == 0.25 * count
