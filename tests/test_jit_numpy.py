"""`qdp.jit` on NumPy arrays, under `qml.grad`, and with NumPy rows beside torch weights.

Each circuit is called on new values several times, and compared with `default.qubit`.
"""

import copy
import math
import subprocess
import sys
import threading
import warnings
from collections.abc import Iterable
from numbers import Real

import numpy as np
import pennylane as qml
import pytest
import scipy.special
import torch
from autograd.tracer import getval
from circuits import replays
from pennylane import numpy as pnp

import qdp

MIX = np.array([[1.0, 0.5, 0.0], [0.2, 1.0, 0.3], [0.0, -0.4, 1.0]])
SCALE = pnp.array([1.0, 2.0, 3.0], requires_grad=False)


def circuit_of(embed):
    def circuit(x, w):
        embed(x, w)
        for wire in range(3):
            qml.RY(w[0, wire], wire), qml.CNOT([wire, (wire + 1) % 3]), qml.RX(w[1][wire], wire)
        return qml.expval(qml.Z(0) @ qml.X(2))

    return circuit


def turned(angles):
    return circuit_of(lambda x, w: [qml.RX(a, n % 3) for n, a in enumerate(angles(x, w))])


def in_numpy(qnode, x, w):
    return [qnode(x, w)]


def in_tensors(qnode, x, w):
    return [qnode(pnp.array(x, requires_grad=False), pnp.array(w))]


def by_weights(qnode, x, w):
    return [(gradient := qml.grad(qnode))(x, pnp.array(w)), gradient.forward]


def by_weights_with_tensor_rows(qnode, x, w):
    return by_weights(qnode, pnp.array(x, requires_grad=False), w)


def in_torch(qnode, x, w):
    value = qnode(x, w := torch.tensor(w, requires_grad=True))
    return [value.detach().numpy(), torch.autograd.grad(value, w)[0].numpy()]


WAYS = [in_numpy, in_tensors, by_weights, by_weights_with_tensor_rows, in_torch]


def compare(circuit, way, name="default.qubit", shape=(3,), oracle="default.qubit"):
    ours = qdp.jit(qml.QNode(circuit, qml.device(name, wires=3)))
    theirs, rng = qml.QNode(circuit, qml.device(oracle, wires=3)), np.random.default_rng(0)
    for sign in (1, -1, 1, -1):
        x, w = sign * rng.uniform(0.1, 0.9, shape), sign * rng.uniform(0.1, 2, (2, 3))
        pairs = zip(*(way(qnode, x.copy(), w.copy()) for qnode in (ours, theirs)), strict=True)
        for found, expected in pairs:
            np.testing.assert_allclose(found, expected, atol=1e-9, strict=True)
    return ours


def accumulated(x, _):
    total = 0
    for item in x:
        total += 2 * item
    alias = doubled = 2 * x
    doubled += 1
    return [total, *alias]


def by_kind(x, w):
    kinds = isinstance(x, np.ndarray), isinstance(x[0], Real), isinstance(x[0], Iterable)
    kinds += qml.math.requires_grad(x), qml.math.requires_grad(w), hasattr(x, "requires_grad")
    return [x[0] * sum(kind << n for n, kind in enumerate(kinds)) / 10]


REPLAYED = {
    "items": turned(lambda x, w: x),
    "arithmetic": turned(lambda x, w: [(np.pi - x[0]) * (1 - x[1]) / 2, -(x[2] ** 2), 1 / x[0]]),
    "data times weights": turned(lambda x, w: [x[n] * w[0, n] + w[1, n] * x[0] for n in range(3)]),
    "NumPy's functions": turned(lambda x, w: [*np.arccos(x), *np.tanh(MIX @ x), np.sum(x**2)]),
    "PennyLane's": turned(lambda x, w: [*pnp.arcsin(x), pnp.dot(x, x), pnp.linalg.norm(x)]),
    "qml.math": turned(lambda x, w: qml.math.stack([qml.math.sin(x[0]), qml.math.sum(x)])),
    "joined": turned(lambda x, w: pnp.concatenate([pnp.array([x[2], x[0]]), pnp.stack([x[1]])])),
    "methods": turned(lambda x, w: [*x.reshape(3, 1).T[0][::-1], x.mean(), x.copy()[[2, 0]][0]]),
    "where": turned(lambda x, w: np.where(x > 0, x, 2 * np.abs(x))),
    "in place": turned(accumulated),
    "kinds": turned(by_kind),
    "printed": circuit_of(lambda x, w: print(x, f"{x[0]:.2f}")),
    "angle embedding": circuit_of(lambda x, w: qml.AngleEmbedding(x, range(3), "Y")),
    "its adjoint": circuit_of(lambda x, w: qml.adjoint(qml.AngleEmbedding)(x, range(3))),
    "IQP": circuit_of(lambda x, w: qml.IQPEmbedding(x, range(3))),
    "amplitudes": circuit_of(lambda x, w: qml.AmplitudeEmbedding(x, [0, 1], pad_with=0.3)),
    "our amplitudes": circuit_of(lambda x, w: qdp.AmplitudeEmbedding(x, [0, 1], pad_with=0.3)),
    "template": circuit_of(lambda x, w: qml.BasicEntanglerLayers(w, range(3))),
    "controlled": circuit_of(lambda x, w: (qml.H(0), qml.ctrl(qml.Rot, 0)(*x, wires=1))),
    "evolution": circuit_of(lambda x, w: qml.evolve(qml.X(0) @ qml.Y(1), x[0])),
    "coefficients": lambda x, w: qml.RY(w[0, 0], 0) and qml.expval(x[0] * qml.Z(0) + qml.X(0)),
}


