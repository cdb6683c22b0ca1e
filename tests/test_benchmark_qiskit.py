"""benchmark_qiskit.py and study_qiskit.py, at tiny sizes."""

import json

import pytest

pytest.importorskip("qiskit_machine_learning")
import benchmark_qiskit
import study_qiskit
from harness.flags import BenchmarkError
from qdp.qiskit import FidelityQuantumKernel

TINY = {"qubits": 2, "layers": 1, "batch": 2, "rows": 3, "terms": 2}


@pytest.fixture
def tiny_jobs(monkeypatch):
    for name, job in benchmark_qiskit.JOBS.items():
        sizes = {
            key: min(size, TINY.get(key, 18 if name == "cobyla" else 1))
            for key, size in job.sizes.items()
        }
        monkeypatch.setitem(benchmark_qiskit.JOBS, name, job._replace(sizes=sizes))


def test_every_job_agrees_with_qiskit_and_is_set_against_the_fastest_peer(tiny_jobs, tmp_path):
    benchmark_qiskit.main(["--rounds", "1", "--json", str(tmp_path / "out.json")])
    jobs = json.loads((tmp_path / "out.json").read_text())["jobs"]
    assert list(jobs) == list(benchmark_qiskit.JOBS)
    own, *theirs = jobs["step-4"]["seconds"].values()
    assert len(theirs) == 2 and jobs["step-4"]["ratio"] == min(theirs) / own


def test_a_wrong_result_is_not_timed(tiny_jobs, monkeypatch):
    usual = FidelityQuantumKernel.evaluate
    monkeypatch.setattr(FidelityQuantumKernel, "evaluate", lambda *given: 0.999 * usual(*given))
    with pytest.raises(BenchmarkError, match="FidelityStatevectorKernel differ"):
        benchmark_qiskit.main(["--jobs", "kernel"])


def test_the_study_learns_and_noise_costs_it_shots():
    scores = study_qiskit.main(["--qubits", "6", "--layers", "3", "--steps", "150"])
    assert min(right for right, _ in scores.values()) > 0.85
    assert scores["3 layers, noise"][1] < scores["3 layers, no noise"][1] - 0.003
