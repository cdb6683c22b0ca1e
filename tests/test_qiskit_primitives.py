"""Estimator and Sampler keep the V2 contract, with Qiskit's own numbers, and with Aer's noise."""

import pickle

import numpy as np
import pytest

pytest.importorskip("qiskit_machine_learning")
import pennylane as qml
import torch
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit.circuit import Parameter, library
from qiskit.exceptions import QiskitError
from qiskit.primitives import BasePrimitiveJob, StatevectorEstimator, StatevectorSampler
from qiskit.providers import JobStatus
from qiskit.quantum_info import SparseObservable, SparsePauliOp
from qiskit_aer.noise import (
    NoiseModel,
    ReadoutError,
    amplitude_damping_error,
    coherent_unitary_error,
    depolarizing_error,
    pauli_error,
)
from qiskit_circuits import (
    aer_chances,
    aer_estimator,
    backend,
    backend_noise,
    classifier,
    random_circuit,
    random_sums,
    scrambled,
    transpiled,
)
from qiskit_machine_learning.gradients import ParamShiftEstimatorGradient
from qiskit_machine_learning.state_fidelities import ComputeUncompute

import qdp
from qdp.qiskit import Estimator, EstimatorQNN, Sampler, pennylane_noise, simulation

CIRCUIT, SUMS = random_circuit(3, 12, 0)[0], random_sums(3, 6)
CIRCUIT.metadata = {"name": "mine"}


def rows(*shape):
    return np.random.default_rng(0).normal(size=(*shape, CIRCUIT.num_parameters))


def assert_same_estimates(pubs, **options):
    ours, theirs = (
        kind(**options).run(pubs).result() for kind in (Estimator, StatevectorEstimator)
    )
    assert ours.metadata == theirs.metadata and len(ours) == len(theirs)
    for found, expected in zip(ours, theirs, strict=True):
        assert found.metadata == expected.metadata and found.data.shape == expected.data.shape
        for name in "evs", "stds":
            np.testing.assert_allclose(
                found.data[name], expected.data[name], atol=1e-11, strict=True
            )


def test_the_estimator_broadcasts():
    by_name = {
        tuple(CIRCUIT.parameters[::-1][:3]): rows(2)[:, :3],
        tuple(p.name for p in CIRCUIT.parameters[:4]): rows(2)[:, 3:],
    }
    pubs = [
        (CIRCUIT, SUMS[0], rows()),
        (CIRCUIT, SUMS, rows()),
        (CIRCUIT, SUMS, rows(6)),
        (CIRCUIT, [[each] for each in SUMS[:2]], rows(3)),
        (CIRCUIT, [SUMS[:3], SUMS[3:]], rows(4, 1, 1)),
        (CIRCUIT, {"XYZ": 0.5, "III": 2}, by_name),
        (CIRCUIT, "ZZI", rows(0)),
        (scrambled(3), SUMS),
        (scrambled(3, 1), SUMS[2]),
        (QuantumCircuit(2), ["ZZ", "XI", "II"]),
    ]
    assert_same_estimates(pubs)
    assert_same_estimates([])


def test_precision_takes_qiskits_own_random_numbers():
    pubs = [
        (CIRCUIT, SUMS, rows(2, 1)),
        (CIRCUIT, SUMS[0], rows(), 0.5),
        (CIRCUIT, SUMS, rows(), 0),
    ]
    assert_same_estimates(pubs, default_precision=0.1, seed=4)
    result = Estimator(default_precision=0.1).run(pubs[:1], precision=0.0).result()[0]
    assert result.metadata["target_precision"] == 0


def test_projectors_are_observables():
    found = Estimator().run([(scrambled(3), SparseObservable("1+Z"))]).result()[0].data.evs
    words = SparsePauliOp.from_sparse_observable(SparseObservable("1+Z"))
    assert found == pytest.approx(
        StatevectorEstimator().run([(scrambled(3), words)]).result()[0].data.evs
    )


def test_many_rows_run_in_blocks_and_a_bad_one_is_named(monkeypatch):
    monkeypatch.setattr(simulation, "_BLOCK_BYTES", 10_000)
    circuit, values = library.real_amplitudes(3, reps=1), rows(300)[:, :6]
    sums = random_sums(3, 300, terms=1)
    assert_same_estimates([(circuit, sums, values)])
    values[217, 2] = np.nan
    for observables in sums, sums[0]:
        with pytest.raises(ValueError, match="row 217 gives a gate an angle that is NaN"):
            Estimator().run([(circuit, observables, values)]).result()


