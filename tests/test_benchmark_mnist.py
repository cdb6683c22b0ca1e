import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import benchmark_mnist
import qdp
from harness.flags import BenchmarkError

TINY = ["--rounds", "1", "--num-batches", "2", "--device", "cpu"]


def test_every_row_with_its_target(tmp_path, capsys):
    pytest.importorskip("pennylane")
    benchmark_mnist.main([*TINY, "--json", str(tmp_path / "result.json")])
    rows = json.loads((tmp_path / "result.json").read_text())["rows"]
    targets = {name: row["target"] for name, row in rows.items() if "target" in row}
    assert targets == {"PennyLane per sample": 500, "PennyLane batched": 80, "plain torch": 3}
    for name, ours in (("plain torch", "qdp"), ("floor (copy)", "qdp, out=")):
        expected = rows[name]["seconds"] / rows[ours]["seconds"]
        assert rows[name]["qdp_ratio"] == pytest.approx(expected)
    printed = capsys.readouterr().out
    assert "real MNIST" in printed
    assert "target 500x" in printed


def test_the_floor_moves_as_many_bytes_as_the_encoder():
    batch = torch.ones(6, 784, dtype=torch.float64)
    copy = benchmark_mnist.floor_for(batch, 10)(batch)
    assert 2 * copy.nbytes == batch.nbytes + qdp.encode(batch).nbytes


def test_a_wrong_encoder_is_not_timed(monkeypatch):
    encode = qdp.encode
    monkeypatch.setattr(qdp, "encode", lambda *a, **k: 1.001 * encode(*a, **k))
    with pytest.raises(BenchmarkError, match="qdp differs from plain torch"):
        benchmark_mnist.main([*TINY, "--skip-pennylane"])


def test_it_runs_without_the_optional_packages_and_says_what_data_it_used():
    program = f"""
import sys
sys.modules.update(dict.fromkeys(["pennylane", "mlxtend", "torchvision", "matplotlib", "sklearn"]))
import benchmark_mnist
assert not {{"llvmlite", "psutil"}} & set(sys.modules)
benchmark_mnist.main({TINY} + ["--skip-pennylane", "--precision", "float64", "--n-qubits", "5"])
"""
    folder = Path(benchmark_mnist.__file__).parent
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=folder, text=True)
    assert "NOT real images" in printed
    assert "floor (copy)" in printed
