"""The networks, the connector, the models and the kernels, against Qiskit Machine Learning's."""

import copy
import io
import pickle
import pickletools
import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("qiskit_machine_learning")
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector, library
from qiskit.exceptions import QiskitError
from qiskit.primitives import StatevectorEstimator, StatevectorSampler
from qiskit.quantum_info import SparsePauliOp
from qiskit.transpiler import generate_preset_pass_manager
from qiskit_circuits import (
    aer_chances,
    aer_estimator,
    backend,
    backend_noise,
    classifier,
    random_circuit,
    random_sums,
    slopes,
    transpiled,
)
from qiskit_machine_learning import (
    QiskitMachineLearningError,
    algorithms,
    connectors,
    kernels,
    neural_networks,
    optimizers,
)
from qiskit_machine_learning.circuit.library import raw_feature_vector
from qiskit_machine_learning.gradients import SPSAEstimatorGradient
from qiskit_machine_learning.kernels.algorithms import QuantumKernelTrainer
from qiskit_machine_learning.primitives import QMLSampler
from qiskit_machine_learning.state_fidelities import ComputeUncompute
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

import qdp.qiskit as ours
from qdp.qiskit import simulation

GENERATOR = np.random.default_rng(0)
X = GENERATOR.random((12, 2))
Y = (X.sum(1) > 1).astype(int)


def settings_of(circuit, inputs, weights, **more):
    return {"circuit": circuit, "input_params": inputs, "weight_params": weights, **more}


def values_for(network, *batch):
    generator = np.random.default_rng(1)
    return generator.normal(size=(*batch, network.num_inputs)), generator.normal(
        size=network.num_weights
    )


def dense(array):
    return array.todense() if hasattr(array, "todense") else array


def assert_same(first, second, *given, tolerance=1e-9):
    found, expected = ((n.forward(*given), *n.backward(*given)) for n in (first, second))
    for ours_, theirs in zip(found, expected, strict=True):
        assert type(ours_) is type(theirs)
        if theirs is not None:
            np.testing.assert_allclose(dense(ours_), dense(theirs), atol=tolerance, strict=True)


NETWORKS = {
    "means": ("EstimatorQNN", {"observables": random_sums(2, 3)}),
    "default mean": ("EstimatorQNN", {"input_gradients": False}),
    "more means than weights": ("EstimatorQNN", {"observables": random_sums(2, 9, terms=1)}),
    "chances": ("SamplerQNN", {}),
    "parity": ("SamplerQNN", {"interpret": lambda n: n.bit_count() % 2, "output_shape": 2}),
    "pairs": ("SamplerQNN", {"interpret": lambda n: (n % 2, n > 2), "output_shape": (2, 3)}),
    "sparse": ("SamplerQNN", {"sparse": True}),
}


def both(name):
    kind, options = NETWORKS[name]
    settings = settings_of(*classifier(2), **{"input_gradients": True, **options})
    return [getattr(module, kind)(**settings) for module in (ours, neural_networks)]


@pytest.mark.parametrize("name", [name for name in NETWORKS if name != "pairs"])
@pytest.mark.parametrize("batch", [(), (3,), (2, 2)])
def test_networks_give_qiskits_values_and_jacobians(name, batch, kernel_runs):
    first, second = both(name)
    assert_same(first, second, *values_for(first, *batch))
    assert kernel_runs


