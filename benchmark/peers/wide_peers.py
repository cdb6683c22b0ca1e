"""The circuits of benchmark_wide.py in other libraries."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pennylane as qml
import torch

from peers.contenders import Step, cpu_jax, jitted_step, tensorcircuit
from peers.wide_circuits import LADDER, READ_WIRES, RESERVOIR_WIRES, WideProblem, qcnn_levels

_ORDERS_TRIED = 16  # Each is then annealed.


def tensorcircuit_step(problem: WideProblem, searches: bool) -> Step:
    """Rotations are part of the next two-wire tensor, and all those of a kind are made at once."""
    jax, tc = cpu_jax(), tensorcircuit("greedy")
    jnp, cnot = jax.numpy, qml.CNOT.compute_matrix().astype(np.complex64)
    if searches:
        import cotengra

        search = cotengra.ReusableHyperOptimizer(
            methods=["greedy"],
            optlib="random",
            max_repeats=_ORDERS_TRIED,
            minimize="combo",
            simulated_annealing_opts={},
            reconf_opts={},
            parallel=False,
        )
        tc.set_contractor("custom", optimizer=search, preprocessing=True)

    def turns(angles: Any, pauli: Any) -> Any:
        half, matrix = angles[..., None, None] / 2, pauli.compute_matrix().astype(np.complex64)
        return jnp.cos(half) * jnp.eye(2) - 1j * jnp.sin(half) * matrix

    def both(first: Any, second: Any) -> Any:
        product = first[..., :, None, :, None] * second[..., None, :, None, :]
        return product.reshape(*product.shape[:-4], 4, 4)

    def gates(weights: Any) -> list[tuple[Any, Any]]:
        if problem.circuit == LADDER:
            singles = turns(weights, qml.X)
            firsts = jnp.broadcast_to(jnp.eye(2), singles[:, 1:].shape) + 0j
            links = cnot @ both(firsts.at[:, 0].set(singles[:, 0]), singles[:, 1:])
            pairs = [(wire, wire + 1) for wire in range(problem.wires - 1)] * len(weights)
            return list(zip(pairs, jnp.unstack(links.reshape(-1, 4, 4)), strict=True))
        bricks = cnot @ both(turns(weights[:, 0], qml.Y), turns(weights[:, 1], qml.X))
        pools = np.diag([1, 1, 0, 0]) + both(np.diag([0, 1]), turns(weights[:, 2], qml.Y))
        levels = zip(qcnn_levels(problem.wires), zip(bricks, pools, strict=True), strict=True)
        return [
            (pair, matrix)
            for kinds, matrices in levels
            for pairs, matrix in zip(kinds, matrices, strict=True)
            for pair in pairs
        ]

    def expectation(row: Any, weights: Any) -> Any:
        circuit = tc.Circuit(problem.wires)
        for wire, matrix in enumerate(jnp.unstack(turns(row, qml.Y))):
            circuit.any(wire, unitary=matrix)
        for pair, matrix in gates(weights):
            circuit.any(*pair, unitary=matrix)
        return circuit.expectation((tc.gates.z(), [problem.wires - 1]), reuse=False).real

    return jitted_step(problem, jax.vmap(expectation, (0, None)))


def quimb_fidelities(left: np.ndarray, right: np.ndarray) -> Callable[[], np.ndarray]:
    """The states are made here, once, and so is the order of the contraction."""
    from quimb import tensor

    def state(row: np.ndarray) -> Any:
        circuit = tensor.CircuitMPS(len(row), cutoff=1e-28)
        for wire, angle in enumerate(row):
            circuit.h(wire)
            circuit.rz(angle, wire)
            circuit.ry(angle, wire)
        for wire in range(len(row) - 1):
            circuit.cx(wire, wire + 1)
        for wire, angle in enumerate(row):
            circuit.rz(angle, wire)
        chain = circuit.psi
        return [chain[wire] for wire in range(len(row))]

    bras, kets = [[each.H for each in state(row)] for row in left], list(map(state, right))
    count = 2 * left.shape[1]
    # From one end to the other. Each result goes to the back of the list.
    order = ((0, 1), *((0, place) for place in range(count - 2, 0, -1)))

    def fidelity(bra: list[Any], ket: list[Any]) -> float:
        in_line = (each for pair in zip(bra, ket, strict=True) for each in pair)
        return abs(tensor.tensor_contract(*in_line, optimize=order)) ** 2

    return lambda: np.array([[fidelity(bra, ket) for ket in kets] for bra in bras])


def aer_reservoir(series: np.ndarray, mixer: np.ndarray, shots: int) -> Callable[[], np.ndarray]:
    """The gates between an input and its outcomes are one matrix, and all series are one job."""
    from qiskit import QuantumCircuit
    from qiskit.circuit import ParameterVector
    from qiskit_aer import AerSimulator

    inputs = ParameterVector("x", series.shape[1])
    circuit = QuantumCircuit(RESERVOIR_WIRES, outcomes := READ_WIRES * len(inputs))
    read = range(READ_WIRES)
    for step, angle in enumerate(inputs):
        circuit.ry(angle, read)
        circuit.unitary(mixer, range(RESERVOIR_WIRES)[::-1])
        circuit.measure(read, [READ_WIRES * step + wire for wire in read])
        circuit.reset(read)
    threads = torch.get_num_threads()
    simulator = AerSimulator(
        method="statevector", max_parallel_threads=threads, max_parallel_experiments=threads
    )
    values = [dict(zip(inputs, series.T.tolist(), strict=True))]

    def means() -> np.ndarray:
        result = simulator.run(circuit, shots=shots, parameter_binds=values).result()
        rows = []
        for counts in (each.data.counts for each in result.results):
            numbers = np.array([int(key, 16) for key in counts], np.uint64)
            bits = numbers[:, None] >> np.arange(outcomes, dtype=np.uint64) & 1
            rows.append(np.array(list(counts.values())) @ bits / shots)
        return np.array(rows)

    return means