def test_the_pubs_of_one_circuit_are_one_run(kernel_runs):
    circuit = library.efficient_su2(3, reps=1)
    values = np.random.default_rng(0).normal(size=(20, circuit.num_parameters))
    Estimator().run([(circuit, SUMS[0], row) for row in values]).result()
    Estimator().run([(circuit.assign_parameters(row), SUMS[0]) for row in values]).result()
    circuit.measure_all()
    Sampler().run([(circuit, row) for row in values]).result()
    assert len(kernel_runs) == 3


def test_jobs():
    job = Estimator().run([(scrambled(1), "Z")])
    assert isinstance(job, BasePrimitiveJob) and job.status() == JobStatus.DONE and job.job_id()
    assert job.done() and job.in_final_state() and not (job.running() or job.cancelled())
    assert pickle.loads(pickle.dumps(job)).result()[0].data.evs == job.result()[0].data.evs
    circuit = QuantumCircuit(1)
    circuit.rx(1j * Parameter("a"), 0)
    assert Estimator().run([(circuit, "Z", [1])]).status() == JobStatus.ERROR
    with pytest.raises(ValueError, match="number of qubits"):
        Estimator().run([(circuit, "ZZ", [1])])
    with pytest.raises(TypeError, match="from_backend"):
        Sampler(noise_model=backend())
    with pytest.raises(MemoryError, match="fewer shots"):
        Sampler().run([scrambled(1).measure_all(False)], shots=10**12).result()
    with pytest.raises(ValueError, match="needs shots="):
        Sampler(default_shots=None).run([scrambled(1).measure_all(False)])


@pytest.mark.parametrize("seed", [lambda: 5, lambda: np.random.default_rng(5)])
def test_the_sampler_draws_qiskits_own_shots(seed):
    registers = ClassicalRegister(2, "a"), ClassicalRegister(11, "b"), ClassicalRegister(1, "idle")
    mixed_up = QuantumCircuit(QuantumRegister(5), *registers).compose(CIRCUIT, [4, 0, 2])
    mixed_up.measure([2, 4, 0, 1, 4], [0, 1, 12, 3, 5])
    whole = CIRCUIT.measure_all(inplace=False)
    pubs = [
        (mixed_up, rows(2, 3)),
        (whole, rows(), 7),
        (whole, rows(4)),
        scrambled(9).measure_all(False),
    ]
    ours, theirs = (
        k(default_shots=200, seed=seed()).run(pubs).result() for k in (Sampler, StatevectorSampler)
    )
    for found, expected in zip(ours, theirs, strict=True):
        assert found.metadata == expected.metadata and found.data.shape == expected.data.shape
        assert dict(found.data.items()) == dict(expected.data.items())


def test_an_unseeded_sampler_draws_afresh_and_an_unmeasured_circuit_warns():
    sampler, circuit = Sampler(), scrambled(4).measure_all(False)
    first, second = sampler.run([circuit, circuit], shots=100).result()
    assert first.data.meas != second.data.meas and first.data.meas.num_shots == 100
    with pytest.warns(UserWarning, match="no classical registers"):
        assert not list(sampler.run([scrambled(1)]).result()[0].data)


def test_they_work_in_code_that_has_never_heard_of_qdp():
    circuit, values = library.zz_feature_map(3), rows(5)[:, :6]
    found, expected = (
        ComputeUncompute(kind(seed=1)).run(
            [circuit] * 5, [circuit] * 5, values[:, :3], values[:, 3:]
        )
        for kind in (Sampler, StatevectorSampler)
    )
    assert found.result().fidelities == expected.result().fidelities
    found, expected = (
        ParamShiftEstimatorGradient(kind())
        .run([circuit], SUMS[:1], values[:1, :3])
        .result()
        .gradients
        for kind in (Estimator, StatevectorEstimator)
    )
    np.testing.assert_allclose(found, expected, atol=1e-11)


