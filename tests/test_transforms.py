"""Whatever a QNode or its device was given takes effect in a layer, traced or not."""

import numpy as np
import pennylane as qml
import pytest
import torch
from circuits import assert_layer_matches, assert_layers_match, rand, replays
from pennylane import X, Y, Z
from pennylane.exceptions import DeviceError

from qdp.nn import QuantumLayer

DEVICES = ["qdp.qubit", "default.qubit", "lightning.qubit"]
SHAPES = {"w": (1, 2, 3)}


def turn(inputs):
    qml.RY(inputs[:, 0], 0)
    return qml.expval(Z(0))


def noise_after(gate, noise=qml.RY, strength=1.0):
    return qml.NoiseModel({qml.noise.op_eq(gate): lambda op, **_: noise(strength, op.wires[-1])})


@pytest.mark.parametrize("name", DEVICES)
@pytest.mark.parametrize(
    "noisy",
    [
        lambda device: qml.add_noise(device, noise_after(qml.RY)),
        lambda device: qml.noise.insert(device, qml.RY, 1.0),
        lambda device: qml.noise.insert(qml.transforms.undo_swaps(device), qml.RY, 1.0),
        lambda device: qml.transforms.undo_swaps(qml.noise.insert(device, qml.RY, 1.0)),
    ],
    ids=["add_noise", "insert", "outer", "inner"],
)
def test_noise_on_the_device_is_traced(noisy, name):
    layer = QuantumLayer(qml.QNode(turn, noisy(qml.device(name, wires=1))), {})
    for _ in range(3):  # Up to two recordings, as the first may fill a cache.
        assert layer(torch.zeros(2, 1)).tolist() == pytest.approx([0.5403] * 2, abs=1e-4)
    assert replays(layer) >= 1


def entangled(inputs, w):
    qml.AmplitudeEmbedding(inputs, range(2), normalize=True)
    qml.StronglyEntanglingLayers(w, range(2))
    qml.RX(inputs[:, 0], 1)
    qml.RX(inputs[:, 1], 1)
    return [qml.expval(Z(0) @ X(1) + 0.5 * Y(0) + 2 * qml.I(0)), qml.expval(X(0))]


@qml.transform
def squared_and_shifted(tape, shift):
    shifted = tape.copy(operations=[*tape.operations, qml.RY(shift, 0)])
    return [tape, shifted], lambda results: tuple(a**2 - b for a, b in zip(*results, strict=True))


def on_device(transform, *settings):
    return lambda qnode: qml.QNode(qnode.func, transform(qnode.device, *settings))


READOUT = qml.NoiseModel({}, {qml.noise.meas_eq(qml.expval): lambda *_, **__: qml.RY(0.2, 0)})
TRANSFORMS = {
    "noise at the device's level": lambda q: qml.add_noise(q, noise_after(qml.CNOT), "device"),
    "noise at the user's level": lambda q: qml.add_noise(q, noise_after(qml.CNOT)),
    "noise on the device": on_device(qml.add_noise, noise_after(qml.CNOT)),
    "readout noise": lambda q: qml.add_noise(q, READOUT),
    "insert": lambda q: qml.noise.insert(q, qml.RX, 0.3, position="end"),
    "split_non_commuting": qml.transforms.split_non_commuting,
    "split_to_single_terms": qml.transforms.split_to_single_terms,
    "broadcast_expand": qml.transforms.broadcast_expand,
    "broadcast_expand first": lambda q: squared_and_shifted(qml.transforms.broadcast_expand(q), 1),
    "map_wires": lambda q: qml.map_wires(q, {0: 1, 1: 0}),
    "cancel_inverses": qml.transforms.cancel_inverses,
    "merge_rotations": qml.transforms.merge_rotations,
    "post-processing": lambda q: squared_and_shifted(q, 0.4),
    "post-processing on the device": on_device(squared_and_shifted, 0.4),
}


@pytest.mark.parametrize("on", DEVICES[:2])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_and_its_post_processing_are_traced(name, on):
    ours, theirs = (
        kind(TRANSFORMS[name](qml.QNode(entangled, qml.device(device, wires=2))), SHAPES).double()
        for kind, device in ((QuantumLayer, on), (qml.qnn.TorchLayer, "default.qubit"))
    )
    theirs.load_state_dict(ours.state_dict())
    for seed in range(2):
        assert_layers_match(ours, theirs, rand(3, 4, seed=seed))
    assert replays(ours) >= 1


