"""QuantumLayer stands in for TorchLayer."""

import copy
import io
import sys
from contextlib import nullcontext
from functools import partial, reduce

import pennylane as qml
import pytest
import torch
import torch.nn.utils.prune
import torch.utils.checkpoint
from circuits import assert_layer_matches, assert_layers_match, layer_pair, rand
from pennylane import Z

import qdp
from qdp.nn import QuantumLayer

SHAPES = {"weights": (2, 3, 3)}


def classifier(inputs, weights):
    qml.AmplitudeEmbedding(inputs, range(3), pad_with=0.1)
    qml.StronglyEntanglingLayers(weights, range(3))
    return [qml.expval(Z(wire)) for wire in range(3)]


def plain_layer(circuit, shapes=None, device="qdp.qubit", **settings):
    return QuantumLayer(qml.QNode(circuit, qml.device(device)), shapes or {}, **settings)


def measure_embedding(inputs):
    qml.AmplitudeEmbedding(inputs, [0], normalize=True)
    return qml.expval(Z(0))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_new_batch_sizes_leading_axes_and_a_single_sample(dtype, device):
    pair = layer_pair(classifier, SHAPES, dtype=dtype, device=device)
    for batch in [(5,), (7,), (8,), (1,), (2, 3), (), (5,)]:
        assert_layers_match(*pair, rand(*batch, 6), dtype, device)


RETURNS = {
    "one": lambda: qml.expval(Z(1)),
    "list of one": lambda: [qml.expval(Z(1))],
    "tuple of one": lambda: (qml.expval(Z(1)),),
    "tuple": lambda: (qml.expval(Z(1)), qml.expval(Z(0))),
    "repeated": lambda: [qml.expval(Z(1)), qml.probs([0, 1]), qml.expval(Z(1))],
    "tuple of lists": lambda: ([qml.expval(Z(0)), qml.var(Z(1))], [qml.probs([1])]),
    "probs": lambda: qml.probs([1, 0]),
}


@pytest.mark.parametrize("batch", [(), (1,), (4,), (2, 3)], ids=str)
@pytest.mark.parametrize("name", RETURNS)
def test_output_layout(name, batch):
    def circuit(inputs, weights):
        qml.AngleEmbedding(inputs, range(3))
        qml.StronglyEntanglingLayers(weights, range(3))
        return RETURNS[name]()

    assert_layer_matches(circuit, SHAPES, rand(*batch, 3))


def in_place(inputs, w):
    angles = torch.zeros_like(inputs)
    angles[..., 1] = inputs[..., 0] * w[0, 0]
    angles += w[1]
    return [angles[..., i] for i in range(3)]


ANGLES = {
    "columns": lambda x, w: [x[..., i] for i in (2, 0, 0)],
    "iteration": lambda x, w: [angle for row in w for angle in row],
    "affine": lambda x, w: [x[..., i] * w[k, i] + w[2 - k, i] for k in range(2) for i in range(3)],
    "constants": lambda x, w: [0.5 * x[..., 0], x[..., 1] * 2, 1 - w[0, 0], 2 / w[1, 1], -w[0, 1]],
    "functions": lambda x, w: [torch.arctan(x[..., i] ** 2) * w[i, i].cos() for i in range(3)],
    "gating": lambda x, w: [w[0, i].sigmoid() * x[..., i] / (1 + w[1, i].abs()) for i in range(3)],
    "powers": lambda x, w: [
        (1 + w[0, 0] ** 2) ** -1.5,
        x[..., 0] ** 3 / 9,
        2 ** w[0, 1],
        w[1, 0] ** 0,
    ],
    "inverses": lambda x, w: [x[..., 1].tanh().acos() - w[0, 0].exp().log() * w[0, 1].sin().asin()],
    "a large offset": lambda x, w: [(x[..., 0] + 1e4 - 1e4) * w[0, 0], (w[0, 1] - 50) * x[..., 1]],
    "deep": lambda x, w: [reduce(lambda a, b: (a * b).cos(), w.ravel(), x[..., 0])],
    "whole tensors": lambda x, w: list((torch.tanh(x) @ w).movedim(-1, 0)),
    "transposed": lambda x, w: [x.transpose(0, -1)[1], w.T[0, 1], w.reshape(-1)[5]],
    "across the batch": lambda x, w: [x.mean(), x.flip(0)[..., 0], x[..., 1] - x.flatten()[0]],
    "fancy indices": lambda x, w: [x[..., [2, 1]][..., 0], w[torch.tensor(1), 0]],
    "detached": lambda x, w: [x[..., 0].detach() * w[0, 0], w[1, 1].detach(), w[2, 2]],
    "where": lambda x, w: [
        torch.where(x[..., 0] > 0, x[..., 1], w[0, 0]),
        (x > 0).sum(-1) * w[1, 0],
    ],
    "shape": lambda x, w: [w[0, 0] * len(x), w[0, 1].expand(x.shape[:-1])],
    "in place": in_place,
}