def assert_as_aer(circuit, sums, model, values=None):
    ours, theirs = (
        each.run([(circuit, sums, values)]).result()[0].data.evs
        for each in (Estimator(noise_model=model), aer_estimator(model))
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-9, rtol=0)
    ideal = Estimator().run([(circuit, sums, values)]).result()[0].data.evs
    assert abs(ours - ideal).max() > 1e-4


@pytest.mark.parametrize("seed", range(3))
def test_a_backends_noise_is_aers(seed):
    circuit = transpiled(random_circuit(3, 10, seed)[0], [[3, 0, 2], [4, 3, 2], [1, 2, 0]][seed])
    sums = [each.apply_layout(circuit.layout) for each in SUMS]
    assert_as_aer(circuit, sums, backend_noise(), rows(2, 1)[..., : circuit.num_parameters])


def test_delays_relax_and_idle_qubits_still_cost_nothing():
    circuit = scrambled(2)
    circuit.delay(40, 0, "us")
    circuit.reset(1)
    circuit.cx(0, 1)
    circuit = transpiled(circuit, [17, 18], 20, scheduling_method="alap")
    assert circuit.count_ops()["delay"] > 18
    model, sums = backend_noise(20), [s.apply_layout(circuit.layout) for s in random_sums(2, 3)]
    found = Estimator(noise_model=model).run([(circuit, sums)]).result()[0].data.evs
    busy = circuit.copy_empty_like()
    for item in circuit.data:
        if circuit.find_bit(item.qubits[0]).index in (17, 18):
            busy.append(item)
    busy.save_density_matrix([17, 18])
    from qiskit_aer import AerSimulator

    state = AerSimulator(noise_model=model, method="density_matrix", max_memory_mb=1000)
    state = state.run(busy).result().data()["density_matrix"]
    expected = [state.expectation_value(each).real for each in random_sums(2, 3)]
    np.testing.assert_allclose(found, expected, atol=1e-9)
    bits = Sampler(seed=0, noise_model=model).run([circuit.measure_all(False)], shots=20_000)
    assert bits.result()[0].data.meas.slice_bits(0).array.mean() == pytest.approx(0.02, abs=0.005)


def handmade_noise():
    model, lopsided = NoiseModel(), amplitude_damping_error(0.3).tensor(depolarizing_error(0.1, 1))
    model.add_all_qubit_quantum_error(lopsided, ["cx", "ecr"])
    model.add_quantum_error(pauli_error([("XI", 0.2), ("II", 0.8)]), "cx", [2, 0])
    model.add_all_qubit_quantum_error(coherent_unitary_error(library.RXGate(0.2).to_matrix()), "x")
    model.add_all_qubit_quantum_error(depolarizing_error(0.2, 3), "ccx")
    model.add_all_qubit_quantum_error(amplitude_damping_error(0.4), ["mine", "id"])
    return model


def test_errors_attach_by_label_name_and_qubits_as_in_aer():
    circuit = QuantumCircuit(3)
    circuit.ry(0.9, range(3))
    circuit.cx([0, 2, 1], [2, 0, 0])
    circuit.ecr(1, 2)
    circuit.x(0)
    circuit.x(1, label="spared")
    circuit.append(library.RYGate(0.3, label="mine"), [2])
    circuit.id(1)
    circuit.ccx(2, 0, 1)
    assert_as_aer(circuit, SUMS, handmade_noise())
    nested = QuantumCircuit(3)
    nested.append(circuit.to_gate(), range(3))
    found = Estimator(noise_model=handmade_noise()).run([(circuit, SUMS), (nested, SUMS)]).result()
    np.testing.assert_allclose(found[0].data.evs, found[1].data.evs)


def test_a_changed_noise_model_takes_effect():
    model, circuit = NoiseModel(), QuantumCircuit(1)
    circuit.ry(angle := Parameter("a"), 0)
    estimator = Estimator(noise_model=model)
    network = EstimatorQNN(circuit=circuit, estimator=estimator, weight_params=[angle])
    for factor in 1, 0.9, 0.81:
        assert network.forward(None, [0])[0, 0] == pytest.approx(factor)
        assert estimator.run([(circuit, "Z", [0])]).result()[0].data.evs == pytest.approx(factor)
        model.add_all_qubit_quantum_error(depolarizing_error(0.1, 1), "ry", warnings=False)
    model.add_readout_error(ReadoutError(np.full((4, 4), 0.25)), [0, 1])
    with pytest.raises(QiskitError, match="joint readout error"):
        estimator.run([(circuit, "Z", [0])]).result()