@pytest.mark.parametrize("place", ["QNode", "device"])
def test_a_change_to_a_noise_model_is_followed(place):
    rule = {qml.noise.op_eq(qml.RY): lambda op, **given: qml.RY(given["strength"], op.wires)}
    model, qnode = qml.NoiseModel(rule, strength=1.0), qml.QNode(turn, qml.device("qdp.qubit"))
    noisy = (
        qml.add_noise(qnode, model) if place == "QNode" else on_device(qml.add_noise, model)(qnode)
    )
    layer = QuantumLayer(noisy, {})
    for model.metadata["strength"] in (1.0, 1.0, 1.0, 2.0):
        assert layer(torch.zeros(1, 1)).item() == pytest.approx(np.cos(model.metadata["strength"]))


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: setattr(layer, "qnode", qml.noise.insert(layer.qnode, qml.RY, 1.0)),
        lambda layer: setattr(layer, "device", qml.noise.insert(layer.device, qml.RY, 1.0)),
        lambda layer: layer.qnode.compile_pipeline.add_transform(qml.noise.insert, qml.RY, 1.0),
        lambda layer: setattr(layer, "func", lambda inputs: turn(inputs + 1)),
    ],
    ids=["QNode", "device", "pipeline", "function"],
)
def test_a_later_change_to_the_qnode_is_followed(change):
    layer = QuantumLayer(qml.QNode(turn, qml.device("qdp.qubit")), {})
    assert [layer(torch.zeros(1, 1)).item() for _ in range(3)] == [1, 1, 1]
    change(layer)
    assert layer(torch.zeros(1, 1)).item() == pytest.approx(np.cos(1))


@pytest.mark.parametrize("name", DEVICES)
def test_a_channel_on_a_noiseless_device_is_its_error(name):
    device = qml.add_noise(qml.device(name, wires=1), noise_after(qml.RY, qml.BitFlip, 0.1))
    with pytest.raises(
        (DeviceError, ValueError, qml.exceptions.MatrixUndefinedError, AssertionError)
    ) as theirs:
        qml.qnn.TorchLayer(qml.QNode(turn, device), {})(torch.zeros(1, 1))
    with pytest.raises(theirs.type):
        QuantumLayer(qml.QNode(turn, device), {})(torch.zeros(1, 1))


def qnode_on(device="default.qubit", **settings):
    return qml.QNode(turn, qml.device(device, wires=1), **settings)


class Halving(qml.QNode):
    def __call__(self, *args, **kwargs):
        return super().__call__(*args, **kwargs) / 2


def with_halved_results():
    qnode = qnode_on()
    execute = qnode.device.execute
    qnode.device.execute = lambda *a, **k: [result / 2 for result in execute(*a, **k)]
    return qnode


@qml.transform
def rounded(tape):
    return [tape], lambda results: torch.tensor(results[0].tolist()).round()


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: qnode_on("reference.qubit"), "is on reference.qubit"),
        (lambda: qnode_on(diff_method="spsa"), "diff_method='spsa'"),
        (lambda: Halving(turn, qml.device("default.qubit")), "is a Halving"),
        (with_halved_results, "may not be an exact simulator"),
        (lambda: rounded(qnode_on()), "reads a tensor's value"),
    ],
)
def test_a_qnode_whose_answer_could_differ_is_called(make, reason):
    ours, theirs = QuantumLayer(make(), {}), qml.qnn.TorchLayer(make(), {})
    with pytest.warns(UserWarning, match=reason):
        torch.testing.assert_close(ours(rand(3, 1)), theirs(rand(3, 1)))
    torch.testing.assert_close(ours(rand(3, 1, seed=1)), theirs(rand(3, 1, seed=1)))
    assert not ours._tracer.traces


def test_trace_false_is_silent():
    layer = QuantumLayer(qnode_on("default.mixed"), {}, trace=False)
    torch.testing.assert_close(layer(rand(3, 1)), rand(3).cos())


def test_a_qnode_that_is_given_shots_later_draws_them():
    layer = QuantumLayer(qnode_on(), {})
    layer(rand(3, 1))
    layer.qnode = qml.set_shots(layer.qnode, 1)
    assert layer(rand(3, 1)).abs().tolist() == [1, 1, 1]


def test_postselection_with_a_batch_is_traced():
    def circuit(inputs, w):
        qml.RX(inputs[:, 0], 0)
        qml.CRY(inputs[:, 1] * w, [0, 1])
        qml.measure(0, postselect=1)
        return qml.expval(Z(1))

    assert_layer_matches(circuit, {"w": 1}, rand(3, 2), wires=2)


@pytest.mark.parametrize("repeat", range(4))
def test_joined_measurements_replay_whatever_ids_they_draw(repeat):
    def circuit(inputs):
        qml.AngleEmbedding(inputs, range(3))
        a, b, c = map(qml.measure, range(3))
        qml.cond(a + 2 * b - c == 1, qml.RX)(0.7, 3)
        return [qml.expval(Z(3)), qml.expval(a - 2 * c)]

    assert_layer_matches(circuit, {}, rand(3))