@pytest.mark.filterwarnings("ignore:Contains tensors of types")
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", REPLAYED)
def test_what_is_replayed(name, way):
    assert replays(compare(REPLAYED[name], way)) == 3


def filled(x, w):
    buffer = alias = np.zeros(3)
    buffer += x
    return alias


def changed_through_a_view(x, w):
    view = (doubled := 2 * x)[:2]
    doubled += 1
    return view


def changed_after_torch_took_it(x, w):
    tensor = torch.as_tensor(doubled := 2 * x)
    doubled += 1
    return tensor.tolist()


def changed_behind_getval(x, w):
    alias = getval(doubled := 2 * x)
    doubled += 1
    return alias


def written_out(x, w):
    pnp.add(x, 1.0, buffer := np.zeros(3))
    return buffer


def changes_its_argument(x, w):
    x[0] = 2 * x[1]
    return x


def caught(x, w):
    try:
        with np.errstate(invalid="raise"):
            return np.sqrt(x)
    except FloatingPointError:
        return x


def on_another_thread(x, w):
    found = []
    thread = threading.Thread(target=lambda: found.append(pnp.sin(x)))
    thread.start(), thread.join()
    return found[0]


READING = {
    "branch": lambda x, w: x if x[0] > 0 else 2 * x,
    "branch on a weight": lambda x, w: x if w[0, 0] > 0 else 2 * x,
    "float": lambda x, w: [float(x[0]), math.sin(x[1])],
    "item": lambda x, w: [x[0].item(), *x.tolist()],
    "asarray": lambda x, w: np.asarray(x),
    "array of items": lambda x, w: np.array([x[0], x[1]]),
    "mask": lambda x, w: [0.3 * len(x[x > 0])],
    "index": lambda x, w: [[0.1, 0.7, 1.9][np.argmax(x)]],
    "repeat": lambda x, w: np.repeat(MIX[0], x > 0),
    "nonzero": lambda x, w: [0.3 * len(np.where(x > 0)[0])],
    "bytes": lambda x, w: np.frombuffer(x.tobytes()),
    "buffer": lambda x, w: list(memoryview(x)),
    "text": lambda x, w: [0.1 * len(f"{x[0]:.2f}"), 0.1 * str(x).count("-")],
    "hash": lambda x, w: [hash(x[0]) % 1000 / 300],
    "max": lambda x, w: [max(x)],
    "type": lambda x, w: x if type(x) is np.ndarray else 2 * x,
    "inside a box": lambda x, w: [float(getval(w)[0, 0].item())],
    "unwrapped": lambda x, w: [*qml.math.unwrap([x[0], w[0, 0]])],
    "unknown function": lambda x, w: scipy.special.softmax(x),
    "filled buffer": filled,
    "view": changed_through_a_view,
    "view in torch": changed_after_torch_took_it,
    "getval": changed_behind_getval,
    "out": written_out,
    "changed argument": changes_its_argument,
    "caught error": caught,
    "thread": on_another_thread,
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", READING)
def test_whatever_reads_a_value_is_right_and_says_that_it_is_slower(name, way):
    with pytest.warns(UserWarning, match="qdp.jit runs this circuit as its QNode would"):
        assert not replays(compare(turned(READING[name]), way, oracle="qdp.qubit"))


@pytest.mark.parametrize("way", WAYS[:4])
def test_pennylanes_own_array_on_the_left_is_right_and_replayed_among_its_like(way):
    with warnings.catch_warnings(action="ignore"):
        ours = compare(turned(lambda x, w: [*(SCALE * x), *(SCALE * w[0])]), way)
    assert replays(ours) == (3 if way in (in_tensors, by_weights_with_tensor_rows) else 0)


def measuring(measure):
    def circuit(x, w):
        qml.AngleEmbedding(x, range(3)), qml.BasicEntanglerLayers(w, range(3))
        return measure()

    return circuit


MEASURES = {
    "one": lambda: qml.expval(qml.Z(0)),
    "list": lambda: [qml.expval(qml.Z(wire)) for wire in range(3)],
    "tuple": lambda: (qml.var(qml.Z(0)), qml.probs([2, 1])),
    "probs": qml.probs,
    "state": qml.state,
    "sum": lambda: qml.expval(0.5 * qml.Z(0) + qml.X(1)),
}


@pytest.mark.parametrize("name", ["default.qubit", "qdp.qubit"])
@pytest.mark.parametrize("shape", [(3,), (1, 3), (5, 3)])
@pytest.mark.parametrize("measure", MEASURES)
def test_the_results_have_the_qnodes_own_types(measure, shape, name):
    qnode = qml.QNode(measuring(MEASURES[measure]), qml.device(name, wires=3))
    ours, rng = qdp.jit(qnode), np.random.default_rng(0)
    for make in [np.array, pnp.array] * 2:
        arguments = make(rng.normal(size=shape)), make(rng.normal(size=(2, 3)))
        results = [qml.pytrees.flatten(each(*arguments)) for each in (ours, qnode)]
        assert results[0][1] == results[1][1]
        for found, expected in zip(results[0][0], results[1][0], strict=True):
            assert type(found) is type(expected) and np.shape(found) == np.shape(expected)
            np.testing.assert_allclose(found, expected, atol=1e-12)
    assert replays(ours) == 2


def by_both(qnode, x, w):
    return qml.jacobian(qnode)(pnp.array(x), pnp.array(w))


def second_order(qnode, x, w):
    return [qml.jacobian(qml.grad(lambda w: pnp.sum(qnode(x, w))))(pnp.array(w))]


def in_a_list(qnode, x, w):
    return qml.grad(lambda both: pnp.sum(qnode(*both)), argnums=0)([x, w])


@pytest.mark.parametrize("way", [by_both, second_order, in_a_list])
@pytest.mark.parametrize("shape", [(3,), (4, 3)])
def test_other_derivatives(shape, way):
    circuit = circuit_of(lambda x, w: [qml.RX(x[..., n] * w[0, n] ** 2, n) for n in range(3)])
    assert replays(compare(circuit, way, shape=shape)) >= 3


def test_a_list_a_dict_or_a_number_that_is_differentiated():
    def circuit(given):
        qml.RX(given[0], 0), qml.RY(given[1], 0)
        return qml.expval(qml.Z(0))

    ours = qdp.jit(qml.QNode(circuit, qml.device("qdp.qubit")))
    for a, b in (0.1, 0.2), (0.7, 0.4):
        expected = [-math.sin(a) * math.cos(b), -math.cos(a) * math.sin(b)]
        assert qml.grad(ours, argnums=0)([a, b]) == pytest.approx(expected)
        assert [*qml.grad(ours, argnums=0)({0: a, 1: b}).values()] == pytest.approx(expected)
    assert replays(ours) == 2


@pytest.mark.parametrize("way", WAYS)
def test_transforms_and_noise(way):
    circuit = circuit_of(lambda x, w: (qml.RX(x[0], 0), qml.BitFlip(0.1, 0)))
    assert replays(compare(circuit, way, "default.mixed", oracle="default.mixed")) == 3

    def split(qnode, x, w):
        return way(transformed.setdefault(qnode, qml.transforms.split_non_commuting(qnode)), x, w)

    transformed = {}
    assert replays(transformed[compare(measuring(MEASURES["sum"]), split)]) == 3


def test_a_replay_runs_the_kernels_and_no_numpy_call_for_each_gate(monkeypatch):
    ours = compare(REPLAYED["data times weights"], by_weights)
    (entry,) = ours._tracer.traces.values()
    assert not entry.trace.calls
    monkeypatch.setattr(qml.tape.QuantumScript, "__init__", None)
    by_weights(ours, np.ones(3), np.ones((2, 3)))


def test_arrays_and_boxes_from_outside_are_never_stale():
    outside = {"k": np.ones(1)}
    ours = qdp.jit(qml.QNode(turned(lambda x, w: x * outside["k"]), qml.device("qdp.qubit")))
    arguments = np.ones(3), np.ones((2, 3))
    for k in (1, 1, 2, 2, 1):
        outside["k"][0] = k
        assert ours(*arguments) == pytest.approx(ours.qnode(*arguments))

    def slope(qnode, k):
        return qml.grad(lambda k: outside.update(k=k) or qnode(*arguments))(pnp.array(k))

    with pytest.warns(UserWarning, match="qdp.jit"):
        for k in (0.5, 0.7, 0.9):
            assert slope(ours, k) == pytest.approx(slope(ours.qnode, k))


def test_numpy_rows_with_a_parameter_from_outside_keep_its_precision():
    weight = torch.nn.Parameter(torch.tensor(0.5))
    ours = qdp.jit(qml.QNode(turned(lambda x, w: [weight * x[0]]), qml.device("qdp.qubit")))
    for x in np.random.default_rng(0).normal(size=(3, 3)):
        found, expected = (qnode(x, np.ones((2, 3))) for qnode in (ours, ours.qnode))
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(*(torch.autograd.grad(y, weight) for y in (found, expected)))
    assert replays(ours) == 2


def test_numpys_random_numbers_are_drawn_once_a_call_as_the_qnode_draws_them():
    ours = qdp.jit(qml.QNode(turned(lambda x, w: x + np.random.rand(3)), qml.device("qdp.qubit")))
    found = []
    with pytest.warns(UserWarning, match="draws random numbers"):
        for qnode in ours, ours.qnode:
            np.random.seed(0)
            found.append([by_weights(qnode, np.ones(3), np.ones((2, 3)))[0] for _ in range(3)])
    np.testing.assert_allclose(*found)


def test_shots_are_drawn_anew_and_counts_come_back():
    qnode = qml.QNode(measuring(lambda: qml.counts(wires=0)), qml.device("qdp.qubit", seed=1))
    ours = qdp.jit(qml.set_shots(qnode, 1000))
    counts = [ours(np.ones(3), np.ones((2, 3))) for _ in range(4)]
    assert {sum(c.values()) for c in counts} == {1000} and len({c["0"] for c in counts}) > 1
    assert replays(ours) == 3


def test_a_fault_in_the_circuit_or_a_row_is_raised_as_it_is():
    ours = qdp.jit(qml.QNode(REPLAYED["angle embedding"], qml.device("qdp.qubit")))
    with pytest.raises(ValueError, match="Features must be of length 3"):
        ours(np.ones(4), np.ones((2, 3)))
    for _ in range(2):
        with pytest.raises(ValueError, match="row 1 gives a gate an angle"):
            ours(np.array([[0, 0, 0], [0, math.nan, 0]]), np.ones((2, 3)))
        ours(np.ones((2, 3)), np.ones((2, 3)))
    assert replays(ours) == 2


@pytest.mark.parametrize(
    "change",
    [np.asfortranarray, lambda x: x[::-1], lambda x: x.astype("f4"), lambda x: x.astype(">f8")],
)
def test_arrays_of_any_layout_share_a_trace_or_get_their_own(change):
    circuit = circuit_of(lambda x, w: [qml.RX(x.T.ravel()[n] * x[:, n], n) for n in range(3)])
    ours, rng = qdp.jit(qml.QNode(circuit, qml.device("qdp.qubit"))), np.random.default_rng(0)
    for arrange in [np.array, change] * 2:
        arguments = arrange(rng.random((4, 3))), arrange(rng.random((2, 3)))
        np.testing.assert_allclose(ours(*arguments), ours.qnode(*arguments), atol=1e-12)
    assert replays(ours) >= 2


def test_an_empty_batch():
    ours = qdp.jit(qml.QNode(REPLAYED["angle embedding"], qml.device("qdp.qubit")))
    for _ in range(2):
        assert ours(np.ones((0, 3)), np.ones((2, 3))).shape == (0,)


def test_an_array_that_the_function_keeps_still_works():
    kept = []
    with warnings.catch_warnings(action="ignore"):
        compare(circuit_of(lambda x, w: kept.append(2 * x)), in_numpy)
    ours, theirs = kept[:2]
    assert np.array_equal(ours, theirs) and copy.deepcopy(ours).tolist() == theirs.tolist()
    assert type(pnp.sin(ours) + 1) is pnp.tensor


def test_it_loads_no_torch():
    code = """if True:
        import sys, pennylane as qml, qdp
        turn = lambda x: qml.RY(x[0], 0) and qml.expval(qml.Z(0))
        circuit = qdp.jit(qml.QNode(turn, qml.device("default.qubit")))
        slopes = [qml.grad(circuit)(qml.numpy.array([x]))[0] for x in (1.0, 2.0)]
        print(*qml.numpy.round(slopes, 3), len(circuit._tracer.traces), "torch" in sys.modules)
    """
    command = [sys.executable, "-W", "error::UserWarning", "-c", code]
    assert subprocess.check_output(command, text=True) == "-0.841 -0.909 1 False\n"
