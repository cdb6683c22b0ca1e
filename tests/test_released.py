"""Programs written for a released version still run, and what it stored still opens."""

import json
import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pennylane as qml
import pytest
import torch
from released import interface, models, write

import benchmark_training
import qdp
from harness.plots import plot_training
from qdp import cli

FOLDERS = sorted(Path(write.__file__).parent.glob("format_*"))


@pytest.fixture(params=FOLDERS, ids=lambda path: path.name)
def folder(request):
    return request.param


since_format_2 = pytest.mark.parametrize("folder", FOLDERS[1:], ids=lambda path: path.name)


def assert_gives_the_stored_values(model, folder):
    inputs, *expected = torch.load(folder / "values.pt")
    for _ in range(3):
        outputs = model(inputs)
        gradients = torch.autograd.grad(outputs.square().sum(), list(model.parameters()))
        torch.testing.assert_close([outputs, gradients], expected, atol=1e-5, rtol=1e-5)


def test_a_state_dict(folder):
    model = models.build()
    model.load_state_dict(torch.load(folder / "state_dict.pt"))
    assert_gives_the_stored_values(model, folder)


def test_a_whole_model_with_its_settings(folder, tmp_path):
    model = torch.load(folder / "model.pt", weights_only=False)
    assert_gives_the_stored_values(model, folder)
    _, traced, called, unchecked = model
    assert type(traced) is qdp.nn.QuantumLayer
    assert type(traced.qnode.device) is type(qml.device("qdp.qubit"))

    assert traced._tracer.traces and not called._tracer.traces
    with pytest.raises(ValueError, match="row 0"):
        traced(torch.zeros(2, 6))
    assert unchecked(torch.full((2, 3), torch.nan)).isnan().all()
    sampled = qml.set_shots(traced.qnode, 10)(torch.ones(6), traced.weights.detach())
    assert all(abs(value) <= 1 for value in sampled)

    torch.save(model, tmp_path / "again.pt")
    assert_gives_the_stored_values(torch.load(tmp_path / "again.pt", weights_only=False), folder)


def test_encoded_states_with_their_labels_and_classes(folder, tmp_path):
    rows = torch.tensor([[1, 2, 2, 0], [2, 3, 6, 0], [0, 3, 4, 0]])
    expected = rows / torch.tensor([[3], [7], [5]])
    loader = qdp.data.StateLoader(folder / "states.npy", label=folder / "states.labels.npy")
    ((states, labels),) = loader
    torch.testing.assert_close(states, expected.to(states.dtype), atol=1e-6, rtol=0)
    assert np.load(folder / "states.classes.npy")[labels].tolist() == ["cat", "dog", "cat"]

    cli.main(["encode", f"{folder}/table.csv", "-o", f"{tmp_path}/states.npy", "--label", "kind"])
    stored, again = (np.load(place / "states.npy") for place in (folder, tmp_path))
    np.testing.assert_allclose(again, stored, atol=1e-7, strict=True)
    for name in ("states.labels.npy", "states.classes.npy"):
        assert (tmp_path / name).read_bytes() == (folder / name).read_bytes()


def assert_gives_the_later_values(function, name, folder):
    inputs, weights, values = torch.load(folder / "later_values.pt")
    for _ in range(3):
        found = models.with_gradients(function, inputs, *[weights] * (name == "jit"))
        torch.testing.assert_close(found, values[name], atol=1e-5, rtol=1e-5)


@since_format_2
@pytest.mark.parametrize("name", ["pure", "noisy"])
def test_an_exported_program(name, folder, kernel_runs):
    assert_gives_the_later_values(torch.export.load(folder / f"{name}.pt2").module(), name, folder)
    assert kernel_runs


@since_format_2
def test_a_layer_with_noise_and_readout_error(folder):
    layer = torch.load(folder / "noisy_layer.pt", weights_only=False)
    assert layer.qnode.device.name == "qdp.mixed"
    assert_gives_the_later_values(layer, "noisy", folder)


@since_format_2
def test_a_jitted_qnode_with_its_setting(folder):
    jitted = pickle.loads((folder / "jit.pickle").read_bytes())
    assert_gives_the_later_values(jitted, "jit", folder)
    assert jitted(torch.zeros(2, 3), torch.ones(2, 3, 3))[0].isnan().all()


def saved_models(folder):
    return [*folder.glob("model.pt"), *folder.glob("*_layer.pt")]


def names_of_qdp_in(item):
    """Protocol 2, which `torch.save` uses, spells out each global as "module name"."""
    codes = pickletools.genops(pickle.dumps(item, protocol=2))
    return {name for code, name, _ in codes if code.name == "GLOBAL" and name.startswith("qdp")}