@pytest.mark.parametrize("batch", [(), (1,), (3,), (4,)], ids=str)
@pytest.mark.parametrize("name", ANGLES)
def test_angles_computed_gate_by_gate(name, batch):
    def circuit(inputs, w):
        qml.RY(inputs[..., 0], 0)
        for index, angle in enumerate(ANGLES[name](inputs, w)):
            (qml.RX, qml.RY, qml.RZ)[index % 3](angle, index % 2)
            qml.CNOT([index % 2, 1 - index % 2])
        qml.Hadamard(0)
        return qml.probs([0, 1])

    pair = layer_pair(circuit, {"w": (3, 3)})
    for seed in range(2):
        assert_layers_match(*pair, rand(*batch, 3, seed=seed))


def modules_run_by(function):
    names, before = set(), sys.getprofile()
    sys.setprofile(lambda frame, *_: names.add(frame.f_globals["__name__"]))
    try:
        function()
    finally:
        sys.setprofile(before)
    return names


def test_a_traced_step_does_not_call_pennylane():
    layer, inputs = plain_layer(classifier, SHAPES, "lightning.qubit"), rand(4, 6).float()
    recording, replay = (modules_run_by(lambda: layer(inputs).sum().backward()) for _ in "ab")
    assert "pennylane.operation" in recording
    assert not {name for name in replay if name.startswith("pennylane.op")}


@pytest.mark.parametrize("name", ["qdp.qubit", "default.qubit"])
def test_a_plain_step_is_one_node_of_torchs_graph(name):
    layer, inputs = plain_layer(classifier, SHAPES, name), rand(4, 6).float()
    layer(inputs)
    output = layer(inputs)
    node = output.grad_fn
    assert node.name() == "_StepFunctionBackward"
    assert [parent.variable for parent, _ in node.next_functions if parent] == [layer.weights]


@pytest.mark.parametrize("kind", ["qubit", "mixed"])
def test_formulas_and_a_sum_of_words_are_part_of_that_one_node(kind):
    def circuit(inputs, w):
        qml.RY(w[0].sigmoid() * inputs[:, 0] + w[1] ** 2, 0)
        if kind == "mixed":
            qml.AmplitudeDamping(0.1, 0)
        qml.RY(0.4, 1)
        qml.CRX(inputs[:, 1] * w[2], [0, 1])
        return qml.expval(0.3 * Z(0) - 2 * qml.X(0) @ qml.Y(1) + qml.I(0))

    layer, theirs = layer_pair(circuit, {"w": 3}, kind=kind)
    assert_layers_match(layer, theirs, rand(4, 2))
    outputs = [layer(rand(4, 2)) for _ in range(2)]
    nodes, waiting = set(), [outputs[1].grad_fn]
    while waiting:
        nodes.add((node := waiting.pop()).name())
        waiting += (parent for parent, _ in node.next_functions if parent)
    assert nodes - {"ViewBackward0"} == {"_StepFunctionBackward", "torch::autograd::AccumulateGrad"}


