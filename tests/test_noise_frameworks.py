"""Noise under the tracer, PennyLane's noise transforms, JAX and autograd; and shots under JAX."""

from functools import partial

import numpy as np
import pennylane as qml
import pytest
import torch
from circuits import assert_layer_matches, assert_layers_match, layer_pair, rand, replays
from pennylane import X, Z

import qdp
from qdp.nn import QuantumLayer

SHAPES = {"weights": (2, 3, 3)}


def clean(inputs, weights):
    qml.AngleEmbedding(inputs, range(3))
    qml.StronglyEntanglingLayers(weights, range(3))
    return qml.expval(Z(0) @ X(2))


def noisy(inputs, weights, strengths):
    qml.AmplitudeEmbedding(inputs, range(3), pad_with=0.0)
    for layer in weights:
        for wire in range(3):
            qml.Rot(*layer[wire], wire)
            qml.AmplitudeDamping(strengths[0] ** 2 / 50, wire)
        for wire in range(3):
            qml.CNOT([wire, (wire + 1) % 3])
            qml.DepolarizingChannel(0.05, wire)
        qml.PauliError("XY", strengths[1] ** 2 / 50, [2, 0])
    return [qml.expval(Z(0)), qml.expval(X(1))]


def uploading(inputs, weights):
    for layer in weights:
        qml.AngleEmbedding(inputs, range(3))
        qml.StronglyEntanglingLayers(layer[None], range(3))
        for wire in range(3):
            qml.AmplitudeDamping(0.1, wire)
    return qml.expval(Z(0))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["f32", "f64"])
def test_layers(dtype, device):
    settings = {"dtype": dtype, "device": device, "kind": "mixed"}
    assert_layer_matches(noisy, SHAPES | {"strengths": 2}, rand(5, 7), **settings)
    assert_layer_matches(uploading, SHAPES, rand(5, 3), **settings)


@pytest.mark.parametrize("observables", [1, 2])
def test_a_pulled_back_step_makes_few_torch_calls_and_has_second_derivatives(observables):
    def circuit(inputs, weights):
        qml.AmplitudeEmbedding(inputs, range(3), pad_with=0.0)
        for layer in weights:
            qml.StronglyEntanglingLayers(layer[None], range(3))
            qml.AmplitudeDamping(0.1, 1)
            qml.DepolarizingChannel(0.1, 0)
        return [qml.expval(Z(wire)) for wire in range(observables)]

    def derivatives(layer):
        (first,) = torch.autograd.grad(layer(inputs).sin().sum(), layer.weights, create_graph=True)
        return first, *torch.autograd.grad(first.square().sum(), layer.weights)

    (ours, theirs), inputs = layer_pair(circuit, SHAPES, kind="mixed"), rand(5, 7)
    assert_layers_match(ours, theirs, inputs)
    for _ in range(2):
        torch.testing.assert_close(derivatives(ours), derivatives(theirs))
    with torch.profiler.profile() as profile:
        ours(inputs)
    calls = [event.name for event in profile.events() if event.cpu_parent is None]
    assert "_StepFunction" in calls and len(calls) <= 16, calls


def test_a_replay_checks_the_strengths():
    layer, _ = layer_pair(noisy, SHAPES | {"strengths": 2}, kind="mixed")
    for _ in range(3):
        layer(rand(5, 7))
    layer.strengths.data[1] = 10
    with pytest.raises(ValueError, match="p of PauliError on wires 2, 0 is 2"):
        layer(rand(5, 7))


def test_a_replay_checks_kraus_matrices():
    @qdp.jit
    @qml.qnode(qml.device("qdp.mixed"))
    def circuit(matrices):
        qml.QubitChannel(list(matrices), 0)
        return qml.expval(Z(0))

    matrices = torch.tensor([[[0.6, 0], [0, 0.6]], [[0, 0.8], [0.8, 0]]], dtype=torch.float64)
    assert [circuit(matrices).item() for _ in range(3)] == pytest.approx([-0.28] * 3)
    with pytest.raises(ValueError, match="change that QubitChannel on wire 0 makes to the trace"):
        circuit(matrices * 2)


def _over_rotation(op, **_):
    qml.RX(op.parameters[0] / 10, op.wires)


MODEL = qml.NoiseModel(
    {
        qml.noise.op_eq(qml.CNOT): lambda op, **_: qml.DepolarizingChannel(0.05, op.wires[1]),
        qml.noise.op_in([qml.Rot, qml.RY]): qml.noise.partial_wires(qml.AmplitudeDamping, 0.1),
        qml.noise.op_eq(qml.RX) & qml.noise.wires_in([0, 1]): _over_rotation,
    },
    meas_map={qml.noise.meas_eq(qml.expval): lambda m, **_: qml.BitFlip(0.03, m.wires[0])},
)
_INSERT = partial(qml.noise.insert, op=qml.PhaseDamping, op_args=0.1)


