"""The full metric tensor of a circuit, in qdp and in each of PennyLane's two ways."""

import argparse
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pennylane as qml

import qdp
from harness import contest, flags, machine, results

TARGET = 200


def template(weights: Any) -> Any:
    qml.StronglyEntanglingLayers(weights, range(weights.shape[1]))
    return qml.expval(qml.Z(0))


def gate_by_gate(weights: Any) -> Any:
    layers, qubits, _ = weights.shape
    for layer in range(layers):
        for wire in range(qubits):
            for place, rotation in enumerate((qml.RZ, qml.RY, qml.RZ)):
                rotation(weights[layer, wire, place], wire)
        for wire in range(qubits):
            qml.CNOT([wire, (wire + 1) % qubits])
    return qml.expval(qml.Z(0))


CIRCUITS = {"template": template, "gate-by-gate": gate_by_gate}


def measure(function: Any, args: argparse.Namespace) -> dict[str, Any]:
    weights = qml.numpy.array(np.random.default_rng(0).normal(size=(args.layers, args.qubits, 3)))
    metrics = {"qdp": qdp.metric_tensor(qml.QNode(function, qml.device("qdp.qubit")))}
    for name in "default.qubit", "lightning.qubit":
        # The Hadamard tests need a spare wire.
        for way, spare in (qml.adjoint_metric_tensor, 0), (qml.metric_tensor, 1):
            qnode = qml.QNode(function, qml.device(name, wires=args.qubits + spare))
            metrics[f"{'Hadamard tests' if spare else 'adjoint'}, {name}"] = way(qnode)
    contenders: contest.Contenders = {name: partial(m, weights) for name, m in metrics.items()}
    return contest.measure(contenders, 1e-8, args.rounds, budget=3)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--circuits", nargs="+", choices=CIRCUITS, default=list(CIRCUITS))
    parser.add_argument("--qubits", type=flags.integer(2, 20), default=8)
    parser.add_argument("--layers", type=flags.count, default=4)
    parser.add_argument("--rounds", type=flags.count, default=7)
    parser.add_argument("--json", type=flags.output_file, metavar="FILE")
    args = parser.parse_args(argv)
    described, rows = machine.describe(), {}
    print(machine.one_line(described), flush=True)
    for name in args.circuits:
        rows[name] = measure(CIRCUITS[name], args)
        contest.report(name, rows[name], TARGET)
    results.write_run(args, described, circuits=rows)


if __name__ == "__main__":
    flags.run(main)