@pytest.mark.parametrize("name", ["qdp.qubit", "default.qubit", "lightning.qubit"])
@pytest.mark.parametrize("trace", [True, False])
def test_a_circuit_that_is_not_replayed_still_runs_on_the_engine(name, trace, kernel_runs):
    def circuit(inputs, weights):
        return classifier(inputs * inputs[0, 0].item(), weights)

    layer, theirs = plain_layer(circuit, SHAPES, name, trace=trace), layer_pair(circuit, SHAPES)[1]
    layer.double().load_state_dict(theirs.state_dict())
    with pytest.warns(UserWarning, match="reads a tensor's value") if trace else nullcontext():
        layer(rand(4, 6))
    kernel_runs.clear()
    assert_layers_match(layer, theirs, rand(4, 6, seed=1), traces=False)
    assert len(kernel_runs) >= 4  # Two steps, each forward and back.


def test_torch_calls_in_a_step_do_not_grow_with_the_gates():
    def calls(layers):
        def circuit(inputs, scale, bias):
            for layer in range(layers):
                for wire in range(4):
                    qml.RY(inputs[:, wire] * scale[layer, wire] + bias[layer, wire], wire)
                qml.CZ([0, 1])
            return [qml.expval(Z(wire)) for wire in range(4)]

        model = plain_layer(circuit, {"scale": (layers, 4), "bias": (layers, 4)})
        inputs = rand(5, 4)
        model(inputs)
        with torch.profiler.profile() as profile:
            model(inputs)
        return len(profile.events())

    assert calls(20) == calls(2)


def test_a_batch_as_long_as_the_state_and_integer_inputs(device):
    inputs = torch.tensor([[3, 4], [4, 3]], dtype=torch.uint8, device=device)
    for trace in (True, False):
        output = plain_layer(measure_embedding, trace=trace)(inputs)
        torch.testing.assert_close(output.cpu(), torch.tensor([-0.28, 0.28]))


def test_a_trace_does_not_remember_a_first_batch_of_unit_norm():
    pair = layer_pair(measure_embedding, {})
    pair[0](torch.tensor([[0.6, 0.8], [1.0, 0.0]], dtype=torch.float64))
    for size in (2, 5):
        assert_layers_match(*pair, rand(size, 2))


def test_unit_norm_is_required_where_it_is_not_made():
    def circuit(inputs):
        qml.AmplitudeEmbedding(inputs, [0])
        return qml.expval(Z(0))

    layer = plain_layer(circuit)
    assert layer(torch.tensor([[0.6, 0.8]])).item() == pytest.approx(-0.28)
    with pytest.raises(ValueError, match=r"row 1 has norm 5.*normalize=True"):
        layer(torch.tensor([[0.6, 0.8], [3, 4]]))


@pytest.mark.parametrize("trace", [True, False])
@pytest.mark.parametrize("value", [0.0, torch.nan])
def test_a_state_with_no_direction_names_its_row(value, trace):
    inputs = torch.ones(2, 3, 2)
    inputs[1, 2] = value
    with pytest.raises(ValueError, match=r"row \(1, 2\)"):
        plain_layer(measure_embedding, trace=trace)(inputs)
    unchecked = plain_layer(measure_embedding, validate=False)(inputs)
    assert unchecked.isnan().nonzero().tolist() == [[1, 2]]


def test_an_empty_batch():
    layer = plain_layer(classifier, SHAPES)
    output = layer(torch.ones(0, 6))
    output.sum().backward()
    assert output.shape == (0, 3) and not layer.weights.grad.any()
    assert layer(torch.ones(2, 0, 6)).shape == (2, 0, 3)