def _mitigated(qnode):
    folding, extrapolate = qml.noise.fold_global, qml.noise.richardson_extrapolate
    return qml.noise.mitigate_with_zne(qnode, [1, 2, 3], folding, extrapolate)


# Each is a change to the device, and one to the QNode.
TRANSFORMS = {
    **{
        f"add_noise at {level}": (None, partial(qml.add_noise, noise_model=MODEL, level=level))
        for level in ("top", "user", "gradient", "device")
    },
    "add_noise on the device": (partial(qml.add_noise, noise_model=MODEL), None),
    "insert": (None, _INSERT),
    "insert on the device": (partial(_INSERT, position="end"), None),
    "fold_global": (_INSERT, partial(qml.noise.fold_global, scale_factor=2)),
    "mitigate_with_zne": (_INSERT, _mitigated),
}


@pytest.mark.parametrize("ours", ["qdp.mixed", "default.mixed"])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_pennylanes_noise_transforms_are_traced(transform, ours, kernel_runs):
    def build(name):
        on_device, on_qnode = (change or (lambda x: x) for change in TRANSFORMS[transform])
        return on_qnode(qml.QNode(clean, on_device(qml.device(name, wires=3))))

    layers = QuantumLayer(build(ours), SHAPES), qml.qnn.TorchLayer(build("default.mixed"), SHAPES)
    layers[1].load_state_dict(layers[0].state_dict())
    inputs = rand(3) if transform == "mitigate_with_zne" else rand(4, 3)
    assert_layers_match(*(layer.double() for layer in layers), inputs)
    assert kernel_runs
    weights = layers[0].weights.detach()
    torch.testing.assert_close(build(ours)(inputs, weights), layers[1](inputs))
    if transform != "add_noise at top":
        assert not torch.allclose(
            layers[0](inputs), qml.QNode(clean, qml.device(ours))(inputs, weights)
        )


def test_readout_error_is_traced_and_watched():
    device = qml.device("qdp.mixed", readout_prob=0.1)
    layer = QuantumLayer(qml.QNode(clean, device), SHAPES).double()
    exact = qml.QNode(clean, qml.device("default.qubit"))(rand(4, 3), layer.weights)
    for chance, is_replayed in [(0.1, False), (0.1, True), (0.25, False), (0.25, True)]:
        device.readout_err = chance
        torch.testing.assert_close(layer(rand(4, 3)), exact * (1 - 2 * chance) ** 2)
        assert (replays(layer) > 0) == is_replayed


def derivatives(function, x):
    value = function(x)
    (first,) = torch.autograd.grad(value.square().sum(), x, create_graph=True)
    return value, first, torch.autograd.grad(first.square().sum(), x)[0]


def test_second_derivatives_and_torch_func(device):
    ours, theirs = (qml.QNode(uploading, qml.device(n)) for n in ("qdp.mixed", "default.mixed"))
    inputs, weights = rand(2, 3), rand(2, 3, 3)
    expected = derivatives(partial(theirs, inputs), weights.clone().requires_grad_())
    found = derivatives(partial(ours, inputs.to(device)), weights.to(device).requires_grad_())
    torch.testing.assert_close(found, expected, check_device=False)
    mapped = torch.func.vmap(torch.func.grad(qdp.jit(ours), 1), (0, None))
    rows = torch.autograd.functional.jacobian(partial(theirs, inputs), weights)
    for _ in range(3):
        torch.testing.assert_close(
            mapped(inputs.to(device), weights.detach().to(device)).cpu(), rows
        )


def test_noise_that_equals_its_gate_in_the_recorded_call_is_not_traced():
    qnode = qml.add_noise(qml.QNode(clean, qml.device("qdp.mixed")), MODEL)
    with pytest.warns(UserWarning, match="reads a tensor's value"):
        QuantumLayer(qnode, SHAPES)(torch.zeros(3))


def test_a_gate_that_is_repeated_or_placed_by_its_noise_is_traced():
    def before(op, **_):
        qml.BitFlip(0.1, op.wires)
        qml.apply(op)

    def circuit(inputs, weights):
        for _ in range(2):
            qml.RY(inputs[..., 0], 0)
            qml.RY(weights, 0)
        return qml.expval(Z(0))

    layers = layer_pair(circuit, {"weights": 1}, kind="mixed")
    for layer in layers:
        layer.qnode = qml.add_noise(layer.qnode, qml.NoiseModel({qml.noise.op_eq(qml.RY): before}))
    assert_layers_match(*layers, rand(3, 1))