def test_outputs_may_have_several_axes_or_be_many():
    first, second = both("pairs")
    first.set_interpret(pairs := lambda n: (n % 2, n // 3), (2, 3))
    second.set_interpret(pairs, (2, 3))
    assert_same(first, second, *values_for(first, 2))
    circuit, given = library.real_amplitudes(9, reps=1), (None, np.linspace(0, 3, 18))
    plain = ours.SamplerQNN(**settings_of(circuit, [], circuit.parameters))
    expected = np.bincount(np.arange(512) ** 2 % 300, plain.forward(*given)[0], 300)
    plain.set_interpret(lambda n: n * n % 300, 300)
    np.testing.assert_allclose(plain.forward(*given)[0], expected, atol=1e-14)
    plain.set_interpret(int, 5)
    with pytest.raises(QiskitMachineLearningError, match=r"outcome 5 .* output shape"):
        plain.forward(*given)


@pytest.mark.parametrize("seed", range(4))
def test_random_networks_have_the_slopes_of_statevector(seed, monkeypatch):
    monkeypatch.setattr(simulation, "_BLOCK_BYTES", 1200)  # Two rows at a time.
    kind, options = (
        ("SamplerQNN", {}) if seed % 2 else ("EstimatorQNN", {"observables": random_sums(4, 2)})
    )
    settings = settings_of(*random_circuit(4, 20, seed), input_gradients=True, **options)
    first, second = (getattr(module, kind)(**settings) for module in (ours, neural_networks))
    inputs, weights = values_for(first, 3)
    np.testing.assert_allclose(
        first.forward(inputs, weights), second.forward(inputs, weights), atol=1e-9
    )
    by_inputs, by_weights = first.backward(inputs, weights)
    np.testing.assert_allclose(
        by_inputs, slopes(lambda x: second.forward(x, weights), inputs), atol=1e-5
    )
    np.testing.assert_allclose(
        by_weights, slopes(lambda w: second.forward(inputs, w), weights), atol=1e-5
    )


@pytest.mark.parametrize("kind", ["EstimatorQNN", "SamplerQNN"])
def test_networks_without_inputs_or_weights(kind):
    circuit = library.real_amplitudes(2, reps=1)
    for each, inputs, weights, given in [
        (circuit, circuit.parameters, None, (X.reshape(6, 4), None)),
        (circuit, None, circuit.parameters, (None, X[:2].ravel())),
        (circuit.assign_parameters(X[:2].ravel()), None, None, (None, None)),
    ]:
        settings = settings_of(each, inputs, weights, input_gradients=True)
        first, second = (getattr(m, kind)(**settings) for m in (ours, neural_networks))
        if inputs or weights or kind == "EstimatorQNN":
            assert_same(first, second, *given)
    with pytest.raises(QiskitMachineLearningError, match="weights is None"):
        getattr(ours, kind)(**settings_of(*classifier(2))).forward(X, None)


def test_changed_observables_take_effect():
    sums = [SparsePauliOp("ZI")]
    network = ours.EstimatorQNN(**settings_of(*classifier(2), observables=sums))
    before = network.forward(*values_for(network))
    sums[0].coeffs[0] = 3
    np.testing.assert_allclose(network.forward(*values_for(network)), 3 * before)


def test_another_primitive_or_gradient_is_used_as_the_parent_uses_it(kernel_runs):
    for kind, name, primitive in (
        ("EstimatorQNN", "estimator", StatevectorEstimator),
        ("SamplerQNN", "sampler", StatevectorSampler),
    ):
        settings = settings_of(*classifier(2), **{name: primitive(seed=3)})
        first, second = (getattr(m, kind)(**settings) for m in (ours, neural_networks))
        assert_same(first, second, *values_for(first, 2), tolerance=0)
        later = getattr(ours, kind)(**settings_of(*classifier(2)))
        setattr(later, name, primitive(seed=3))
        given = values_for(first, 2)
        np.testing.assert_array_equal(later.forward(*given), second.forward(*given))
    assert not kernel_runs
    first, second = (
        m.EstimatorQNN(
            **settings_of(*classifier(2)),
            gradient=SPSAEstimatorGradient(StatevectorEstimator(), 0.01, seed=0),
        )
        for m in (ours, neural_networks)
    )
    assert_same(first, second, *values_for(first, 2))


def test_our_primitives_bring_their_precision_and_shots():
    settings = settings_of(*classifier(2), observables=random_sums(2, 2))
    exact = ours.EstimatorQNN(**settings, estimator=ours.Estimator())
    given = values_for(exact, 4)
    assert_same(exact, neural_networks.EstimatorQNN(**settings), *given)
    theirs = neural_networks.EstimatorQNN(
        **settings, estimator=StatevectorEstimator(seed=2), default_precision=0.1
    )
    for estimator, precision in (
        (ours.Estimator(seed=2), 0.1),
        (ours.Estimator(default_precision=0.1, seed=2), None),
    ):
        network = ours.EstimatorQNN(**settings, estimator=estimator, default_precision=precision)
        assert_same(network, theirs, *given)
    exact, sampler = (
        ours.SamplerQNN(**settings_of(*classifier(2))),
        ours.Sampler(default_shots=5000, seed=0),
    )
    drawn = ours.SamplerQNN(**settings_of(*classifier(2)), sampler=sampler)
    assert_same(drawn, exact, *given, tolerance=0.04)
    found = drawn.forward(*given)
    assert (
        np.allclose(found * 5000, np.rint(found * 5000)) and (found == drawn.forward(*given)).all()
    )
    assert abs(drawn.backward(*given)[1] - exact.backward(*given)[1]).max() > 1e-4


@pytest.mark.parametrize("is_measured_first", [False, True])
def test_transpiled_networks_keep_their_layout(is_measured_first):
    circuit, inputs, weights = classifier(3)
    manager = generate_preset_pass_manager(
        1, backend(), initial_layout=[4, 1, 2], seed_transpiler=0
    )
    plain = ours.SamplerQNN(**settings_of(circuit, inputs, weights))
    given, start = (
        values_for(plain, 2),
        circuit.measure_all(False) if is_measured_first else circuit,
    )
    for settings in {"circuit": manager.run(start)}, {"circuit": start, "pass_manager": manager}:
        settings |= {"input_params": inputs, "weight_params": weights}
        assert_same(ours.SamplerQNN(**settings), plain, *given)
        found = ours.SamplerQNN(**settings, sampler=QMLSampler()).forward(*given)
        np.testing.assert_allclose(found, plain.forward(*given), atol=1e-9)
    for sums in None, random_sums(3, 2):
        settings = settings_of(circuit, inputs, weights, observables=sums)
        assert_same(
            ours.EstimatorQNN(**settings, pass_manager=manager),
            ours.EstimatorQNN(**settings),
            *given,
        )


def test_noisy_networks_have_aers_values_and_slopes():
    (circuit, inputs, weights), model = classifier(2), backend_noise()
    circuit = transpiled(circuit, [3, 1])
    settings, qubits = settings_of(circuit, inputs, weights), circuit.layout.final_index_layout()
    sums = [each.apply_layout(circuit.layout) for each in random_sums(2, 2)]
    first = ours.EstimatorQNN(
        **settings, observables=sums, estimator=ours.Estimator(noise_model=model)
    )
    second = neural_networks.EstimatorQNN(
        **settings, observables=sums, estimator=aer_estimator(model), default_precision=0
    )
    x, w = values_for(first, 2)
    np.testing.assert_allclose(first.forward(x, w), second.forward(x, w), atol=1e-9)
    np.testing.assert_allclose(
        first.backward(x, w)[1], slopes(lambda w: second.forward(x, w), w), atol=1e-7
    )

    def chances(w):
        return aer_chances(circuit.assign_parameters([*x[0], *w]), model, qubits)

    network = ours.SamplerQNN(
        **settings, sampler=ours.Sampler(default_shots=None, noise_model=model)
    )
    np.testing.assert_allclose(network.forward(x, w)[0], chances(w), atol=1e-9)
    np.testing.assert_allclose(network.backward(x, w)[1][0], slopes(chances, w), atol=1e-7)


def step(layer, inputs):
    inputs = inputs.clone().requires_grad_()
    outputs = layer(inputs)
    weights = torch.arange(outputs.numel(), device=outputs.device).cos().view(outputs.shape)
    (outputs * weights).sum().backward()
    return outputs, inputs.grad, layer.weight.grad


@pytest.mark.parametrize("name", ["means", "default mean", "chances", "parity", "sparse"])
@pytest.mark.parametrize("batch", [(), (3,)])
def test_the_connector_gives_qiskits_results_in_one_pass_each_way(name, batch, device, kernel_runs):
    first, second = both(name)
    theirs, layer = (
        connectors.TorchConnector(second, sparse=False),
        ours.TorchConnector(first, sparse=False),
    )
    layer.to(device).load_state_dict(theirs.state_dict())
    inputs = torch.tensor(values_for(first, *batch)[0], dtype=torch.float32)
    found = step(layer, inputs.to(device))
    assert len(kernel_runs) == 2 and found[0].device == device
    torch.testing.assert_close(found, step(theirs, inputs), check_device=False)
    theirs.load_state_dict(layer.state_dict())


def test_the_connector_is_precise_differentiable_twice_and_takes_any_batch():
    first, second = both("means")
    layer, inputs = ours.TorchConnector(first), 300 * torch.tensor(X, dtype=torch.float32)
    expected = second.forward(inputs.numpy(), layer.weight.detach().numpy())
    np.testing.assert_allclose(layer(inputs).detach(), expected, atol=1e-6)
    assert layer(inputs.double()).dtype == torch.float32 and layer(inputs[:0]).shape == (0, 3)
    assert layer(inputs.view(3, 4, 2)).equal(layer(inputs).view(3, 4, 3))
    torch.testing.assert_close(torch.vmap(layer)(inputs), layer(inputs))
    assert torch.autograd.gradgradcheck(layer.double(), torch.tensor(X[:2], requires_grad=True))
    with pytest.raises(QiskitMachineLearningError, match="2 inputs"):
        layer(torch.ones(3))
    circuit = library.real_amplitudes(2, reps=1)
    assert ours.TorchConnector(
        ours.SamplerQNN(**settings_of(circuit, [], circuit.parameters))
    )().shape == (4,)


@pytest.mark.parametrize(
    "first_use",
    [
        lambda layer, inputs: torch.inference_mode()(layer)(inputs),
        pytest.param(
            lambda layer, inputs: torch.compile(layer, backend="eager")(inputs),
            marks=pytest.mark.slow,
        ),
        pytest.param(
            lambda layer, inputs: torch.export.export(layer, (0 * inputs,)).module()(inputs),
            marks=pytest.mark.slow,
        ),
    ],
    ids=["inference", "compile", "export"],
)
def test_the_connector_trains_after_any_first_use(first_use):
    first, second = (ours.TorchConnector(both("parity")[0], np.ones(4)) for _ in range(2))
    inputs = torch.tensor(X).float()
    torch.testing.assert_close(first_use(first, inputs), second(inputs))
    torch.testing.assert_close(step(first, inputs), step(second, inputs))


def test_the_connector_respects_a_subclass_and_a_foreign_network():
    class Doubled(ours.EstimatorQNN):
        def _forward(self, input_data, weights):
            return 2 * super()._forward(input_data, weights)

    kinds, inputs = (
        (ours.EstimatorQNN, Doubled, neural_networks.EstimatorQNN),
        torch.tensor(X).float(),
    )
    plain, doubled, foreign = (
        ours.TorchConnector(k(**settings_of(*classifier(2))), np.ones(4))(inputs) for k in kinds
    )
    torch.testing.assert_close((doubled, foreign), (2 * plain, plain))


def parts():
    return {
        "feature_map": library.zz_feature_map(2, 1),
        "ansatz": library.real_amplitudes(2, reps=1),
        "initial_point": np.ones(4),
    }


@pytest.mark.parametrize("kind", ["VQC", "VQR"])
@pytest.mark.parametrize("optimizer", [optimizers.COBYLA, optimizers.L_BFGS_B])
def test_models_train_as_qiskits_do(kind, optimizer, kernel_runs):
    count = 12 if optimizer is optimizers.COBYLA else 2
    # Every weight must count, or COBYLA would choose between ties by their rounding.
    more = {"interpret": lambda n: n.bit_count() % 2, "output_shape": 2} if kind == "VQC" else {}
    first, second = (
        getattr(m, kind)(**parts(), **more, optimizer=optimizer(maxiter=count)).fit(X, Y)
        for m in (ours, algorithms)
    )
    assert kernel_runs
    np.testing.assert_allclose(first.weights, second.weights, atol=1e-5)
    np.testing.assert_allclose(first.predict(X), second.predict(X), atol=1e-5)


def test_models_keep_a_pass_managers_layout_and_every_option():
    manager = generate_preset_pass_manager(1, backend(), initial_layout=[3, 1], seed_transpiler=0)
    for kind, more in (
        (ours.VQC, {}),
        (ours.VQR, {}),
        (ours.VQR, {"observable": SparsePauliOp("XZ")}),
    ):
        networks = (
            kind(**parts(), **more, pass_manager=each).neural_network for each in (manager, None)
        )
        assert_same(*networks, X, np.ones(4))
    model = ours.VQC(**parts(), interpret=lambda n: n // 2)
    assert model.neural_network.interpret(2) == 1
    with pytest.warns(UserWarning, match="Pass output_shape=3"):
        ours.VQC(**parts(), optimizer=optimizers.COBYLA(6)).fit(X, np.arange(12) % 3)


def test_scikit_learn_clones_and_cross_validates_them():
    labels, model = np.array(["no", "yes"])[Y], ours.VQC(**parts(), optimizer=optimizers.COBYLA(15))
    scores = cross_val_score(
        make_pipeline(MinMaxScaler(), model),
        X,
        labels,
        cv=2,
        scoring="accuracy",
        error_score="raise",
    )
    assert len(scores) == 2 and not model.__sklearn_is_fitted__()
    grid = {"loss": ["absolute_error", "squared_error"], "initial_point": [None]}
    best = GridSearchCV(model, grid, cv=2, error_score="raise").fit(X, labels).best_estimator_
    assert list(best.classes_) == ["no", "yes"] and type(best.loss).__name__[0] == "L"
    best.warm_start = True
    assert clone(best).warm_start and clone(best).initial_point is None
    regressor = ours.VQR(**parts(), optimizer=optimizers.COBYLA(15))
    assert np.isfinite(cross_val_score(regressor, X, X[:, 0], cv=2, error_score="raise")).all()
    first, second = (
        algorithms.QSVC(quantum_kernel=m.FidelityQuantumKernel(feature_map=parts()["feature_map"]))
        for m in (ours, kernels)
    )
    assert list(cross_val_score(first, X, Y, cv=2)) == list(cross_val_score(second, X, Y, cv=2))


def test_qiskits_own_tools_take_the_networks():
    first, second = both("chances")
    samples = {"weight_samples": X.reshape(6, 4)[:2], "input_samples": X[:3]}
    found, expected = (
        neural_networks.EffectiveDimension(n, **samples).get_effective_dimension(5000)
        for n in (first, second)
    )
    assert found == pytest.approx(expected)
    options = {"optimizer": optimizers.L_BFGS_B(maxiter=1), "initial_point": np.ones(4)}
    found, expected = (
        algorithms.NeuralNetworkClassifier(n, **options).fit(X[:6], Y[:6]).weights
        for n in both("parity")
    )
    np.testing.assert_allclose(found, expected, atol=1e-7)


def test_used_models_are_saved_by_public_names_and_load_again(tmp_path):
    model = ours.VQC(**parts(), optimizer=optimizers.COBYLA(8), sampler=ours.Sampler(seed=1)).fit(
        X, Y
    )
    model.to_dill(tmp_path / "model")
    np.testing.assert_array_equal(
        ours.VQC.from_dill(tmp_path / "model").predict_proba(X), model.predict_proba(X)
    )
    layer, inputs, saved = (
        ours.TorchConnector(both("means")[0]),
        torch.tensor(X).float(),
        io.BytesIO(),
    )
    expected = layer(inputs)
    torch.save(layer, saved)
    for other in torch.load(io.BytesIO(saved.getvalue()), weights_only=False), copy.deepcopy(layer):
        assert other(inputs).equal(expected) and other.neural_network._differentiates_on_engine
    kernel = ours.FidelityQuantumKernel(feature_map=parts()["feature_map"])
    for data in (
        (tmp_path / "model").read_bytes(),
        pickle.dumps((layer, kernel, ours.VQR(**parts()))),
    ):
        texts = {text for _, text, _ in pickletools.genops(data) if isinstance(text, str)}
        assert {text for text in texts if text.startswith("qdp.")} == {"qdp.qiskit"}


@pytest.mark.parametrize("duplicates", ["all", "off_diagonal", "none"])
def test_kernels_give_qiskits_matrices(duplicates, kernel_runs):
    settings = {"feature_map": library.zz_feature_map(2), "evaluate_duplicates": duplicates}
    first, second = (m.FidelityQuantumKernel(**settings) for m in (ours, kernels))
    for given in (X[[0, 1, 2, 0]],), (X[:3], X[2:4]), (X[0], X[1]), (X[:2], X[:2]):
        np.testing.assert_allclose(
            first.evaluate(*given), second.evaluate(*given), atol=1e-9, strict=True
        )
    assert len(kernel_runs) == 6
    with pytest.raises(ValueError, match="dimensions"):
        first.evaluate(np.ones((2, 3)))


@pytest.mark.parametrize("block_bytes", [1 << 27, 20_000])
def test_a_large_kernel_is_made_in_blocks(block_bytes, monkeypatch):
    monkeypatch.setattr(simulation, "_BLOCK_BYTES", block_bytes)
    rows = np.random.default_rng(0).normal(size=(301, 4))
    kernel, states = (
        ours.FidelityQuantumKernel(feature_map=raw_feature_vector(4)),
        rows / np.linalg.norm(rows, axis=1)[:, None],
    )
    found = kernel.evaluate(rows)
    np.testing.assert_allclose(found, (states @ states.T) ** 2, atol=1e-13)
    assert (found == found.T).all()
    np.testing.assert_allclose(kernel.evaluate(rows[:170], rows[20:]), found[:170, 20:], atol=1e-13)


def test_kernels_take_our_samplers_shots_and_noise(kernel_runs):
    def matrix(sampler, kind=ours.FidelityQuantumKernel, **options):
        fidelity = ComputeUncompute(sampler, **options)
        return kind(
            feature_map=library.zz_feature_map(2), fidelity=fidelity, enforce_psd=False
        ).evaluate(X[:4])

    exact, drawn = (
        matrix(ours.Sampler(default_shots=None)),
        matrix(ours.Sampler(default_shots=4000, seed=0)),
    )
    assert (
        0 < abs(drawn - exact).max() < 0.04 and (drawn == drawn.T).all() and len(kernel_runs) == 2
    )
    noisy = matrix(ours.Sampler(default_shots=None, noise_model=backend_noise()))
    circuit = library.zz_feature_map(2)
    circuit = circuit.assign_parameters(X[1]).compose(circuit.assign_parameters(X[3]).inverse())
    assert noisy[1, 3] == pytest.approx(aer_chances(circuit, backend_noise(), [0, 1])[0], abs=1e-9)
    local = matrix(StatevectorSampler(seed=0), kernels.FidelityQuantumKernel, local=True)
    np.testing.assert_array_equal(matrix(ours.Sampler(seed=0), local=True), local)
    circuit = library.zz_feature_map(2)
    circuit.reset(0)
    with pytest.raises(QiskitError, match="needs pure states"):
        ours.FidelityQuantumKernel(feature_map=circuit).evaluate(X)


def test_a_kernel_is_trained_as_qiskits_is(kernel_runs):
    weights, circuit = ParameterVector("w", 2), QuantumCircuit(2)
    circuit.ry(weights[0], 0)
    circuit.rx(weights[1], 1)
    circuit.compose(library.zz_feature_map(2, 1), inplace=True)
    made = (
        m.TrainableFidelityQuantumKernel(feature_map=circuit, training_parameters=weights)
        for m in (ours, kernels)
    )
    found, expected = (
        QuantumKernelTrainer(k, optimizer=optimizers.COBYLA(4), initial_point=[0.3, 0.6]).fit(
            X[:6], Y[:6]
        )
        for k in made
    )
    assert found.optimal_value == pytest.approx(expected.optimal_value, abs=1e-3) and kernel_runs
    np.testing.assert_allclose(
        found.quantum_kernel.evaluate(X[:2], X[2:5]),
        expected.quantum_kernel.evaluate(X[:2], X[2:5]),
        atol=1e-3,
    )


ALONE = """
import sys
import numpy as np
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_aer.noise import NoiseModel
from qiskit_machine_learning.optimizers import L_BFGS_B
from qdp.qiskit import VQC, VQR, Estimator, FidelityQuantumKernel, Sampler, shallow_embedding

x, y, model = np.eye(2), np.arange(2), NoiseModel.from_backend(GenericBackendV2(2))
parts = dict(feature_map=zz_feature_map(2), ansatz=real_amplitudes(2), optimizer=L_BFGS_B(2, 1))
VQC(**parts, sampler=Sampler(noise_model=model)).fit(x, y)
VQR(**parts, estimator=Estimator()).fit(x, y)
FidelityQuantumKernel(feature_map=zz_feature_map(2)).evaluate(x)
Sampler().run([(shallow_embedding(2, 1).measure_all(False), np.ones(6))]).result()
print(*{"torch", "pennylane", "jax", "qiskit"} & sys.modules.keys())
"""


@pytest.mark.slow
def test_nothing_but_the_connector_and_the_noise_loads_torch_or_pennylane():
    done = subprocess.run([sys.executable, "-c", ALONE], capture_output=True, text=True)
    assert done.stdout.split() == ["qiskit"], done.stderr
