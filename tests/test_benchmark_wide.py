"""benchmark_wide.py and study_wide.py, at small sizes."""

import json

import pytest

import benchmark_wide
import study_wide
from harness.flags import BenchmarkError
from peers import transfer


def rows_of(tmp_path, *flags):
    benchmark_wide.main([*flags, "--rounds", "1", "--json", str(tmp_path / "wide.json")])
    return json.loads((tmp_path / "wide.json").read_text())["rows"]


def test_the_ladder_and_the_reservoir(tmp_path):
    rows = rows_of(tmp_path, "--sections", "ladder", "reservoir", "--wires", "5", "--series", "2")
    assert [row["target"] for row in rows.values()] == [1, 2, 12, None, None, 1000]
    assert list(rows["a reservoir of 30 steps"]["seconds"]) == ["qdp", "Aer", "plain torch"]


def test_a_peer_that_disagrees_is_not_timed(monkeypatch, tmp_path):
    right = transfer.ladder
    monkeypatch.setattr(transfer, "ladder", lambda inputs, weights: right(inputs, -weights / 2))
    with pytest.raises(BenchmarkError, match="qdp and plain torch differ"):
        rows_of(tmp_path, "--sections", "ladder", "--wires", "5")


def test_a_missing_peer_is_named(monkeypatch):
    monkeypatch.setattr(benchmark_wide, "find_spec", lambda name: name != "quimb")
    with pytest.raises(BenchmarkError, match="kernel needs quimb"):
        benchmark_wide.main([])


def test_the_tensor_network_libraries(tmp_path):
    for library in "quimb", "tensorcircuit":
        pytest.importorskip(library)
    sizes = "--pixels", "200", "--images", "20", "--ladder-wires", "5"
    rows = rows_of(tmp_path, "--sections", "kernel", "tensorcircuit-ladder", *sizes)
    assert [row["target"] for row in rows.values()] == [200, None, 10, 20]


def test_the_study():
    results = study_wide.main(["--steps", "100", "--noise", "0.01"])
    assert min(results[0.0]) > 0.9
    assert results[0.01][0] > 0.9 > results[0.01][2]
