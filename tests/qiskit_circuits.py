"""Seeded Qiskit circuits and noise models, and Qiskit's own answers for them."""

from functools import cache

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Gate, ParameterVector
from qiskit.circuit.library import get_standard_gate_name_mapping, real_amplitudes, zz_feature_map
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import SparsePauliOp, Statevector, random_pauli_list
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError
from qiskit_aer.primitives import EstimatorV2

STANDARD = {n: g for n, g in get_standard_gate_name_mapping().items() if isinstance(g, Gate)}


def standard_gate(name, angles):
    return STANDARD[name].base_class(*angles[: len(STANDARD[name].params)])


def scrambled(qubits, seed=0):
    """A state in which every gate and every phase shows."""
    generator, circuit = np.random.default_rng(seed), QuantumCircuit(qubits)
    for qubit in range(qubits):
        circuit.u(*generator.uniform(0.3, 2.8, 3), qubit)
    for qubit in range(qubits - 1):
        circuit.cry(1.1, qubit, qubit + 1)
    return circuit


def random_circuit(qubits, gates, seed):
    """A circuit, its three inputs and its four weights. Each is used, and some more than once."""
    generator, circuit = np.random.default_rng(seed), QuantumCircuit(qubits)
    x, w = ParameterVector("x", 3), ParameterVector("a", 4)  # The weights sort first.
    pool = [
        *x,
        *w,
        0.7,
        2 * (np.pi - x[0]) * (np.pi - x[1]),
        w[0] * x[2] + w[1],
        (w[2] - x[0]).sin(),
    ]
    for number, parameter in enumerate([*x, *w]):
        circuit.ry(parameter, number % qubits)
    names = sorted(name for name, gate in STANDARD.items() if gate.num_qubits <= qubits)
    for name in generator.choice(names, gates):
        gate = standard_gate(name, [pool[n] for n in generator.integers(len(pool), size=4)])
        circuit.append(gate, generator.permutation(qubits)[: gate.num_qubits].tolist())
    return circuit, x, w


def random_sums(qubits, count, seed=0, terms=5):
    generator = np.random.default_rng(seed)
    words = (random_pauli_list(qubits, terms, generator, phase=False) for _ in range(count))
    return [SparsePauliOp(each, generator.normal(size=terms)) for each in words]


def true_means(circuit, sums, values=()):
    state = Statevector(circuit.assign_parameters(values))
    return np.array([state.expectation_value(each).real for each in sums])


def slopes(function, values, step=1e-5):
    """By central differences in the last axis of `values`, which becomes the result's last."""
    moves = step * np.eye(values.shape[-1])
    return np.stack([(function(values + m) - function(values - m)) / (2 * step) for m in moves], -1)


def classifier(qubits, layers=1):
    """A circuit, its inputs and its weights."""
    first, second = zz_feature_map(qubits, 1), real_amplitudes(qubits, reps=layers)
    return first.compose(second), list(first.parameters), list(second.parameters)


@cache
def backend(qubits=5):
    line = [[n, n + 1][::step] for n in range(qubits - 1) for step in (1, -1)]
    return GenericBackendV2(qubits, coupling_map=line, seed=3)


def backend_noise(qubits=5):
    """The backend's, but with readout errors that are large and lopsided."""
    model = NoiseModel.from_backend(backend(qubits), readout_error=False)
    for qubit in range(qubits):
        model.add_readout_error(ReadoutError(confusion(qubit)), [qubit])
    return model


def confusion(qubit):
    up, down = 0.02 + 0.01 * (qubit % 5), 0.15 - 0.02 * (qubit % 5)
    return np.array([[1 - up, up], [down, 1 - down]])


def transpiled(circuit, layout, qubits=5, **options):
    options = {"optimization_level": 1, "seed_transpiler": 0, **options}
    return transpile(circuit, backend(qubits), initial_layout=layout, **options)


def aer_estimator(model):
    return EstimatorV2(
        options={"backend_options": {"method": "density_matrix", "noise_model": model}}
    )


def aer_chances(circuit, model, qubits, is_misread=True):
    """The chances of these qubits' outcomes, the first least significant, as `confusion` reads."""
    circuit = circuit.copy()
    circuit.save_probabilities(qubits)
    simulator = AerSimulator(method="density_matrix", noise_model=model)
    chances, matrix = simulator.run(circuit).result().data()["probabilities"], np.eye(1)
    for qubit in qubits:
        matrix = np.kron(confusion(qubit) if is_misread else np.eye(2), matrix)
    return chances @ matrix
