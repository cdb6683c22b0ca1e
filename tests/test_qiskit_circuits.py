"""Qiskit's circuits, translated: against `Statevector`, and with measurements against Aer."""

import operator

import numpy as np
import pytest

pytest.importorskip("qiskit_machine_learning")
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister, transpile
from qiskit.circuit import (
    AnnotatedOperation,
    ControlModifier,
    Gate,
    InverseModifier,
    Parameter,
    PowerModifier,
    library,
)
from qiskit.circuit.classical import expr, types
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import (
    DensityMatrix,
    Kraus,
    SparseObservable,
    SparsePauliOp,
    random_clifford,
    random_statevector,
    random_unitary,
)
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError, amplitude_damping_error, depolarizing_error
from qiskit_circuits import (
    STANDARD,
    random_circuit,
    random_sums,
    scrambled,
    slopes,
    standard_gate,
    true_means,
)
from qiskit_machine_learning.circuit.library import raw_feature_vector

import qdp
from qdp.qiskit import Estimator, EstimatorQNN, Sampler, SamplerQNN, shallow_embedding

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:sp(lu|solve) ")
A, B, C, D = map(Parameter, "abcd")


def means(circuit, sums, values=()):
    return Estimator().run([(circuit, sums, values or None)]).result()[0].data.evs


def assert_as_statevector(operation):
    """On shuffled qubits, with and without its parameters bound."""
    count = operation.num_qubits + 1
    circuit, sums = scrambled(count), random_sums(count, 3, terms=8)
    circuit.append(operation, np.random.default_rng(1).permutation(count)[1:].tolist())
    values = np.linspace(0.4, 1.3, circuit.num_parameters).tolist()
    expected = true_means(circuit, sums, values)
    np.testing.assert_allclose(means(circuit, sums, values), expected, atol=1e-9)
    np.testing.assert_allclose(means(circuit.assign_parameters(values), sums), expected, atol=1e-9)
    if values:
        network = EstimatorQNN(circuit=circuit, observables=sums, weight_params=circuit.parameters)
        found = network.backward(None, values)[1][0]
        truth = slopes(lambda moved: true_means(circuit, sums, moved), np.array(values))
        np.testing.assert_allclose(found, truth, atol=1e-6)


@pytest.mark.parametrize("name", STANDARD)
def test_standard_gates(name):
    gate = standard_gate(name, [A, B, C, D])
    assert_as_statevector(gate)
    # A control shows the gate's global phase.
    assert_as_statevector(AnnotatedOperation(gate, [ControlModifier(1, 0), InverseModifier()]))
    if 0 < gate.num_qubits < 3:
        assert_as_statevector(gate.control(2, ctrl_state=1, annotated=False))


def custom():
    inner = QuantumCircuit(2, global_phase=A / 3)
    inner.rzx(A * B, 1, 0)
    inner.t(1)
    outer = QuantumCircuit(3, global_phase=0.4)
    outer.append(inner.to_gate(), [2, 0])
    outer.cu(B, 0.3, A, -B, 0, 1)
    return outer.to_gate()


class OnlyMatrix(Gate):
    def __init__(self, angle):
        super().__init__("only_matrix", 1, [angle])

    def __array__(self, dtype=None, copy=None):
        return library.RXGate(float(self.params[0])).to_matrix()


def evolution(*labels, time=A):
    return library.PauliEvolutionGate(SparsePauliOp(labels, np.linspace(0.5, 1, len(labels))), time)


def fixed():
    return custom().definition.assign_parameters([0.3, 0.8]).to_gate()


