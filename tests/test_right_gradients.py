"""Each operation that has no rule of qdp's own, against finite differences of its matrix.

A gradient must be right, or refused with the reason.
"""

from functools import cache

import numpy as np
import pennylane as qml
import pytest
import torch
from circuits import double_default
from frameworks import enable_x64
from parametrized import OPERATIONS, PREPARATIONS, WIRES
from pennylane import X, Y, Z
from pennylane.exceptions import DeviceError
from slopes import by_autograd, by_torch

import qdp
from qdp.pennylane.gradients.trust import TRUSTED
from qdp.pennylane.operations.substitutes import SUBSTITUTES

pytestmark = pytest.mark.filterwarnings("ignore")

_random = np.random.default_rng(0)
ANGLES, DIRECTION = _random.uniform(-1, 1, (2, 6))
POINTS = [ANGLES, np.zeros(6), ANGLES * [0, 1, 0, 1, 1, 0]]
START = _random.normal(size=(1 << WIRES, 2)) @ [1, 1j]
START /= np.linalg.norm(START)
WORDS = [X(0), Y(1) @ Z(0), Z(2) @ X(1), Y(0) @ X(3), X(2) @ Y(4), Z(1), Y(2)]
ENERGY = qml.Hamiltonian(_random.uniform(0.5, 1, len(WORDS)), WORDS)
ENERGY_MATRIX = qml.matrix(ENERGY, wire_order=range(WIRES))

# With the words that the refusal must have.
REFUSED = {
    "power of Rot": "fractional power",
    "QROMStatePreparation": "may have the wrong slope",
    "MPSPrep": "may have the wrong slope",
}
REFUSED_UNDER_TORCH = dict.fromkeys(["BlockEncode", "oblong BlockEncode"], "cuts its matrix off")


@cache
def expected_slopes(name):
    """Along one direction, at each point."""

    def energy(angles):
        tape = qml.tape.QuantumScript.from_queue(_queued(OPERATIONS[name], angles))
        state = qml.matrix(tape, wire_order=range(WIRES)) @ START
        return (state.conj() @ ENERGY_MATRIX @ state).real

    step = 1e-5 * DIRECTION
    return [(energy(point + step) - energy(point - step)) / 2e-5 for point in POINTS]


def _queued(function, *args):
    with qml.queuing.AnnotatedQueue() as queue:
        function(*args)
    return queue


def qnode_of(name, device="qdp.qubit", **settings):
    def circuit(angles):
        qml.StatePrep(START, range(WIRES))
        for wire in range(WIRES if device == "qdp.mixed" else 0):
            qml.BitFlip(0.0, wire)
        OPERATIONS[name](angles)
        return qml.expval(ENERGY)

    is_named = isinstance(device, str)
    return qml.QNode(circuit, qml.device(device, seed=0) if is_named else device, **settings)


def assert_right(name, gradient, refusals, points=3):
    if name in refusals:
        with pytest.raises(DeviceError, match=refusals[name]):
            gradient(POINTS[0])
        return
    found = [gradient(point) @ DIRECTION for point in POINTS[:points]]
    np.testing.assert_allclose(found, expected_slopes(name)[:points], atol=1e-5)


def all_but(*names):
    return pytest.mark.parametrize("name", [name for name in OPERATIONS if name not in names])


# PennyLane's constructor takes none of autograd's arrays.
FOR_AUTOGRAD = all_but("ControlledQubitUnitary")


@all_but()
@pytest.mark.parametrize("way", ["plain", "traced", "shots"])
def test_under_torch(name, way):
    function = qnode_of(name, shots=10**15 if way == "shots" else None)
    function = qdp.jit(function) if way == "traced" else function
    refusals, points = REFUSED | REFUSED_UNDER_TORCH, 2 if way == "shots" else 3
    assert_right(name, lambda point: by_torch(function, point), refusals, points)


@FOR_AUTOGRAD
@pytest.mark.parametrize("way", ["plain", "parameter-shift", "after noise"])
def test_under_autograd(name, way):
    device = "qdp.mixed" if way == "after noise" else "qdp.qubit"
    function = qnode_of(name, device, diff_method=way if "shift" in way else "best")
    assert_right(name, lambda point: by_autograd(function, point), REFUSED, 3 - (way != "plain"))


@all_but("QROMStatePreparation")  # PennyLane cannot decompose it under jit.
def test_under_jax(name):
    jax = pytest.importorskip("jax")
    with enable_x64():
        assert_right(name, jax.jit(jax.grad(qnode_of(name))), REFUSED)


def test_every_trusted_decomposition_and_formula_is_checked():
    makers = [*OPERATIONS.values(), *PREPARATIONS.values()]
    # These take whole numbers, or have rules of qdp's.
    others = {qml.BasisState, qml.BasisEmbedding, qml.StronglyEntanglingLayers}
    assert (TRUSTED | SUBSTITUTES.keys()) - {type(make(ANGLES)) for make in makers} == others


def transformed(name):
    return qml.transform(lambda tape: ([tape], lambda results: results[0]))(qml.device(name))


@pytest.mark.parametrize("jacobian", [by_torch, by_autograd])
@pytest.mark.parametrize(
    ("name", "refused_at"),
    [
        ("twice controlled", [1, 2]),
        ("controlled layers", [1, 2]),
        ("trained exponent", [1, 2]),
        ("evolve trained commuting words", [1, 2]),
        ("FABLE", [0, 1, 2]),
        ("BasisRotation", [0, 1, 2]),
        ("SelectPauliRot", []),
        ("PrepSelPrep", []),
        ("QAOAEmbedding", []),
    ],
)
def test_gates_that_a_transform_on_the_device_must_see(name, refused_at, jacobian):
    function = qnode_of(name, transformed("qdp.mixed"))
    for number, (point, expected) in enumerate(zip(POINTS, expected_slopes(name), strict=True)):
        if number in refused_at:
            with pytest.raises(DeviceError, match="for a transform on the device"):
                jacobian(function, point)
        else:
            assert jacobian(function, point) @ DIRECTION == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", ["power of Rot", "BlockEncode", "MPSPrep", "FABLE"])
def test_a_refusal_keeps_the_value_and_outlasts_tracing(name):
    device = transformed("qdp.qubit") if name == "FABLE" else "qdp.qubit"
    function, expected = qdp.jit(qnode_of(name, device)), qnode_of(name)(ANGLES)
    with double_default():
        for _ in range(6):
            value = function(torch.tensor(ANGLES, requires_grad=True))
            assert value.item() == pytest.approx(expected, abs=1e-7)
            with pytest.raises(DeviceError, match="has no gradient"):
                value.backward()
