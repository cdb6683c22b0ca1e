"""benchmark_kernels.py and the multiply-add peak, at tiny sizes."""

import json

import pytest
import torch

import benchmark_kernels
from harness import fma
from harness.flags import BenchmarkError
from harness.programs import Kernels


def test_it_reports_each_pass_of_a_tiled_state(tmp_path):
    flags = ["--device", "cpu", "--rounds", "1", "--json", str(tmp_path / "out.json")]
    benchmark_kernels.main([*flags, "--shapes", "4,1,3", "13,2,1"])
    whole, tiled = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert whole["passes"] == 1 and "forward_bandwidth_shares" not in whole
    assert len(tiled["backward_bandwidth_shares"]) == tiled["passes"] > 1


def test_wrong_kernels_are_not_timed(monkeypatch):
    monkeypatch.setattr(Kernels, "forward", lambda self: self.states.zero_())
    with pytest.raises(BenchmarkError, match="differ from the reference"):
        benchmark_kernels.main(["--device", "cpu", "--shapes", "4,1,3"])


def test_only_the_multiply_adds_that_are_done_are_counted():
    # On one wire: RZ and RY. The last RZ commutes with the measurement. States have 8 amplitudes.
    assert Kernels(1, 1, 5, torch.device("cpu")).multiply_adds() == 5 * 8 * 2 * (4 + 10)


def test_the_share_is_of_the_measured_peak():
    figures = fma.measure_fma_share(4, 1, 8)
    assert figures["share"] == pytest.approx(figures["kernel_gfma"] / figures["peak_gfma"])
