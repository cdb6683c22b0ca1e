"""Circuits from `qml.from_qiskit` are replayed, and never stale.

PennyLane's converter needs an older Qiskit than qdp.qiskit does, so see docs/contributing/tests.md.
"""

import numpy as np
import pennylane as qml
import pytest
import torch
from circuits import replays

import qdp

pytest.importorskip("pennylane_qiskit")
from qiskit import QuantumCircuit
from qiskit.circuit.library import real_amplitudes, zz_feature_map

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def both(features, ansatz):
    embed, layers = qml.from_qiskit(features), qml.from_qiskit(ansatz)

    def circuit(x, w):
        embed(x), layers(w)
        return qml.expval(qml.Z(0))

    qnode = qml.QNode(circuit, qml.device("default.qubit", wires=3))
    return qdp.jit(qnode), qnode


def in_torch(qnode, x, w):
    value = qnode(torch.tensor(x), w := torch.tensor(w, requires_grad=True))
    return [value.item(), *torch.autograd.grad(value, w)[0].tolist()]


def in_numpy(qnode, x, w):
    gradient = qml.grad(qnode)
    return [*gradient(x, qml.numpy.array(w)), float(gradient.forward)]


@pytest.mark.parametrize("way", [in_torch, in_numpy])
def test_it_is_replayed_until_the_qiskit_circuit_changes(way):
    ansatz, rng = real_amplitudes(3, reps=1), np.random.default_rng(0)
    ours, theirs = both(zz_feature_map(3), ansatz)

    def edit_an_angle():
        ansatz.data[-1] = ansatz.data[-1].replace(params=[0.4])

    for change in (lambda: None, lambda: ansatz.rx(0.3, 0), edit_an_angle):
        change()
        for _ in range(3):
            arguments = rng.random(3), rng.random(6)
            assert way(ours, *arguments) == pytest.approx(way(theirs, *arguments), abs=1e-9)
        assert replays(ours) == 2


def test_a_gate_that_can_change_unseen_is_not_replayed():
    ansatz = QuantumCircuit(3).compose(real_amplitudes(3, reps=1))
    ansatz.unitary(np.eye(2)[::-1], 0)
    ours, theirs = both(zz_feature_map(3), ansatz)
    arguments = np.ones(3), np.ones(6)
    with pytest.warns(UserWarning, match="unitary, which is no standard gate"):
        assert in_numpy(ours, *arguments) == pytest.approx(in_numpy(theirs, *arguments))
