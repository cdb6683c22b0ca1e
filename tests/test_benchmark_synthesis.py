"""benchmark_synthesis.py and study_loading.py, at tiny sizes."""

import json

import numpy as np
import pennylane as qml
import pytest
import torch

import benchmark_synthesis
import qdp
import study_loading
from harness import images
from harness.flags import BenchmarkError


def test_it_sets_qdp_against_plain_torch(tmp_path):
    flags = "--sections fidelity torch --data photos noise --count 3 --layers 4 --peer-sweeps 2"
    benchmark_synthesis.main(
        [*flags.split(), "--device", "cpu", "--json", str(tmp_path / "o.json")]
    )
    sections = json.loads((tmp_path / "o.json").read_text())["sections"]
    kinds, rivals = sections["fidelity"]["4"], sections["torch"]["4"]
    assert kinds["photos"]["infidelity"] < rivals["plain torch"]["infidelity"] < 0.1
    assert kinds["noise"]["infidelity"] > 0.5 and kinds["noise"]["cnots"] == 72
    assert rivals["default_lead"] > 0


def test_a_lead_needs_as_good_a_circuit():
    peer = {"infidelity": 0.1, "cnots": 100, "images_per_second": 2}
    assert benchmark_synthesis.lead(peer | {"images_per_second": 8}, peer) == 4
    for worse in ({"infidelity": 0.2}, {"cnots": 101}):
        assert benchmark_synthesis.lead(peer | worse, peer) is None


def test_a_false_fidelity_is_not_timed(monkeypatch):
    false = torch.zeros(2, 154), torch.ones(2)
    monkeypatch.setattr(qdp, "synthesize", lambda *_, **__: false)
    with pytest.raises(BenchmarkError, match="fidelity that qdp reports is off"):
        benchmark_synthesis.main("--sections fidelity --data noise --count 2 --device cpu".split())


def test_images_from_a_file_are_padded_to_a_square(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((3, 28, 28), np.uint8))
    square = images.KINDS["mnist"](2, tmp_path / "x.npy")
    assert square.shape == (2, 32, 32) and square[:, 2:30, 2:30].all()
    np.save(tmp_path / "x.npy", np.ones((3, 30, 30), np.uint8))
    with pytest.raises(BenchmarkError, match="28×28"):
        images.digits(2, tmp_path / "x.npy")


def test_the_studys_exact_loader_is_exact():
    states = qdp.encode(torch.rand(2, 784, generator=torch.Generator().manual_seed(0))).real
    loaded = study_loading.rebuilt(study_loading.load_exactly, study_loading.exact_angles(states))
    torch.testing.assert_close(loaded.real, states, atol=1e-5, rtol=0)


def test_the_study_puts_noise_on_every_cnot_of_loader_and_model():
    layer = study_loading.classifier(qdp.ShallowEmbedding, 0.01)[0]
    tape = qml.workflow.construct_tape(layer.qnode)(torch.zeros(46), layer.weights)
    names = [op.name for op in tape.operations]
    assert names.count("CNOT") == 18 + 36 and names.count("DepolarizingChannel") == 2 * (18 + 36)