PUBLIC = {
    *("qdp.nn QuantumLayer", "qdp jit", "qdp AmplitudeEmbedding", "qdp ShallowEmbedding"),
    *("qdp.pennylane QdpQubit", "qdp.pennylane QdpMixed"),
}


def test_a_new_pickle_names_only_what_is_public():
    model, noisy = models.build(), models.single_layer(models.noisy, "qdp.mixed")
    qnode = qml.QNode(models.amplitudes, qml.device("qdp.qubit", wires=3))
    jitted = qdp.jit(qnode)
    with torch.no_grad():
        model(torch.rand(5, 4)), noisy(torch.rand(5, 3))
        for function in (jitted, qnode):
            function(torch.rand(5, 3), torch.rand(2, 3, 3))
    assert names_of_qdp_in([model, noisy, jitted, qdp.ShallowEmbedding([0.5], 0)]) == PUBLIC


def test_so_does_an_old_one_that_is_saved_again(folder):
    opened = [torch.load(path, weights_only=False) for path in saved_models(folder)]
    opened += [pickle.loads(path.read_bytes()) for path in folder.glob("*.pickle")]
    assert {"qdp AmplitudeEmbedding"} < names_of_qdp_in(opened) <= PUBLIC


def test_a_pickled_embedding_keeps_its_padding():
    op = qdp.AmplitudeEmbedding(torch.rand(2, 3), range(2), pad_with=0.5j)
    again = pickle.loads(pickle.dumps(op))
    assert again.embedding == op.embedding
    qml.assert_equal(again, op)


@pytest.mark.slow
def test_old_pickles_open_in_a_process_that_has_not_imported_qdp():
    paths = [path for folder in FOLDERS for path in saved_models(folder)]
    script = (
        "import pickle, sys, torch\n"
        "print(pickle.load(open(sys.argv[1], 'rb')).qnode.device.name)\n"
        "for path in sys.argv[2:]: print(type(torch.load(path, weights_only=False)).__name__)"
    )
    command = [sys.executable, "-c", script, FOLDERS[1] / "jit.pickle", *paths]
    lines = subprocess.check_output(command, cwd=Path(__file__).parent, text=True).split()
    assert sorted(set(lines)) == ["QuantumLayer", "Sequential", "qdp.qubit"]
    assert len(lines) == 1 + len(paths)


@since_format_2
def test_loading_angles_still_load_their_rows(folder):
    @qml.qnode(qml.device("default.qubit"))
    def loaded(angles):
        qdp.ShallowEmbedding(angles, range(4))
        return qml.state()

    rows = torch.nn.functional.normalize(torch.load(folder / "rows.pt").double()).numpy()
    overlaps = (loaded(np.load(folder / "angles.npy").astype(float)) * rows).sum(1)
    stored = np.load(folder / "angles.fidelity.npy")
    np.testing.assert_allclose(abs(overlaps) ** 2, stored, atol=1e-6)
    assert stored.min() > 0.9


def keys_of(item):
    if not isinstance(item, dict):
        return set()
    return {(key, *rest) for key, value in item.items() for rest in {(), *keys_of(value)}}


@pytest.mark.slow
def test_a_benchmark_result(folder, tmp_path):
    stored = json.loads((folder / "training.json").read_text())
    benchmark_training.compare(stored["paths"])
    plot_training(stored, tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")

    benchmark_training.main(
        [*write.TRAINING_FLAGS, "--min-seconds", "0.1", "--json", str(tmp_path / "again.json")]
    )
    again = json.loads((tmp_path / "again.json").read_text())
    assert again["format"] == stored["format"]
    assert keys_of(again["paths"]) >= keys_of(stored["paths"])
    for name, path in stored["paths"].items():
        assert again["paths"][name]["losses"] == pytest.approx(path["losses"], abs=1e-4)


def test_every_call_that_was_valid_still_binds(folder):
    now = interface.callables()
    for name, before in json.loads((folder / "interface.json").read_text())["callables"].items():
        positional = [parameter for parameter in before if parameter[1].startswith("POSITIONAL")]
        assert now[name][: len(positional)] == positional, name
        assert all(parameter in now[name] for parameter in before), name
        added = [parameter for parameter in now[name] if parameter not in before]
        assert all(default != "required" or "VAR" in kind for _, kind, default in added), name


def test_every_flag_is_still_taken(folder):
    now, before = interface.flags(), json.loads((folder / "interface.json").read_text())["flags"]
    for flag, (count, choices) in before.items():
        assert now[flag][0] == count, flag
        assert not now[flag][1] or set(now[flag][1]) >= {*choices} != set(), flag
