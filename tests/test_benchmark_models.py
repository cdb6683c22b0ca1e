import json
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("pennylane")

import benchmark_models
import qdp
import reproduce_bowles
from harness.flags import BenchmarkError

PCA_FILES = Path(__file__).parent.parent.parent / "shared" / "data" / "mnist-pca"
TINY = ["--batch-size", "2", "--steps", "2", "--rounds", "1"]


@pytest.mark.parametrize("name", benchmark_models.MODELS)
def test_each_model_agrees_with_its_peers_and_trains(name, tmp_path, capsys):
    # Even one image is 196 circuits for Lightning.
    skip = ["--skip-lightning"] * (name == "quanvolution")
    benchmark_models.main([*TINY, *skip, "--models", name, "--json", str(tmp_path / "a.json")])
    result = json.loads((tmp_path / "a.json").read_text())["models"][name]
    assert result["cells"]["default.qubit"]["gap"] < 1e-4
    assert ("lightning.qubit" in result["cells"]) == (
        not skip and name not in ("physics", "jax_reuploading")
    )
    training = result["training"]
    score = (
        f"{training['test_error']:.2g} on"
        if name == "physics"
        else f"{training['test_accuracy']:.1%} of"
    )
    assert score in capsys.readouterr().out


@pytest.mark.parametrize("name", ["dressed", "iqp_kernel", "jax_reuploading"])
def test_models_learn(name):
    task = pytest.importorskip(f"models.{name}").TASK
    # The larger class is 63% of the test split.
    assert task.train(task.data(), seed=0, steps=None)["test_accuracy"] > 0.85


def test_the_physics_informed_model_finds_the_solution():
    task = pytest.importorskip("models.physics").TASK
    # It never sees the solution, whose values run from -0.73 to 1.
    assert task.train(task.data(), seed=0, steps=None)["test_error"] < 0.05


def test_a_wrong_engine_is_not_timed(monkeypatch):
    forward = qdp.nn.QuantumLayer.forward
    monkeypatch.setattr(qdp.nn.QuantumLayer, "forward", lambda self, x: 0.9 * forward(self, x))
    with pytest.raises(BenchmarkError, match=r"dressed: qdp\.qubit and default\.qubit disagree"):
        benchmark_models.main([*TINY, "--models", "dressed"])


def test_the_papers_stopping_rule():
    noise = np.resize([1.0, -1.0], 400)
    limit = 1 / (2 * np.sqrt(200))
    drop = np.repeat([1.0, 0.0], 200)
    assert reproduce_bowles.has_converged(noise + 0.99 * limit * drop)
    assert not reproduce_bowles.has_converged(noise + 1.01 * limit * drop)
    assert not reproduce_bowles.has_converged(noise[:399])


def test_the_paper_is_reproduced(tmp_path, capsys):
    if not PCA_FILES.is_dir():
        pytest.skip(f"the paper's data is not in {PCA_FILES}")
    reproduce_bowles.main([str(PCA_FILES), "--runs", "2", "--json", str(tmp_path / "a.json")])
    report = json.loads((tmp_path / "a.json").read_text())
    assert report["qdp"]["mean"] == pytest.approx(0.8657, abs=0.03)
    assert all(run["converged"] for run in report["runs"])
    assert "86.57 ± 0.67%" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "not found"),
        ("1,2,1\n", "10 features"),
        ("1," * 10 + "0\n", "label"),
        ("nan," * 10 + "1\n", "NaN"),
        ("a,b\n", "could not convert"),
    ],
)
def test_bad_data_for_the_paper(tmp_path, text, message):
    if text:
        (tmp_path / "mnist_3-5_10d_train.csv").write_text(text)
    with pytest.raises(BenchmarkError, match=message):
        reproduce_bowles.main([str(tmp_path)])