def test_double_no_grad_inference_mode_and_half():
    ours, theirs = layer_pair(classifier, SHAPES, dtype=torch.float32)
    inputs = rand(4, 6)
    with torch.inference_mode():
        first = ours(inputs.float())
    with torch.no_grad():
        assert torch.equal(ours(inputs.float()), first)
    ours(inputs.float()).sum().backward()
    torch.testing.assert_close(ours(inputs.half()), first.half(), atol=5e-3, rtol=0)
    assert_layers_match(ours.double(), theirs, inputs)


def test_deepcopy_pickle_and_a_torchlayer_checkpoint():
    ours, theirs = layer_pair(classifier, SHAPES)
    inputs = rand(4, 6)
    before = ours(inputs)
    twin, buffer = copy.deepcopy(ours), io.BytesIO()
    torch.save(ours, buffer)
    with torch.no_grad():
        theirs.weights += 1
    for assign in (False, True):
        ours.load_state_dict(theirs.state_dict(), assign=assign)
        assert_layers_match(ours, theirs, inputs)
    assert torch.equal(twin(inputs), before)
    buffer.seek(0)
    assert torch.equal(torch.load(buffer, weights_only=False)(inputs), before)


def test_the_same_seed_gives_torchlayers_initial_weights():
    states = []
    for kind in (QuantumLayer, qml.qnn.TorchLayer):
        torch.manual_seed(3)
        states.append(kind(qml.QNode(classifier, qml.device("qdp.qubit")), SHAPES).state_dict())
    torch.testing.assert_close(*states, atol=0, rtol=0)


@pytest.mark.parametrize("embedding", [qml.AmplitudeEmbedding, qdp.AmplitudeEmbedding])
def test_training_between_classical_layers_follows_default_qubit(embedding):
    def curve(kind, embedding):
        def circuit(inputs, weights):
            embedding(inputs, range(3), pad_with=0.0)
            qml.StronglyEntanglingLayers(weights, range(3))
            return [qml.expval(Z(wire)) for wire in range(3)]

        torch.manual_seed(0)
        quantum = kind(qml.QNode(circuit, qml.device("default.qubit")), SHAPES)
        model = torch.nn.Sequential(torch.nn.Linear(4, 7), quantum, torch.nn.Linear(3, 2)).double()
        optimizer, inputs, losses = torch.optim.Adam(model.parameters(), 0.05), rand(17, 4), []
        for _ in range(12):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(inputs), (inputs[:, 0] > 0).long())
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses

    ours = curve(QuantumLayer, embedding)
    assert ours == pytest.approx(curve(qml.qnn.TorchLayer, qml.AmplitudeEmbedding), abs=1e-7)
    assert ours[-1] < 0.7 * ours[0]


def test_gradcheck_and_second_derivatives():
    layer = plain_layer(classifier, SHAPES).double()

    def function(inputs, weights):
        return torch.func.functional_call(layer, {"weights": weights}, inputs)

    values = rand(2, 5).requires_grad_(), rand(2, 3, 3).requires_grad_()
    assert torch.autograd.gradcheck(function, values)
    assert torch.autograd.gradgradcheck(function, values, fast_mode=True)


def test_per_sample_gradients_with_torch_func():
    layer, inputs = plain_layer(classifier, SHAPES).double(), rand(3, 5)

    def loss(weights, sample):
        return torch.func.functional_call(layer, {"weights": weights}, sample).sum()

    actual = torch.func.vmap(torch.func.grad(loss), (None, 0))(layer.weights.detach(), inputs)
    expected = [torch.autograd.grad(layer(sample).sum(), layer.weights)[0] for sample in inputs]
    torch.testing.assert_close(actual, torch.stack(expected))


def swapped_weights(layer, inputs, other):
    return torch.func.functional_call(layer, {"weights": other}, inputs), other


def pruned_weights(layer, inputs, _):
    torch.nn.utils.prune.l1_unstructured(layer, "weights", 0.5)
    return layer(inputs), layer.weights_orig * layer.weights_mask


