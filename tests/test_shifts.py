"""Shifted circuits that share their work: variants of a noisy batch, and shifts that are idle."""

from functools import partial

import numpy as np
import pennylane as qml
import pytest
import torch
from pennylane import X, Y, Z

from qdp.circuits.shots import shift_rules
from qdp.circuits.shots.estimator import Estimator

MANY = 10**10
close = partial(torch.testing.assert_close, atol=1e-3, rtol=0)


def rand(*shape):
    return torch.rand(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(1))


def qnode(circuit, shots, name="qdp.mixed"):
    return qml.QNode(circuit, qml.device(name, seed=0), shots=shots)


def flat(result):
    parts = result if isinstance(result, tuple | list) else [result]
    joined = torch.cat([part.reshape(-1) for part in parts])
    return (joined * torch.arange(len(joined)).cos()).mean() * 4


@pytest.fixture
def calls(monkeypatch):
    """For each call of an Estimator: its samples, its variants, and whether those differ."""
    found, usual = [], Estimator.__call__

    def call(estimator, arrays):
        found.append((estimator._size, estimator._variants, bool(estimator._varied)))
        return usual(estimator, arrays)

    monkeypatch.setattr(Estimator, "__call__", call)
    return found


def amplitudes(inputs, wires):
    qml.AmplitudeEmbedding(inputs, wires, normalize=True)


def noisy(measure, embed=amplitudes):
    def circuit(inputs, weights):
        embed(inputs, range(3))
        for layer in weights:
            for wire in range(3):
                qml.RY(layer[wire, 0], wire)
                qml.RZ(layer[wire, 1], wire)
                qml.AmplitudeDamping(0.1, wire)
            qml.CNOT([1, 0])
            qml.BitFlip(layer[0, 0] / 4, 1)
        return measure()

    return circuit


MEASUREMENTS = {
    "one": lambda: qml.expval(Z(0)),
    "several": lambda: [qml.expval(X(0) @ Y(1)), qml.probs(0)],
}


@pytest.mark.parametrize("measure", MEASUREMENTS)
@pytest.mark.parametrize("chunk_bytes", [1, 5000, 1 << 25])
def test_a_noisy_batch_shares_each_shifts_observables(
    measure, chunk_bytes, calls, monkeypatch, device
):
    monkeypatch.setattr("qdp.circuits.shots.estimator._CHUNK_BYTES", chunk_bytes)

    def gradients(shots):
        values = [each.to(device).requires_grad_() for each in (rand(5, 8), rand(2, 3, 2))]
        result = qnode(noisy(MEASUREMENTS[measure]), shots)(*values)
        parts = result if isinstance(result, tuple | list) else [result]
        return torch.autograd.grad(flat([part.cpu() for part in parts]), values)

    close(gradients(MANY), gradients(None))
    assert any(is_varied and size == 5 for size, _, is_varied in calls)
    if chunk_bytes == 1 << 25:
        # The run itself; the amplitudes; and the clean, the noisy and the idle angles.
        assert len(calls) == 5
        assert sum(variants > 1 for _, variants, _ in calls) == 2


@pytest.mark.parametrize("measure", MEASUREMENTS)
def test_variants_have_derivatives_of_their_own(measure):
    def derivatives(shots):
        circuit = qnode(noisy(MEASUREMENTS[measure], qml.AngleEmbedding), shots)
        values = rand(5, 3), rand(2, 3, 2)

        def loss(*values):
            return flat(circuit(*values))

        gradient = torch.func.grad(loss, 1)
        return (
            torch.autograd.functional.vhp(loss, values, values)[1],
            torch.func.jvp(gradient, values, values)[1],
            torch.func.vmap(gradient, (None, 0))(values[0], rand(2, 2, 3, 2)),
        )

    close(derivatives(MANY), derivatives(None), atol=3e-3)


