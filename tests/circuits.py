"""Comparing a circuit on the engine with the same circuit on PennyLane's own device."""

import warnings
from contextlib import contextmanager

import pennylane as qml
import pytest
import torch

from qdp.nn import QuantumLayer

TOLERANCE = {torch.float32: 1e-5, torch.float64: 1e-10}
REAL_DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["f32", "f64"])


def rand(*shape, dtype=torch.float64, seed=0):
    """Values that float32 holds exactly, so that both precisions see the same input."""
    generator = torch.Generator().manual_seed(seed)
    return (3 * torch.randn(shape, generator=generator, dtype=torch.float32)).to(dtype)


def leaves(result):
    if isinstance(result, tuple | list):
        return [leaf for part in result for leaf in leaves(part)]
    return [result]


def with_gradients(result, tensors):
    """The results, and the gradients of a fixed random mean over them, as CPU doubles."""
    outputs = [
        torch.view_as_real(t.resolve_conj()) if t.is_complex() else t for t in leaves(result)
    ]
    count = sum(output.numel() for output in outputs)
    loss = sum((t * rand(*t.shape, seed=n).to(t)).sum() for n, t in enumerate(outputs)) / count
    if tensors and loss.requires_grad:
        outputs += torch.autograd.grad(loss, tensors, materialize_grads=True)
    else:
        outputs += [torch.zeros_like(tensor) for tensor in tensors]
    return [t.detach().to("cpu", torch.promote_types(t.dtype, torch.float64)) for t in outputs]


@contextmanager
def double_default():
    """PennyLane builds some constants in torch's default dtype, which would blunt the oracle."""
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def assert_device_matches(
    circuit, *values, wires=None, dtype=torch.float64, device="cpu", split=False, kind="qubit"
):
    def trainable(value, real, place):
        kind = real.to_complex() if value.is_complex() else real
        return value.detach().to(place, kind).requires_grad_()

    theirs = [trainable(value, torch.float64, "cpu") for value in values]
    ours = [trainable(value, dtype, device) for value in values]
    with double_default():
        oracle = qml.QNode(circuit, qml.device(f"default.{kind}", wires=wires), "torch")
        oracle = qml.transforms.broadcast_expand(oracle) if split else oracle
        expected = with_gradients(oracle(*theirs), theirs)
    actual = qml.QNode(circuit, qml.device(f"qdp.{kind}", wires=wires), "torch")(*ours)
    assert {leaf.dtype.to_real() for leaf in leaves(actual)} == {dtype}
    actual = with_gradients(actual, ours)
    torch.testing.assert_close(actual, expected, atol=TOLERANCE[dtype], rtol=0)


def layer_pair(circuit, shapes, wires=None, dtype=torch.float64, device="cpu", kind="qubit"):
    """A QuantumLayer, and a TorchLayer on default.qubit in double precision with its weights."""
    torch.manual_seed(0)
    ours = QuantumLayer(qml.QNode(circuit, qml.device(f"qdp.{kind}", wires=wires)), shapes)
    theirs = qml.qnn.TorchLayer(
        qml.QNode(circuit, qml.device(f"default.{kind}", wires=wires)), shapes
    )
    theirs.load_state_dict(ours.state_dict())
    return ours.to(device, dtype), theirs.double()


def replays(layer):
    return sum(entry.replays for entry in layer._tracer.traces.values())


@contextmanager
def halved_weights(*layers):
    """In place, where no guard looks, so that a trace has to read them afresh."""
    weights = [weight.data for layer in layers for weight in layer.qnode_weights.values()]
    [weight.mul_(0.5) for weight in weights]
    try:
        yield
    finally:
        [weight.mul_(2) for weight in weights]


def assert_layers_match(ours, theirs, inputs, dtype=torch.float64, device="cpu", traces=True):
    """In a call that may record, and in a replay on other values, which a frozen one would miss."""

    def run(layer, values, place, real):
        x = values.detach().to(place, real).requires_grad_()
        output = layer(x)
        assert output.dtype is real
        return with_gradients(output, [x, *layer.parameters()])

    def compare(values):
        with double_default():
            expected = run(theirs, values, "cpu", torch.float64)
        with warnings.catch_warnings():
            warnings.filterwarnings("error" if traces else "ignore", "QuantumLayer runs")
            actual = run(ours, values, device, dtype)
        torch.testing.assert_close(actual, expected, atol=TOLERANCE[dtype], rtol=0)

    compare(inputs)
    before = replays(ours)
    with halved_weights(ours, theirs):
        # Reversed, a batch keeps its rows' norms, and its bits are still bits.
        others = inputs.flip(list(range(inputs.ndim)))
        compare(others)
        if traces and replays(ours) == before:  # The first call filled a cache.
            compare(others)
    assert not traces or replays(ours) > before


def assert_layer_matches(
    circuit,
    shapes,
    inputs,
    wires=None,
    dtype=torch.float64,
    device="cpu",
    traces=True,
    kind="qubit",
):
    pair = layer_pair(circuit, shapes, wires, dtype, device, kind)
    assert_layers_match(*pair, inputs, dtype, device, traces)
