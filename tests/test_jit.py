"""`qdp.jit`: a QNode's own signature and results, from a trace."""

import copy
import inspect
import math
import pickle
from collections import namedtuple
from functools import partial
from types import SimpleNamespace

import numpy as np
import pennylane as qml
import pytest
import torch
from circuits import rand, replays, with_gradients

import qdp

Pair = namedtuple("Pair", "first second")


def jitted(circuit, name="qdp.qubit", **options):
    return qdp.jit(qml.QNode(circuit, qml.device(name, wires=3)), **options)


def model(x, weights, measure=lambda: qml.expval(qml.Z(0))):
    """A docstring."""
    qml.AngleEmbedding(x, range(3))
    qml.StronglyEntanglingLayers(weights, range(3))
    return measure()


MEASURES = {
    "one": lambda: qml.expval(qml.Z(0)),
    "tuple": lambda: (qml.expval(qml.Z(0)), qml.probs([1, 2])),
    "list": lambda: [qml.expval(qml.Z(wire)) for wire in range(3)],
    "list of one": lambda: [qml.var(qml.X(1))],
    "state": qml.state,
}


@pytest.mark.parametrize("name", ["qdp.qubit", "default.qubit"])
@pytest.mark.parametrize("batch", [(), (1,), (5,)])
@pytest.mark.parametrize("measure", MEASURES)
def test_the_results_are_the_qnodes(measure, batch, name, device):
    circuit, oracle = jitted(model, name), qml.QNode(model, qml.device("default.qubit", wires=3))
    for seed in range(3):
        theirs = [rand(*shape, seed=seed).requires_grad_() for shape in ((*batch, 3), (2, 3, 3))]
        ours = [tensor.detach().to(device).requires_grad_() for tensor in theirs]
        actual, expected = circuit(*ours, MEASURES[measure]), oracle(*theirs, MEASURES[measure])
        assert type(actual) is type(expected)
        torch.testing.assert_close(with_gradients(actual, ours), with_gradients(expected, theirs))


def test_a_replay_runs_the_kernels_and_no_pennylane(kernel_runs, monkeypatch):
    circuit, x, w = jitted(model), rand(3), rand(2, 3, 3)
    expected = circuit.qnode(2 * x, w)
    circuit(x, weights=w)
    kernel_runs.clear()
    monkeypatch.setattr(qml.tape.QuantumScript, "__init__", None)
    torch.testing.assert_close(circuit(2 * x, weights=w), expected)
    assert len(kernel_runs) == 1


def test_it_has_the_signature_and_can_be_a_method_or_be_copied():
    circuit, arguments = jitted(model), (rand(3), rand(2, 3, 3))
    assert (
        inspect.signature(circuit) == inspect.signature(model) and circuit.__doc__ == model.__doc__
    )
    assert torch.equal(copy.deepcopy(circuit)(*arguments), circuit(*arguments))
    assert torch.equal(pickle.loads(pickle.dumps(circuit))(*arguments), circuit(*arguments))

    class Model(torch.nn.Module):
        def __init__(self, k):
            super().__init__()
            self.k, self.w = k, torch.nn.Parameter(torch.ones(()))

        @qdp.jit
        @qml.qnode(qml.device("qdp.qubit"))
        def forward(self, x):
            qml.RY(self.k * self.w * x, 0)
            return qml.expval(qml.Z(0))

    for k in (1, 2):
        module = Model(k)
        module(torch.ones(()))
        module(torch.ones(())).backward()
        assert module.w.grad.item() == pytest.approx(-k * math.sin(k), abs=1e-6)


def turn(x, k):
    qml.RY(x * k, 0)
    return qml.expval(qml.Z(0))


STATIC = {
    "int": (int, lambda k: k),
    "float": (float, lambda k: k),
    "string": (str, int),
    "NumPy integer": (np.int32, float),
    "array of integers": (lambda k: np.array([k]), lambda a: float(a[0])),
    "data: NumPy scalar": (np.float32, lambda k: k),
    "data: array": (lambda k: np.array([k], float), lambda a: a[0]),
    "list": (lambda k: [k], lambda items: items[0]),
    "dict": (lambda k: {"k": k}, lambda table: table["k"]),
    "named tuple": (lambda k: Pair(0, k), lambda pair: pair.second),
    "wires": (lambda k: qml.wires.Wires(range(k)), len),
    "operator": (lambda k: qml.RX(float(k), 0), lambda op: op.data[0]),
    "data: tensor in a dict": (
        lambda k: {"k": [torch.tensor(float(k))]},
        lambda table: table["k"][0],
    ),
}


@pytest.mark.parametrize("kind", STATIC)
def test_equal_arguments_share_a_trace_and_others_get_their_own(kind):
    make, read = STATIC[kind]
    circuit = jitted(lambda x, argument: turn(x, read(argument)))
    for k in (1, 2, 1, 2):
        assert circuit(torch.ones(()), make(k)).item() == pytest.approx(math.cos(k), abs=1e-6)
    assert len(circuit._tracer.traces) == (1 if "data" in kind else 2)