OPERATIONS = {
    "nested": custom,
    "nested, inverted": lambda: custom().inverse(),
    "nested, controlled": lambda: custom().control(2, ctrl_state="01", annotated=False),
    "annotated": lambda: fixed().control(1, annotated=True).inverse().control(2, ctrl_state=2),
    "annotated, with parameters": lambda: custom().control(1, annotated=True).inverse(),
    "whole power": lambda: AnnotatedOperation(library.CRYGate(A), PowerModifier(-3)),
    "root": lambda: AnnotatedOperation(fixed(), [PowerModifier(0.5), ControlModifier(1)]),
    "open CU": lambda: library.CUGate(A, B, C, D, ctrl_state=0),
    "only a matrix": lambda: OnlyMatrix(0.7),
    **{
        f"unitary on {n}": lambda n=n: library.UnitaryGate(random_unitary(2**n, n))
        for n in (1, 2, 3, 5)
    },
    "controlled unitary": lambda: library.UnitaryGate(random_unitary(4, 0)).control(
        2, ctrl_state=2, annotated=False
    ),
    "MCX": lambda: library.MCXGate(5, ctrl_state=11),
    "MCPhase": lambda: library.MCPhaseGate(A, 3),
    "MCMT": lambda: library.MCMTGate(library.RYGate(0.3), 2, 2),
    "diagonal": lambda: library.DiagonalGate(np.exp(1j * np.arange(32) ** 2).tolist()),
    "Pauli": lambda: library.PauliGate("XIYZ"),
    "QFT": lambda: library.QFTGate(5),
    "permutation": lambda: library.PermutationGate([2, 4, 3, 0, 1]),
    "multiplexer": lambda: library.UCRYGate([0.1, 0.9, 0.4, 2.0]),
    "Clifford": lambda: random_clifford(3, 0),
    "preparation": lambda: library.StatePreparation(random_statevector(8, 0)),
    "preparation, inverted": lambda: library.StatePreparation(random_statevector(4, 0)).inverse(),
    "preparation by label": lambda: library.StatePreparation("r1+"),
    "commuting evolution": lambda: evolution("XXI", "ZZI", "YYZ", "III"),
    "evolution": lambda: evolution("XIYI", "ZZII", "IIZI", "IIIX", time=2 * A * B),
    "wide evolution": lambda: evolution("XXIII", "IZZII", "IIXYI", "IIIZZ"),
    "controlled evolution": lambda: evolution("XI", "ZY", "II").control(2, ctrl_state=1),
    "inverted evolution": lambda: AnnotatedOperation(evolution("XI", "ZY"), InverseModifier()),
    "projector evolution": lambda: library.PauliEvolutionGate(
        [SparseObservable("+1"), SparsePauliOp("ZY")], A
    ),
    "Hamiltonian": lambda: library.HamiltonianGate(random_sums(2, 1)[0].to_matrix(), A),
    "ZZ map": lambda: library.zz_feature_map(3),
    "Pauli map": lambda: library.pauli_feature_map(3, paulis=["X", "YZ", "XYZ"], reps=1),
    "SU2": lambda: library.efficient_su2(3, reps=1),
    "excitations": lambda: library.excitation_preserving(3, "fsim", reps=1),
    "QAOA": lambda: library.qaoa_ansatz(SparsePauliOp(["ZZI", "IZZ"], [1, 0.5]), 2),
    "blueprint": lambda: library.ZZFeatureMap(3),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_other_operations(name):
    assert_as_statevector(OPERATIONS[name]())


@pytest.mark.parametrize("seed", range(8))
def test_random_circuits(seed):
    qubits = (1, 2, 3, 5, 7)[seed % 5]
    (circuit, _, _), sums = random_circuit(qubits, 30, seed), random_sums(qubits, 3, seed)
    rows = np.random.default_rng(seed).normal(size=(3, 1, 7))
    found = Estimator().run([(circuit, sums, rows)]).result()[0].data.evs
    np.testing.assert_allclose(found, [true_means(circuit, sums, r[0]) for r in rows], atol=1e-11)


def random_expression(generator, depth):
    if not depth:
        return (A, B, C)[generator.integers(3)]
    left, right = (random_expression(generator, depth - 1) for _ in range(2))
    number = round(generator.uniform(0.5, 2), 3)
    binary = [operator.add, operator.sub, operator.mul, operator.truediv]
    forms = [
        *(lambda f=f: f(left, right) for f in binary),
        *(lambda f=f: f(number, left) for f in binary),
        *(lambda f=f: f(left, number) for f in binary),
        *(getattr(left, name) for name in ("sin", "cos", "tan", "arctan", "abs", "conjugate")),
        lambda: -left,
        lambda: left**3,
        lambda: left.sin().exp(),
        lambda: (left.cos() + 2).log(),
        lambda: (left.sin() / 2).arcsin() - (right.sin() / 2).arccos(),
        lambda: (left.sin() + 2) ** right.cos(),
        lambda: number ** left.sin(),
        lambda: right * left.sign(),
        lambda: (1j * left) * (1j * right),
    ]
    return forms[generator.integers(len(forms))]()


def test_expressions_of_any_form():
    generator, values = np.random.default_rng(0), {A: 0.37, B: -1.21, C: 0.83}
    expressions = [random_expression(generator, 1 + n % 3) for n in range(150)]
    expressions = [e for e in expressions if e.parameters and abs(e.bind_all(values)) < 100]
    assert len(expressions) > 120
    for start in range(0, len(expressions), 6):
        circuit, some = QuantumCircuit(6), expressions[start : start + 6]
        for qubit, expression in enumerate(some):
            circuit.ry(expression, qubit)
        sums = [SparsePauliOp.from_sparse_list([("X", [n], 1)], 6) for n in range(len(some))]
        found = means(circuit, sums, [values[p] for p in circuit.parameters])
        np.testing.assert_allclose(found, np.sin([e.bind_all(values) for e in some]), atol=1e-9)


def test_a_parameters_name_is_only_text():
    odd, circuit = Parameter("I + __import__('os').abort()"), QuantumCircuit(1)
    circuit.ry(2 * odd * Parameter("E"), 0)
    assert means(circuit, "Z", [0.5, 0.25]) == pytest.approx(np.cos(0.25))


def test_amplitudes_are_loaded_by_the_encoder_with_gradients(kernel_runs):
    loader, ansatz, sums = (
        raw_feature_vector(8),
        library.efficient_su2(4, reps=1),
        random_sums(4, 2),
    )
    circuit = QuantumCircuit(4).compose(loader, [3, 0, 2]).compose(ansatz)
    settings = {"input_params": loader.parameters, "weight_params": ansatz.parameters}
    network = EstimatorQNN(circuit=circuit, observables=sums, input_gradients=True, **settings)
    values = np.random.default_rng(0).normal(size=8 + ansatz.num_parameters)
    values[2] = 0
    found = network.forward(values[:8], values[8:])
    assert len(kernel_runs) == 1
    np.testing.assert_allclose(found[0], true_means(circuit, sums, values), atol=1e-9)
    truth = slopes(lambda moved: true_means(circuit, sums, moved), values, 1e-4)
    found = np.concatenate(network.backward(values[:8], values[8:]), -1)
    np.testing.assert_allclose(found[0], truth, atol=1e-5)
    with pytest.raises(ValueError, match="row 1 is all zeros"):
        network.forward([values[:8], np.zeros(8)], values[8:])


def test_amplitudes_may_be_expressions_constants_and_several_registers():
    first = raw_feature_vector(4).assign_parameters([A, 2 * B + A, 0.5, 0])
    second = raw_feature_vector(2).assign_parameters([C, D])
    circuit = QuantumCircuit(4).compose(first, [2, 0]).compose(second, [1])
    circuit.initialize([0.6, 0.8j], 3)
    circuit, sums = circuit.compose(scrambled(4)), random_sums(4, 3)
    values = np.array([0.3, -0.4, 1.0, 2.0])
    np.testing.assert_allclose(
        means(circuit, sums, list(values)), true_means(circuit, sums, values)
    )
    settings = {"input_params": [A, B], "weight_params": [C, D], "input_gradients": True}
    found = EstimatorQNN(circuit=circuit, observables=sums, **settings).backward(
        *values.reshape(2, 2)
    )
    truth = slopes(lambda moved: true_means(circuit, sums, moved), values, 1e-4)
    np.testing.assert_allclose(np.concatenate(found, -1)[0], truth, atol=1e-5)


@pytest.mark.parametrize(("qubits", "layers"), [(1, 1), (3, 2), (4, 3)])
def test_the_shallow_embedding_loads_what_raw_feature_vector_would(qubits, layers):
    from qiskit.quantum_info import Statevector, state_fidelity

    rows = np.random.default_rng(0).random((2, 2**qubits))
    angles, fidelities = map(np.asarray, qdp.synthesize(rows, layers=layers, sweeps=30))
    for row, own, fidelity in zip(rows, angles, fidelities, strict=True):
        ours = Statevector(shallow_embedding(qubits, layers).assign_parameters(own.astype(float)))
        theirs = Statevector(raw_feature_vector(len(row)).assign_parameters(row))
        assert state_fidelity(ours, theirs) == pytest.approx(fidelity, abs=1e-5)
        assert fidelity > 0.99
    with pytest.raises(ValueError, match="layers must be a positive integer"):
        shallow_embedding(qubits, 0)


def test_resets_and_channels_give_the_density_matrix():
    circuit, sums = scrambled(3), random_sums(3, 4, terms=20)
    circuit.reset(1)
    circuit.compose(scrambled(3, 1), inplace=True)
    circuit.initialize([0.6, 0, 0, 0.8j], [2, 0])
    circuit.cx(0, 1)
    noisy = circuit.copy()
    noisy.append(Kraus(amplitude_damping_error(0.3).tensor(depolarizing_error(0.2, 1))), [1, 2])
    noisy.append(amplitude_damping_error(0.2), [0])
    noisy.reset(2)
    for each in circuit, noisy:
        expected = [DensityMatrix(each).expectation_value(own).real for own in sums]
        np.testing.assert_allclose(means(each, sums), expected, atol=1e-9)


def test_many_resets_take_no_more_wires():
    circuit, sums = QuantumCircuit(2), random_sums(2, 3)
    for seed in range(40):
        circuit.reset(0)
        circuit.compose(scrambled(2, seed), inplace=True)
    expected = [DensityMatrix(circuit).expectation_value(each).real for each in sums]
    np.testing.assert_allclose(means(circuit, sums), expected, atol=1e-12)


def test_a_measured_qubit_keeps_only_its_mean_along_z():
    circuit = QuantumCircuit(2, 1)
    circuit.ry(0.7, [0, 1])
    circuit.measure(0, 0)
    expected = [np.cos(0.7), 0, np.sin(0.7)]
    np.testing.assert_allclose(means(circuit, ["IZ", "IX", "XI"]), expected, atol=1e-12)


def test_teleportation_has_a_gradient():
    circuit = QuantumCircuit(3, 2)
    circuit.ry(A, 0)
    circuit.h(1)
    circuit.cx([1, 0], [2, 1])
    circuit.h(0)
    circuit.measure([0, 1], [0, 1])
    with circuit.if_test((1, True)):
        circuit.x(2)
    with circuit.if_test((0, True)):
        circuit.z(2)
    network = EstimatorQNN(circuit=circuit, observables=["ZII", "XII"], weight_params=[A])
    np.testing.assert_allclose(network.forward(None, 0.4), [[np.cos(0.4), np.sin(0.4)]])
    np.testing.assert_allclose(network.backward(None, 0.4)[1], [[[-np.sin(0.4)], [np.cos(0.4)]]])


def dynamic_circuit(seed):
    generator, bits = np.random.default_rng(seed), ClassicalRegister(2, "c")
    circuit = QuantumCircuit(QuantumRegister(2), bits, ClassicalRegister(2, "d"))

    def some(count, depth):
        for kind in generator.integers(9 if depth else 5, size=count):
            qubit, bit = generator.integers(2, size=2).tolist()
            if kind < 3:
                circuit.ry(generator.uniform(0.5, 2.5), qubit)
                circuit.cx(qubit, 1 - qubit)
            elif kind == 3:
                circuit.measure(qubit, bit)
            elif kind == 4:
                circuit.reset(qubit)
            elif kind == 8:
                with circuit.switch(bits) as case:
                    for values in (1, 2), (case.DEFAULT,):
                        with case(*values):
                            some(1, 0)
            else:
                either = expr.logic_or(expr.logic_not(bits[0]), expr.greater(bits, 2))
                with circuit.if_test(
                    [(bits[bit], qubit), (bits, bit + 1), either][kind - 5]
                ) as other:
                    some(2, depth - 1)
                with other:
                    some(1, 0)

    circuit.ry(1.3, [0, 1])
    circuit.measure(0, seed % 2)
    some(3, 1 + (seed % 4 == 3))
    circuit.measure([0, 1], [2, 3])
    return circuit


def frequencies(counts, bits):
    found = np.zeros(2**bits)
    for key, count in counts.items():
        found[int(key.replace(" ", ""), 2)] = count
    return found / found.sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "is_noisy"), [*((n, False) for n in range(24)), *((n, True) for n in range(8))]
)
def test_dynamic_circuits_agree_with_aer(seed, is_noisy):
    circuit, shots, model = dynamic_circuit(seed), 20_000, NoiseModel() if is_noisy else None
    if is_noisy:
        model.add_all_qubit_quantum_error(amplitude_damping_error(0.2), ["ry", "measure"])
        model.add_quantum_error(depolarizing_error(0.3, 1), "reset", [0])
        model.add_all_qubit_readout_error(ReadoutError([[0.9, 0.1], [0.25, 0.75]]))
    counts = AerSimulator(noise_model=model).run(circuit, shots=shots, seed_simulator=0).result()
    expected, sampler = (
        frequencies(counts.get_counts(), 4),
        Sampler(default_shots=None, seed=0, noise_model=model),
    )
    exact = SamplerQNN(circuit=circuit, sampler=sampler, interpret=int, output_shape=16)
    drawn = sampler.run([circuit], shots=shots).result()[0].join_data().get_counts()
    chances = exact.forward(None, None)[0]
    for found in expected, frequencies(drawn, 4):
        assert (abs(found - chances) <= 5 * np.sqrt(chances / shots) + 1e-12).all()