def test_noisy_shots_have_aers_chances_and_its_readout_error():
    circuit, shots = transpiled(scrambled(3), [3, 0, 2]), 100_000
    qubits = circuit.layout.final_index_layout()
    expected = aer_chances(circuit, backend_noise(), qubits)
    circuit.add_register(ClassicalRegister(3, "c"))
    circuit.measure(qubits, range(3))
    result = Sampler(seed=0, noise_model=backend_noise()).run([circuit], shots=shots).result()
    found = np.bincount(result[0].data.c.array.ravel(), minlength=8) / shots
    assert (abs(found - expected) < 5 * np.sqrt(expected / shots)).all()


def in_pennylane(circuit):
    gates = {"rz": qml.RZ, "sx": qml.SX, "x": qml.X, "cx": qml.CNOT, "ry": qml.RY}
    for item in circuit.data:
        gates[item.name](*item.params, wires=[circuit.find_bit(q).index for q in item.qubits])


@pytest.mark.parametrize("name", ["default.mixed", "qdp.mixed"])
def test_pennylane_noise_gives_aers_numbers(name):
    circuit, device = transpiled(scrambled(3), [1, 0, 2]), qml.device(name, wires=3)

    def measured(model, *measurements):
        qnode = qml.QNode(
            lambda: in_pennylane(circuit) or list(map(qml.apply, measurements)), device
        )
        return qml.add_noise(qnode, pennylane_noise(model))()

    ideal_readout = NoiseModel.from_backend(backend(), readout_error=False)
    expected = aer_estimator(ideal_readout).run([(circuit, "IIZYX")]).result()[0].data.evs
    word = qml.X(0) @ qml.Y(1) @ qml.Z(2)
    assert measured(ideal_readout, qml.expval(word))[0] == pytest.approx(expected, abs=1e-9)
    chances, mean = measured(backend_noise(), qml.probs([2, 0]), qml.expval(qml.X(1)))
    np.testing.assert_allclose(chances, aer_chances(circuit, backend_noise(), [0, 2]), atol=1e-9)
    turned = circuit.copy()
    turned.h(1)  # The backend has no such gate, and so no error for it.
    assert mean == pytest.approx(aer_chances(turned, backend_noise(), [1]) @ [1, -1], abs=1e-9)
    with pytest.raises(ValueError, match="split_non_commuting"):
        measured(backend_noise(), qml.expval(qml.X(0) + qml.Z(0)))
    even = NoiseModel.from_backend(backend())
    both, *parts = measured(even, *map(qml.expval, (qml.X(0) + qml.Z(0), qml.X(0), qml.Z(0))))
    assert both == pytest.approx(sum(parts), abs=1e-12)


@pytest.mark.slow
def test_a_layer_with_pennylane_noise_is_replayed_and_has_qiskits_gradients():
    circuit, inputs, weights = classifier(2)
    circuit = QuantumCircuit(2)
    circuit.ry(inputs[0], 0)
    circuit.cx(0, 1)
    circuit.ry(weights[0], 1)
    circuit.cx(1, 0)

    def function(inputs, weights):
        qml.RY(inputs[:, 0], 0)
        qml.CNOT([0, 1])
        qml.RY(weights[0], 1)
        qml.CNOT([1, 0])
        return qml.expval(qml.Z(0))

    model = handmade_noise()
    qnode = qml.add_noise(qml.QNode(function, qml.device("qdp.mixed")), pennylane_noise(model))
    layer, values = qdp.nn.QuantumLayer(qnode, {"weights": (1,)}).double(), rows(4)[:, :1]
    for _ in range(2):  # The suite makes it an error if the second is not replayed.
        found = layer(torch.tensor(values))
    settings = {"input_params": inputs[:1], "weight_params": weights[:1], "observables": ["IZ"]}
    network = EstimatorQNN(circuit=circuit, estimator=Estimator(noise_model=model), **settings)
    given = values, layer.weights.detach().numpy()
    np.testing.assert_allclose(found.detach(), network.forward(*given)[:, 0], atol=1e-12)
    (gradient,) = torch.autograd.grad(found.sum(), layer.weights)
    np.testing.assert_allclose(gradient, network.backward(*given)[1].sum((0, 1)), atol=1e-12)