@pytest.mark.parametrize("head", [True, False], ids=["per sample", "pulled back"])
def test_compile_and_export(head):
    layer, _ = layer_pair(uploading, {"weights": (1 + head, 3, 3)}, kind="mixed")
    inputs = rand(5, 3)
    expected = layer(inputs)
    found = torch.compile(layer, backend="aot_eager", fullgraph=True)(inputs)
    gradients = (torch.autograd.grad(y.sum(), list(layer.parameters())) for y in (found, expected))
    torch.testing.assert_close(*gradients)
    torch.testing.assert_close(torch.export.export(layer, (inputs,)).module()(inputs), expected)


def torch_gradients(circuit, values):
    tensors = [value.clone().requires_grad_() for value in values]
    result = qml.QNode(circuit, qml.device("default.mixed"))(*tensors)
    return torch.autograd.grad(sum(result).sum(), tensors)


CASES = {
    "pulled back": (noisy, (rand(4, 7), rand(2, 3, 3), rand(2))),
    "per sample": (uploading, (rand(4, 3), rand(2, 3, 3))),
}


@pytest.mark.parametrize("case", CASES)
def test_autograd(case):
    circuit, values = CASES[case]
    qnode = qml.QNode(circuit, qml.device("qdp.mixed"))
    found = qml.grad(lambda *a: sum(qnode(*a)).sum())(*(qml.numpy.array(v.numpy()) for v in values))
    for ours, theirs in zip(found, torch_gradients(circuit, values), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-10)


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


@pytest.mark.parametrize("case", CASES)
def test_jax(case, jax):
    circuit, values = CASES[case]
    qnode, expected = qml.QNode(circuit, qml.device("qdp.mixed")), torch_gradients(circuit, values)
    arrays, every = [jax.numpy.asarray(v.float().numpy()) for v in values], range(len(values))
    mapped = jax.vmap(qnode, (0, *[None] * len(values[1:])))
    for function, derivative in (qnode, jax.grad), (mapped, jax.grad), (qnode, jax.jacfwd):
        found = jax.jit(derivative(lambda *a, f=function: sum(f(*a)).sum(), tuple(every)))(*arrays)
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=2e-5)


@pytest.mark.parametrize("wires", [[1], [2, 0, 1]])
def test_jax_trains_kraus_matrices(wires, jax):
    def circuit(angle):
        qml.AngleEmbedding(np.array([0.3, 1.0, 2.0]), range(3), "Y")
        flip = qml.matrix(qml.PauliRot(np.pi, "Y" * len(wires), wires))
        qml.QubitChannel(
            [jax.numpy.cos(angle) * np.eye(len(flip)), jax.numpy.sin(angle) * flip], wires
        )
        return qml.expval(Z(1))

    slope = jax.jit(jax.grad(qml.QNode(circuit, qml.device("qdp.mixed"))))(0.4)
    assert slope == pytest.approx(-2 * np.sin(0.8) * np.cos(1), abs=1e-5)


def test_jax_refuses_a_strength_out_of_range(jax):
    @jax.jit
    @qml.qnode(qml.device("qdp.mixed"))
    def circuit(p):
        qml.BitFlip(p, 0)
        return qml.expval(Z(0))

    assert circuit(0.25) == pytest.approx(0.5)
    with pytest.raises(
        (ValueError, jax.errors.JaxRuntimeError), match="out of range: p of BitFlip on wire 0"
    ):
        circuit(1.5).block_until_ready()


@pytest.mark.parametrize(("name", "circuit"), [("qdp.qubit", clean), ("qdp.mixed", uploading)])
def test_shots_under_jax(name, circuit, jax, monkeypatch):
    monkeypatch.setattr("qdp.circuits.shots.estimator._CHUNK_BYTES", 6000)
    inputs, weights = (jax.numpy.asarray(v.float().numpy()) for v in (rand(4, 3), rand(2, 3, 3)))

    def total(inputs, weights, seed, shots=10**9):
        return qml.QNode(circuit, qml.device(name, seed=seed), shots=shots)(inputs, weights).sum()

    expected, key = jax.grad(total, (0, 1))(inputs, weights, 0, None), jax.random.key(0)
    step = jax.jit(jax.grad(total, (0, 1)))
    found = step(inputs, weights, key)
    unseeded = jax.grad(jax.jit(partial(total, seed=1)), (0, 1))
    for gradients in (found, unseeded(inputs, weights)):
        for ours, exact in zip(gradients, expected, strict=True):
            np.testing.assert_allclose(ours, exact, atol=3e-4)
    assert (step(inputs, weights, key)[1] == found[1]).all()
    assert (step(inputs, weights, jax.random.key(1))[1] != found[1]).any()
    assert (unseeded(inputs, weights)[1] != unseeded(inputs, weights)[1]).any()
    assert total(inputs, weights, key, 100) == pytest.approx(
        jax.jit(partial(total, shots=100))(inputs, weights, key)
    )