def test_loops_are_unrolled_and_boxes_opened():
    circuit = QuantumCircuit(1)
    with circuit.for_loop(range(1, 4)) as number:
        circuit.ry(number * A, 0)
    with circuit.box():
        circuit.ry(0.1, 0)
    assert means(circuit, "Z", [0.2]) == pytest.approx(np.cos(1.3))


def test_idle_qubits_cost_nothing():
    circuit, sums = scrambled(3), random_sums(3, 3)
    line = [[n, n + 1] for n in range(126)]
    wide = transpile(
        circuit, None, ["cx", "u"], line, initial_layout=[90, 88, 91], seed_transpiler=0
    )
    moved = [each.apply_layout(wide.layout) for each in sums]
    np.testing.assert_allclose(means(wide, moved), true_means(circuit, sums), atol=1e-9)
    assert list(means(wide, ["I" * 126 + letter for letter in "XYZ"])) == [0, 0, pytest.approx(1)]


def test_a_circuit_is_translated_once_and_a_changed_one_again(monkeypatch):
    from qdp.qiskit import simulation

    made, usual = [], simulation.Wiring
    monkeypatch.setattr(simulation, "Wiring", lambda *given: made.append(1) or usual(*given))
    inner, matrix = QuantumCircuit(1), library.UnitaryGate(random_unitary(2, 5))
    inner.rx(0.31, 0)
    circuit, sums, hamiltonian = scrambled(2, 77), random_sums(2, 2, terms=9), evolution("XZ", "ZZ")
    circuit.ry(B, 0)
    for operation, qubits in (inner.to_gate(), [1]), (matrix, [0]), (hamiltonian, [0, 1]):
        circuit.append(operation, qubits, copy=False)
    changes = [
        lambda: circuit.h(1),
        lambda: circuit.data.__setitem__(0, (library.UGate(0.1, 0.2, 0.3), [0], [])),
        lambda: circuit.data.__setitem__(0, (library.UGate(0.1 + 1e-10, 0.2, 0.3), [0], [])),
        lambda: circuit.data[4].operation.definition.y(0),
        lambda: circuit.data.__setitem__(5, (library.UnitaryGate(random_unitary(2, 6)), [0], [])),
        lambda: circuit.data[6].operation.operator.coeffs.__setitem__(0, 2),
        lambda: circuit.assign_parameters({A: Parameter("z")}, inplace=True),
    ]
    for count, change in enumerate(changes, 1):
        change()
        for values in [0.4, 0.9], [1.1, 0.2]:
            expected = true_means(circuit, sums, values)
            np.testing.assert_allclose(means(circuit, sums, values), expected, atol=1e-13, rtol=0)
        assert len(made) == count
    for values in [0.4, 0.9], [1.1, 0.2]:
        bound = library.zz_feature_map(2).assign_parameters(values)
        np.testing.assert_allclose(means(bound, sums), true_means(bound, sums), atol=1e-12)
    assert len(made) == len(changes) + 1