@pytest.mark.parametrize("name", ["qdp.qubit", "qdp.mixed"])
def test_idle_shifts_are_not_run_but_have_hardwares_spread(name, calls):
    def circuit(inputs, weights):
        qml.RY(inputs, 0)
        qml.CNOT([0, 1])
        qml.RX(weights[:, 0], 1)
        qml.RZ(weights[:, 1], 0)
        return qml.expval(Z(0))

    weights = torch.ones(4000, 2, dtype=torch.float64, requires_grad=True)
    qnode(circuit, 100, name)(torch.tensor(1.0, dtype=torch.float64), weights).sum().backward()
    assert calls == [(4000, 1, False), (4000, 4, False)]
    spread = np.sin(1) / np.sqrt(2 * 100)
    assert weights.grad.std(0).tolist() == pytest.approx([spread] * 2, rel=0.05)
    assert abs(weights.grad.mean(0)).max() < 5 * spread / np.sqrt(4000)
    assert abs(np.corrcoef(weights.grad.T)[0, 1]) < 0.08


TURNS = [qml.RX, qml.RY, qml.RZ, qml.RZ, qml.PhaseShift, qml.CRZ, qml.CRX, qml.IsingZZ]
FIXED = [qml.CNOT, qml.CNOT, qml.CZ, qml.SWAP, qml.Hadamard, qml.S, qml.T, qml.Toffoli]
CHANNELS = [qml.AmplitudeDamping, qml.DepolarizingChannel, qml.PhaseFlip, qml.BitFlip]


@pytest.mark.parametrize("seed", range(24))
def test_no_angle_that_matters_is_taken_for_idle(seed, monkeypatch):
    found, usual = [], shift_rules.idle_slots
    monkeypatch.setattr(shift_rules, "idle_slots", lambda s: found.append(usual(s)) or found[-1])
    shift_rules.untied.cache_clear()
    name = "qdp.mixed" if seed % 2 else "qdp.qubit"

    def circuit(inputs, weights):
        rng = np.random.default_rng(seed)
        qml.StatePrep(inputs, range(4), normalize=True)
        for weight in weights:
            gate = rng.choice(FIXED)
            gate(rng.permutation(4)[: gate.num_wires].tolist())
            gate = rng.choice(TURNS)
            gate(weight, rng.permutation(4)[: gate.num_wires].tolist())
            if seed % 2:
                gate = rng.choice(CHANNELS)
                gate(0.2 if gate is qml.AmplitudeDamping else weight / 2, int(rng.integers(4)))
        qml.RZ(weights[0], 0)
        return qml.probs(0) if seed % 3 else qml.expval(Z(0) @ Y(3))

    def gradient(shots):
        weights, inputs = rand(6).requires_grad_(), torch.view_as_complex(rand(3, 16, 2) - 0.5)
        return torch.autograd.grad(flat(qnode(circuit, shots, name)(inputs, weights)), weights)

    close(gradient(100 * MANY), gradient(None), atol=3e-5)
    assert found[0]


def test_a_samples_own_angle_out_of_reach_leaves_the_observable_shared(calls):
    def circuit(inputs, weights):
        noisy(lambda: None)(inputs, weights)
        qml.RX(inputs[:, 0], 2)
        return qml.expval(Z(0))

    weights = rand(2, 3, 2).requires_grad_()
    results = (flat(qnode(circuit, shots)(rand(5, 8), weights)) for shots in (MANY, None))
    close(*(torch.autograd.grad(result, weights) for result in results))
    assert {size for size, _, _ in calls} == {5}


@pytest.mark.slow
@pytest.mark.parametrize("library", ["numpy", "jax"])
def test_variants_in_the_other_frameworks(library, calls, monkeypatch):
    monkeypatch.setattr("qdp.circuits.shots.estimator._CHUNK_BYTES", 20000)
    inputs, weights = rand(5, 8).numpy(), rand(2, 3, 2).numpy()

    def gradient(shots):
        def loss(weights):
            mean, chances = qnode(noisy(MEASUREMENTS["several"]), shots)(inputs, weights)
            return (mean * chances[:, 0]).sum()

        if library == "numpy":
            return qml.grad(loss)(qml.numpy.array(weights))
        jax = pytest.importorskip("jax")
        return jax.jit(jax.grad(loss))(weights)

    np.testing.assert_allclose(gradient(10**8), gradient(None), atol=3e-3)
    assert any(variants > 1 and is_varied for _, variants, is_varied in calls)