@pytest.mark.parametrize(
    "holder", [np.ones(1, int), [1.0], SimpleNamespace(k=1.0)], ids=lambda h: type(h).__name__
)
def test_an_argument_that_is_changed_in_place_is_seen(holder):
    is_object = isinstance(holder, SimpleNamespace)
    circuit = jitted(lambda x, h: turn(x, h.k if is_object else float(h[0])))
    for k in (1.0, 1.0, 2.0, 1.0):
        setattr(holder, "k", k) if is_object else holder.__setitem__(0, k)
        assert circuit(torch.ones(()), holder).item() == pytest.approx(math.cos(k), abs=1e-6)


def test_each_dtype_and_one_tensor_given_twice():
    circuit, x = jitted(turn), torch.tensor(1.5)
    for a, b in [(x, x), (x, x + 1), (x.double(), x), (torch.tensor(2), x), (x, x)] * 2:
        torch.testing.assert_close(circuit(a, b), circuit.qnode(a, b))


def test_bad_rows_are_named_unless_that_is_turned_off():
    x = torch.tensor([0, math.nan])
    with pytest.raises(ValueError, match="row 1 gives a gate an angle"):
        jitted(turn)(x, 1)
    assert jitted(turn, validate=False)(x, 1).isnan().tolist() == [False, True]


def test_what_has_no_trace_is_the_qnodes_own_answer_with_one_warning():
    branching = jitted(lambda x: turn(x, 2 if x > 0 else 1))
    with pytest.warns(UserWarning, match=r"qdp\.jit runs this circuit as its QNode") as caught:
        found = [branching(torch.tensor(x)).item() for x in (1.0, -1.0)]
    assert len(caught) == 1 and caught[0].filename == __file__
    assert found == pytest.approx([math.cos(2), math.cos(1)])


def test_what_it_cannot_take_is_refused_with_the_remedy():
    with pytest.raises(TypeError, match=r"takes a QNode, not function.*@qml\.qnode"):
        qdp.jit(turn)


def test_under_jax_it_runs_on_the_engine_whatever_the_simulator(monkeypatch):
    jax = pytest.importorskip("jax")
    circuit = jitted(turn, "default.qubit")
    monkeypatch.setattr(qml.devices.qubit, "apply_operation", None)
    monkeypatch.setattr(qml.devices.default_qubit, "simulate", None)
    for function in (jax.grad(circuit), jax.jit(jax.grad(circuit))):
        assert function(jax.numpy.ones(()), 2.0) == pytest.approx(-2 * math.sin(2), abs=1e-5)
    closed = jax.jit(lambda w: jitted(lambda x: turn(w, x))(np.float64(2)))
    assert closed(1.0) == pytest.approx(math.cos(2), abs=1e-5)


def twice(x):
    qml.RX(x[0], 0), qml.RX(x[1], 0), qml.Snapshot("a"), qml.CNOT([0, 1])
    return qml.expval(qml.Z(1))


TOOLS = {
    "draw": qml.draw,
    "specs": lambda qnode: lambda x: qml.specs(qnode)(x).resources,
    "tape": lambda qnode: lambda x: qml.workflow.construct_tape(qnode)(x).draw(),
    "OpenQASM": qml.to_openqasm,
    "matrix": qml.matrix,
    "transform": qml.transforms.merge_rotations,
    "drawn transform": lambda qnode: qml.draw(qml.transforms.merge_rotations(qnode)),
    "shots": lambda qnode: lambda x: qml.set_shots(qnode, 100_000)(x).round(1),
    "update": lambda qnode: qnode.update(diff_method="parameter-shift"),
    "snapshots": lambda qnode: lambda x: qml.snapshots(qnode)(x)["a"],
    "gradient transform": qml.gradients.param_shift,
    "metric": lambda qnode: qml.metric_tensor(qnode, approx="block-diag"),
    "our metric": qdp.metric_tensor,
    "natural gradient": lambda qnode: partial(qml.QNGOptimizer(0.1).step, qnode),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_pennylanes_tools_take_it_as_they_take_the_qnode(tool):
    circuit, x = jitted(twice, "default.qubit"), qml.numpy.array([0.3, 0.5])
    circuit(x)
    found, expected = (TOOLS[tool](qnode)(x) for qnode in (circuit, circuit.qnode))
    if isinstance(expected, np.ndarray | float):
        np.testing.assert_allclose(found, expected, atol=1e-12)
    else:
        assert found == expected and found
    assert not circuit.compile_pipeline and not circuit.shots


def test_a_transformed_one_is_still_replayed_and_a_change_to_its_settings_is_seen():
    circuit, x = qml.transforms.cancel_inverses(jitted(twice)), np.array([0.3, 0.5])
    circuit = qml.set_shots(circuit, 1)
    assert {float(circuit(x)) for _ in range(100)} == {-1, 1} and replays(circuit) == 99
    circuit.func = lambda x: qml.expval(qml.Z(0))
    assert {float(circuit(x)) for _ in range(100)} == {1}


def test_torch_layers_take_it():
    circuit = jitted(lambda inputs, w: turn(inputs[..., 0], w))
    for kind in (qml.qnn.TorchLayer, qdp.nn.QuantumLayer):
        layer = kind(circuit, {"w": ()}, torch.nn.init.ones_)
        assert layer(torch.ones(2, 1)).tolist() == pytest.approx([math.cos(1)] * 2, abs=1e-6)