def test_what_cannot_run_is_refused_by_name():
    def holding(operation):
        circuit = QuantumCircuit(operation.num_qubits)
        circuit.append(operation, circuit.qubits)
        return circuit

    loop, stored, broken = QuantumCircuit(1, 1), QuantumCircuit(1, 1), QuantumCircuit(1)
    with loop.while_loop((0, 0)):
        loop.measure(0, 0)
    stored.add_var("flag", expr.lift(True, types.Bool()))
    with broken.for_loop(range(2)):
        broken.break_loop()
    chain = ["I" * n + pair + "I" * (10 - n) for n in range(11) for pair in ("XX", "ZI")]
    refusals = {
        "while_loop": loop,
        "store": stored,
        "break_loop": broken,
        "mystery": holding(Gate("mystery", 1, [])),
        "only_matrix": holding(OnlyMatrix(A)),
        "is complex": holding(library.RXGate(1j * A)),
        "not whole": holding(AnnotatedOperation(library.RXGate(A), PowerModifier(0.5))),
        "PauliEvolutionGate .* 12 qubits": holding(evolution(*chain)),
    }
    for name, circuit in refusals.items():
        with pytest.raises(QiskitError, match=name):
            means(circuit, "Z" * circuit.num_qubits, [0.5] * circuit.num_parameters)
