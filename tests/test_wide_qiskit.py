"""Wide circuits through `qdp.qiskit`."""

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import efficient_su2, zz_feature_map
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer.noise import NoiseModel, ReadoutError, pauli_error
from qiskit_machine_learning.kernels import FidelityStatevectorKernel
from qiskit_machine_learning.state_fidelities import ComputeUncompute
from test_wide import transfer_fidelity

from peers.wide_circuits import feature_map
from qdp.circuits.wide.parts import Overlap, Sweep
from qdp.engine.builder import TooManyWiresError
from qdp.qiskit import (
    Estimator,
    EstimatorQNN,
    FidelityQuantumKernel,
    Sampler,
    TorchConnector,
    kernels,
)
from qdp.qiskit import estimator as estimator_module


@pytest.fixture(autouse=True)
def _translated_afresh():
    kernels._overlaps_of.cache_clear()
    estimator_module._simulation.cache_clear()


def rows(*shape, scale=0.15):
    return np.random.default_rng(0).normal(0, scale, shape)


def chain(qubits):
    circuit = QuantumCircuit(qubits)
    for qubit, angle in enumerate(ParameterVector("x", qubits)):
        circuit.ry(angle, qubit)
    circuit.cx(range(qubits - 1), range(1, qubits))
    return circuit


def z(qubit, qubits):
    return SparsePauliOp.from_sparse_list([("Z", [qubit], 1)], qubits)


@pytest.mark.parametrize("chance", [0, 0.003])
def test_the_estimator(chance, seen):
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(pauli_error([("XI", chance), ("II", 1 - chance)]), "cx")
    x, observables = rows(3, 1, 127), [z(qubit, 127) for qubit in range(127)]
    estimator = Estimator(noise_model=noise if chance else None)
    actual = estimator.run([(chain(127), observables, x)]).result()[0].data.evs
    expected = np.cos(x[:, 0]).cumprod(1) * (1 - 2 * chance) ** np.arange(127)
    np.testing.assert_allclose(actual, expected, atol=1e-12)
    assert [type(part) for part in seen] == [Sweep]


def test_the_sampler_where_few_qubits_are_measured():
    (circuit := chain(100)).add_register(QuantumCircuit(1, 1).cregs[0])
    circuit.measure(99, 0)
    bits = Sampler(seed=0).run([(circuit, x := rows(100))], shots=40_000).result()[0].data.c
    assert bits.get_counts()["1"] / 40_000 == pytest.approx((1 - np.cos(x).prod()) / 2, abs=0.01)
    circuit.measure_all()
    with pytest.raises(TooManyWiresError, match="outcomes of 100 wires"):
        Sampler().run([(circuit, x)]).result()


def test_a_network_trains():
    circuit = chain(60)
    inputs, weights = circuit.parameters[:30], circuit.parameters[30:]
    network = EstimatorQNN(
        circuit=circuit, observables=z(59, 60), input_params=inputs, weight_params=weights
    )
    model, x = TorchConnector(network, rows(30)), torch.tensor(rows(4, 30))
    expected = x.cos().prod(1, True) * model.weight.cos().prod()
    actual = model(x).to(expected)
    torch.testing.assert_close(actual, expected, atol=1e-6, rtol=0)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sum(), model.weight) for y in (actual, expected))
    )


def test_measurements_resets_and_conditions(seen):
    circuit = QuantumCircuit(2, 50)
    for step, angle in enumerate(ParameterVector("x", 50)):
        circuit.ry(angle, 0)
        circuit.measure(0, step)
        circuit.reset(0)
        with circuit.if_test((step, 1)):
            circuit.x(1)
    actual = Estimator().run([(circuit, z(1, 2), x := rows(3, 50))]).result()[0].data.evs
    np.testing.assert_allclose(actual, np.cos(x).prod(1))
    assert seen.live == 2


def test_a_refusal_names_qubits():
    circuit = efficient_su2(60, reps=12, entanglement="circular")
    with pytest.raises(TooManyWiresError, match="the one on wires 0 and 59"):
        Estimator().run([(circuit, z(59, 60), np.ones(circuit.num_parameters))]).result()


def test_tiny_kernel_entries_keep_their_digits_in_small_blocks(monkeypatch, seen):
    monkeypatch.setattr(kernels, "_MOST_PAIRS", 4)
    kernel, x = FidelityQuantumKernel(feature_map=feature_map(400)), rows(5, 400, scale=3)
    pairs = torch.tensor(x)[torch.cartesian_prod(*[torch.arange(5)] * 2)].unbind(1)
    expected = transfer_fidelity(*pairs).reshape(5, 5).numpy()
    assert 0 < expected[0, 1:].max() < 1e-100
    np.testing.assert_allclose(kernel.evaluate(x), expected, rtol=1e-9)
    np.testing.assert_allclose(kernel.evaluate(x[3:], x[:3]), expected[3:, :3], rtol=1e-9)
    assert seen.kinds == {Overlap}
    x[2, 7] = np.nan
    with pytest.raises(ValueError, match="row 2 "):
        kernel.evaluate(x)


@pytest.mark.parametrize(("entanglement", "kinds"), [("linear", {Overlap}), ("full", set())])
def test_a_kernel_takes_states_or_overlaps_by_cost(entanglement, kinds, seen):
    circuit, x = zz_feature_map(16, reps=2, entanglement=entanglement), rows(3, 16, scale=0.01)
    actual = FidelityQuantumKernel(feature_map=circuit).evaluate(x)
    np.testing.assert_allclose(actual, FidelityStatevectorKernel(feature_map=circuit).evaluate(x))
    assert seen.kinds == kinds


def test_a_noisy_kernel(monkeypatch, seen):
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(pauli_error([("XI", 0.01), ("II", 0.99)]), "cx")
    noise.add_all_qubit_readout_error(ReadoutError([[0.99, 0.01], [0.02, 0.98]]))
    fidelity = ComputeUncompute(Sampler(default_shots=None, noise_model=noise))
    kernel = FidelityQuantumKernel(feature_map=feature_map(6), fidelity=fidelity, enforce_psd=False)
    expected = kernel.evaluate(x := rows(3, 6))
    wide = FidelityQuantumKernel(feature_map=feature_map(40), fidelity=fidelity)
    assert 0.01 < wide.evaluate(*rows(2, 1, 40, scale=0.05)).item() < 0.6
    monkeypatch.setattr("qdp.circuits.readings.MAX_MIXED_WIRES", 0)
    seen.clear()
    np.testing.assert_allclose(kernel.evaluate(x), expected)
    assert seen


def test_a_long_kernel_shows_its_progress(monkeypatch, capsys):
    bar = kernels.tqdm
    monkeypatch.setattr(kernels, "tqdm", lambda **options: bar(**options | {"delay": 0}))
    FidelityQuantumKernel(feature_map=feature_map(40)).evaluate(rows(4, 40))
    assert "/10 " in capsys.readouterr().err
