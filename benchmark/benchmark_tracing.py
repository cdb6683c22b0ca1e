"""What tracing costs and gains on circuits that are written gate by gate."""

import argparse
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pennylane as qml
import torch

import qdp
from harness import contest, flags, machine, results

RECORDING_TARGET, GRADIENT_TARGET = 3, 20
_QUBITS, _BATCH = 10, 8


def gate_by_gate(inputs: Any, weights: Any, phase: float = 0.0) -> Any:
    """Four gates for each wire and layer. A new `phase` makes a new circuit with the same value."""
    layers, qubits, _ = weights.shape
    for layer in range(layers):
        for wire in range(qubits):
            qml.RX(inputs[..., wire], wire)
            qml.RY(weights[layer, wire, 0], wire)
            qml.RZ(weights[layer, wire, 1], wire)
        for wire in range(qubits):
            qml.CNOT([wire, (wire + 1) % qubits])
    qml.RZ(phase, 0)
    return qml.expval(qml.Z(0))


def _tensors(gates: int) -> tuple[torch.Tensor, torch.Tensor]:
    torch.manual_seed(0)
    weights = torch.rand(max(1, gates // (4 * _QUBITS)), _QUBITS, 2, requires_grad=True)
    return torch.rand(_BATCH, _QUBITS), weights


def recording(gates: int) -> contest.Contenders:
    """Each recording is of a circuit that the engine has not met, so it includes the planning."""
    qnode, tensors = qml.QNode(gate_by_gate, qml.device("qdp.qubit")), _tensors(gates)
    phases = itertools.count(1e-3, 1e-3)
    return {
        "recording": lambda: qdp.jit(qnode)(*tensors, next(phases)).detach(),
        "an untraced call": lambda: qnode(*tensors).detach(),
    }


def unreplayed(gates: int, is_step: bool) -> contest.Contenders:
    inputs, weights = _tensors(gates)
    qnode = qml.QNode(lambda inputs, w: gate_by_gate(inputs, w), qml.device("qdp.qubit"))
    arguments = qnode, {"w": weights.shape}, {"w": weights.detach()}

    def call(layer: Any) -> Any:
        values = layer(inputs)
        return torch.autograd.grad(values.sum(), layer.w)[0] if is_step else values.detach()

    return {
        "QuantumLayer with no trace": partial(call, qdp.nn.QuantumLayer(*arguments, trace=False)),
        "TorchLayer on qdp.qubit": partial(call, qml.qnn.TorchLayer(*arguments)),
    }


def gradient(qubits: int = 6, layers: int = 4) -> contest.Contenders:
    rng = np.random.default_rng(0)
    inputs = qml.numpy.array(rng.random(qubits), requires_grad=False)
    weights = qml.numpy.array(rng.random((layers, qubits, 2)))
    peer = qml.QNode(gate_by_gate, qml.device("lightning.qubit", wires=qubits))
    qnodes = {"qdp.jit": qdp.jit(peer), "lightning.qubit": peer}
    return {name: partial(qml.grad(qnode), inputs, weights) for name, qnode in qnodes.items()}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gates", nargs="+", type=flags.count, default=[1000, 10_000])
    parser.add_argument("--rounds", type=flags.count, default=15)
    parser.add_argument("--json", type=flags.output_file, metavar="FILE")
    args = parser.parse_args(argv)
    described, rows, first = machine.describe(), dict[str, Any](), args.gates[0]
    print(machine.one_line(described), flush=True)
    jobs: dict[str, tuple[Callable[[], contest.Contenders], float | None]] = {
        **{f"recording {n:,} gates": (partial(recording, n), RECORDING_TARGET) for n in args.gates},
        f"a call of {first:,} gates with no trace": (partial(unreplayed, first, False), None),
        "the same with its gradient": (partial(unreplayed, first, True), None),
        "qml.grad of one sample, 6 qubits, 4 layers": (gradient, GRADIENT_TARGET),
    }
    for name, (contenders, target) in jobs.items():
        row = rows[name] = contest.measure(contenders(), 1e-3, args.rounds, budget=30)
        if is_cost := name.startswith("recording"):
            row["ratio"] = 1 / row["ratio"]
        contest.report(name, row, target, at_most=is_cost)
    results.write_run(args, described, jobs=rows)


if __name__ == "__main__":
    flags.run(main)
