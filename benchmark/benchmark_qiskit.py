"""qdp.qiskit against Qiskit's own classes. Each job is one script, with only its import changed."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from qiskit import transpile
from qiskit.circuit.library import efficient_su2, real_amplitudes, zz_feature_map
from qiskit.primitives import StatevectorEstimator
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import SparsePauliOp, random_pauli_list
from qiskit_aer.noise import NoiseModel
from qiskit_aer.primitives import EstimatorV2
from qiskit_machine_learning import algorithms, connectors, kernels, neural_networks, optimizers
from sklearn.datasets import load_iris
from sklearn.preprocessing import minmax_scale

import qdp.qiskit as ours
from harness import contest, flags, machine, results
from harness.contest import Contenders

TOLERANCE = 1e-5


class Job(NamedTuple):
    make: Callable[..., Contenders]
    sizes: dict[str, int]
    target: float


def aer(**options: Any) -> EstimatorV2:
    return EstimatorV2(options={"backend_options": options})


def training_step(qubits: int, layers: int, batch: int, is_noisy: bool = False) -> Contenders:
    feature_map, ansatz = zz_feature_map(qubits), real_amplitudes(qubits, reps=layers)
    circuit, observable = feature_map.compose(ansatz), SparsePauliOp("Z" * qubits)
    estimators = {"qdp": None, "default estimator": None, "Aer": aer()}
    if is_noisy:
        backend = GenericBackendV2(qubits + 1, seed=0)
        circuit, model = (
            transpile(circuit, backend, seed_transpiler=0),
            NoiseModel.from_backend(backend),
        )
        observable = observable.apply_layout(circuit.layout)
        theirs = aer(method="density_matrix", noise_model=model)
        estimators = {"qdp": ours.Estimator(noise_model=model), "Aer, density matrix": theirs}
    generator = np.random.default_rng(0)
    inputs, targets = (torch.tensor(generator.random((batch, n))).float() for n in (qubits, 1))
    weights = generator.uniform(-1, 1, ansatz.num_parameters)

    def step(layer: Any) -> np.ndarray:
        layer.zero_grad()
        loss = torch.nn.functional.mse_loss(layer(inputs), targets)
        loss.backward()
        return np.append(layer.weight.grad, loss.item())

    contenders: Contenders = {}
    for name, estimator in estimators.items():
        networks, layers_of = (ours, ours) if name == "qdp" else (neural_networks, connectors)
        network = networks.EstimatorQNN(
            circuit=circuit,
            observables=observable,
            input_params=list(feature_map.parameters),
            weight_params=list(ansatz.parameters),
            estimator=estimator,
            default_precision=0.0,
        )
        contenders[name] = partial(step, layers_of.TorchConnector(network, weights))
    return contenders


def fitting(optimizer: Any, rows: int, iterations: int) -> Contenders:
    """All of it is timed: making the circuits and the model, and then `fit`."""
    features, labels = (each[:: 150 // rows] for each in load_iris(return_X_y=True))
    features, start = minmax_scale(features), np.random.default_rng(0).random(16)

    def fit(kind: Any) -> np.ndarray:
        circuits = {"feature_map": zz_feature_map(4, 1), "ansatz": real_amplitudes(4, reps=3)}
        model = kind(
            **circuits, optimizer=optimizer(maxiter=iterations), initial_point=start, output_shape=3
        )
        result = model.fit(features, labels).fit_result
        return np.array([*result.x, result.fun, result.nfev])

    return {"qdp": partial(fit, ours.VQC), "Qiskit's VQC": partial(fit, algorithms.VQC)}


def kernel_matrix(qubits: int, rows: int) -> Contenders:
    features = np.random.default_rng(0).random((rows, qubits))
    kinds = {
        "qdp": ours.FidelityQuantumKernel,
        "FidelityStatevectorKernel": kernels.FidelityStatevectorKernel,
    }
    made = {name: kind(feature_map=zz_feature_map(qubits)) for name, kind in kinds.items()}
    return {name: partial(kernel.evaluate, features) for name, kernel in made.items()}


def estimating(qubits: int, rows: int, terms: int) -> Contenders:
    circuit, generator = efficient_su2(qubits), np.random.default_rng(0)
    words = random_pauli_list(qubits, terms, generator, phase=False)
    observable = SparsePauliOp(words, generator.normal(size=terms))
    values = generator.uniform(-np.pi, np.pi, (rows, circuit.num_parameters))
    pub = circuit, observable, values if rows > 1 else values[0]

    def run(estimator: Any) -> Any:
        return estimator.run([pub]).result()[0].data.evs

    estimators = {
        "qdp": ours.Estimator(),
        "StatevectorEstimator": StatevectorEstimator(),
        "Aer": aer(),
    }
    return {name: partial(run, estimator) for name, estimator in estimators.items()}


JOBS = {
    "step-4": Job(training_step, {"qubits": 4, "layers": 3, "batch": 32}, 3000),
    "step-8": Job(training_step, {"qubits": 8, "layers": 3, "batch": 32}, 3000),
    "noisy-step": Job(
        partial(training_step, is_noisy=True), {"qubits": 4, "layers": 3, "batch": 32}, 1000
    ),
    "cobyla": Job(partial(fitting, optimizers.COBYLA), {"rows": 150, "iterations": 100}, 50),
    "l-bfgs-b": Job(partial(fitting, optimizers.L_BFGS_B), {"rows": 150, "iterations": 5}, 500),
    "kernel": Job(kernel_matrix, {"qubits": 8, "rows": 500}, 300),
    "many-rows": Job(estimating, {"qubits": 10, "rows": 1000, "terms": 10}, 100),
    "one-row": Job(estimating, {"qubits": 12, "rows": 1, "terms": 100}, 3),
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--rounds", type=flags.count, default=7)
    parser.add_argument("--budget", type=flags.positive, default=10.0, help="seconds for each side")
    parser.add_argument("--json", type=flags.output_file, metavar="FILE")
    args = parser.parse_args(argv)
    described, rows = machine.describe(), {}
    print(machine.one_line(described), flush=True)
    for name in args.jobs:
        job = JOBS[name]
        row = contest.measure(job.make(**job.sizes), TOLERANCE, args.rounds, args.budget)
        rows[name] = {**job.sizes, **row}
        contest.report(name, row, job.target)
        results.write_run(args, described, jobs=rows)


if __name__ == "__main__":
    flags.run(main)