@pytest.mark.parametrize("call", [swapped_weights, pruned_weights])
@pytest.mark.parametrize("kind", [QuantumLayer, qml.qnn.TorchLayer])
def test_weights_that_torch_replaces_take_effect_here_but_not_in_torch_layer(kind, call):
    """docs/torch.md says both, so it must change once PennyLane mends its layer."""
    torch.manual_seed(0)
    qnode, inputs = qml.QNode(classifier, qml.device("default.qubit")), rand(4, 5)
    layer = kind(qnode, SHAPES).double()
    layer(inputs)
    actual, weights = call(layer, inputs, rand(2, 3, 3))
    expected = torch.stack(qnode(inputs, weights), 1)
    assert torch.allclose(actual, expected) == (kind is QuantumLayer)


@pytest.mark.parametrize("method", ["amplitude", "iqp"])
def test_qdp_encode_inside_the_circuit_is_traced(method):
    def circuit(inputs, weights):
        qml.StatePrep(qdp.encode(inputs, 3, method), range(3))
        qml.StronglyEntanglingLayers(weights, range(3))
        return qml.expval(Z(0))

    pair = layer_pair(circuit, SHAPES)
    for seed in range(2):
        assert_layers_match(*pair, rand(4, 3, seed=seed))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda layer: partial(torch.utils.checkpoint.checkpoint, layer, use_reentrant=False),
        lambda layer: torch.compile(layer, backend="eager"),
    ],
    ids=["checkpoint", "compile"],
)
def test_under_torchs_wrappers(wrap):
    ours, theirs = layer_pair(classifier, SHAPES)
    wrapped = wrap(ours)
    for seed in range(2):
        for model in (wrapped, theirs):
            model(rand(4, 6, seed=seed)).square().sum().backward()
        torch.testing.assert_close(ours.weights.grad, theirs.weights.grad)


def test_inputs_and_weights_on_different_devices():
    with pytest.raises(
        ValueError, match="inputs and 'weights' are on different devices: meta and cpu"
    ):
        plain_layer(classifier, SHAPES)(torch.ones(2, 6, device="meta"))


def test_a_fault_in_the_circuit_is_raised_and_does_not_end_tracing():
    layer = plain_layer(classifier, SHAPES)
    with pytest.raises(ValueError, match="8 or smaller"):
        layer(torch.ones(2, 9))
    assert layer(torch.ones(2, 6)).shape == (2, 3) and layer._tracer.traces


TOOLS = {
    "draw": lambda layer, x: qml.draw(layer)(x),
    "draw by name": lambda layer, x: qml.draw(layer, level="gradient", decimals=3)(x),
    "specs": lambda layer, x: qml.specs(layer)(x).resources,
    "to_openqasm": lambda layer, x: qml.to_openqasm(layer)(x),
    "construct_tape": lambda layer, x: repr(qml.workflow.construct_tape(layer)(x).circuit),
    "jit.trace": lambda layer, x: torch.jit.trace(layer, x)(x + 1).round(decimals=6).tolist(),
}


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("name", TOOLS)
def test_pennylanes_and_torchs_tools_take_it_as_they_take_torchlayer(name):
    if name == "jit.trace" and not hasattr(torch.jit, "trace"):
        pytest.skip("this torch has no torch.jit.trace")

    def circuit(inputs, weights):
        qml.AngleEmbedding(inputs, range(3))
        qml.StronglyEntanglingLayers(weights, range(3))
        return qml.expval(Z(0))

    ours, theirs = layer_pair(circuit, SHAPES)
    ours(rand(3))
    assert TOOLS[name](ours, rand(3)) == TOOLS[name](theirs, rand(3))


@pytest.mark.parametrize("device", ["qdp.qubit", "default.qubit"])
def test_a_tracker_counts_every_call(device):
    layer = plain_layer(classifier, SHAPES, device)
    layer(torch.ones(4, 6))
    with qml.Tracker(layer.qnode.device) as tracker:
        for _ in range(3):
            layer(torch.ones(4, 6))
    assert (tracker.totals["simulations"], tracker.totals["executions"]) == (3, 12)
