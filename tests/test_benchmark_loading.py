"""The loading benchmark runs, and will not time a loader that gives wrong states."""

import json

import pytest
import torch

import benchmark_loading
from harness.flags import BenchmarkError


def test_report(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(benchmark_loading, "CASES", benchmark_loading.CASES[-1:])
    flags = ["--small-mb=1", "--large-mb=3", "--rounds=1", f"--json={tmp_path / 'out.json'}"]
    benchmark_loading.main(flags)
    report = json.loads((tmp_path / "out.json").read_text())
    assert capsys.readouterr().out.count("target 80%") == len(report["speed"]) == 3
    assert list(report["growth"]) == ["groups.parquet, shuffled"]


def test_wrong_states_are_not_timed(tmp_path):
    count = benchmark_loading.write_files(tmp_path / "files", 1)
    with pytest.raises(BenchmarkError, match="is not timed"):
        benchmark_loading.check(tmp_path / "files" / "rows.npy", torch.ones(count, 784), 64)
