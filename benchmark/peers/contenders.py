"""Each library's training step. A step returns the loss and the weights' gradient,
or one of each for every sample. Where there is no gradient, the values take its place.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import pennylane as qml
import torch

import qdp
from harness import simulators
from peers.problem import (
    DAMPING,
    DEPOLARIZING,
    EVERY_WIRE,
    NOISY,
    SAMPLED,
    SECOND_ORDER,
    SHOTS,
    STOCK,
    VALUE,
    Problem,
)

Step = Callable[[], tuple[Any, Any]]

QDP, QDP_GPU = "qdp", "qdp (GPU)"
DEVICE_ONLY, DEVICE_ADJOINT = "qdp.qubit in TorchLayer", "qdp.qubit in TorchLayer, adjoint"
DEVICE_SHIFT = "qdp.qubit, parameter-shift"
LIGHTNING, LIGHTNING_GPU = "lightning.qubit", "lightning.gpu"
DEFAULT, DEFAULT_GPU = "default.qubit (torch)", "default.qubit (torch, GPU)"
DEFAULT_JAX, QDP_JAX, QDP_JAX_VMAP = "default.qubit (JAX)", "qdp (JAX)", "qdp (JAX, vmap)"
PER_SAMPLE, PER_SAMPLE_JAX = "qdp, vmap(grad)", "qdp, vmap(grad) (JAX)"
QDP_NUMPY, LIGHTNING_NUMPY = "qdp.qubit (NumPy)", "lightning.qubit (NumPy)"
QDP_JIT, LIGHTNING_QNODE = "qdp.jit", "lightning.qubit (torch QNode)"
# Which order of contraction is faster depends on the shape, so both take part.
TENSORCIRCUIT, TENSORCIRCUIT_PLAIN = "TensorCircuit-NG (greedy)", "TensorCircuit-NG (plain)"
QDP_MIXED, QDP_MIXED_JAX = "qdp.mixed", "qdp.mixed (JAX)"
MIXED, MIXED_JAX = "default.mixed (torch)", "default.mixed (JAX)"
LIGHTNING_CLEAN = "lightning.qubit, with no noise"
DM_CIRCUIT, DM_CIRCUIT_SEARCHED = "DMCircuit (greedy)", "DMCircuit (order searched)"
# By the most wires in a fused gate. Which is fastest depends on the machine.
QSIM = {f"qsim (fusing {wires} wires)": wires for wires in (2, 3, 4)}
_ORDERS_TRIED = 2000


def torch_step(
    problem: Problem,
    *,
    simulator: str,
    traced: bool = False,
    per_sample: bool = False,
    device: str = "cpu",
    **qnode_options: Any,
) -> Step:
    if problem.task == SAMPLED:
        qnode_options |= {"shots": SHOTS, "diff_method": "parameter-shift"}
    inputs, weights, targets = (torch.from_numpy(a).to(device) for a in problem.arrays())
    qnode = simulators.qnode(
        problem.pennylane(), simulator, problem.qubits, torch.float32, **qnode_options
    )
    layer_type = qdp.nn.QuantumLayer if traced else qml.qnn.TorchLayer
    layer = layer_type(qnode, {"weights": tuple(weights.shape)}).to(device)
    layer.load_state_dict({"weights": weights})
    (parameter,) = layer.parameters()

    def step() -> tuple[Any, Any]:
        parameter.grad = None
        loss = torch.nn.functional.mse_loss(layer(inputs), targets)
        loss.backward()
        return loss, parameter.grad

    def second_order() -> tuple[Any, Any]:
        (slopes,) = torch.autograd.grad(layer(inputs).sum(), inputs, create_graph=True)
        loss = (slopes - targets[:, None]).square().mean()
        return loss, torch.autograd.grad(loss, parameter)[0]

    def sample_loss(weights: Any, row: Any, target: Any) -> Any:
        output = torch.func.functional_call(layer, {"weights": weights}, row)
        return (output - target).square()

    if problem.task == VALUE:
        return torch.no_grad()(lambda: (1.0, layer(inputs)))
    if per_sample:
        mapped = torch.func.vmap(torch.func.grad_and_value(sample_loss), (None, 0, 0))
        return lambda: mapped(weights, inputs, targets)[::-1]
    inputs.requires_grad_(problem.task == SECOND_ORDER)
    return second_order if problem.task == SECOND_ORDER else step


def numpy_step(problem: Problem, simulator: str) -> Step:
    """One sample, with weights that no call has had before. NumPy works in double precision."""
    (row, *_), weights, _ = (array.astype(float) for array in problem.arrays())
    circuit, calls = problem.pennylane(), count()
    qnode = simulators.qnode(circuit, simulator, problem.qubits, torch.float64, interface="auto")
    if problem.task == VALUE:
        return lambda: (qnode(row, weights + 1e-6 * next(calls)), 1.0)
    gradient = qml.grad(partial(qnode, row))

    def step() -> tuple[Any, Any]:
        found = gradient(qml.numpy.array(weights + 1e-6 * next(calls)))
        return gradient.forward, found

    return step


def qnode_step(problem: Problem, simulator: str) -> Step:
    """One sample, through the QNode itself or through qdp.jit."""
    (row, *_), weights, _ = map(torch.from_numpy, problem.arrays())
    qnode = simulators.qnode(problem.pennylane(), simulator, problem.qubits)
    qnode = qdp.jit(qnode) if simulator == "qdp.qubit" else qnode
    if problem.task == VALUE:
        return lambda: (qnode(row, weights), 1.0)
    weights.requires_grad_()
    return lambda: (value := qnode(row, weights), torch.autograd.grad(value, weights)[0])


class _EveryZ:
    """⟨Z⟩ on every wire, worked out only when it is compared."""

    def __init__(self, states: list[np.ndarray]) -> None:
        self._states = states

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        chances = np.abs(self._states).astype(float) ** 2
        wires = range(chances.shape[1].bit_length() - 1)
        halves = (chances.reshape(len(chances), 1 << wire, 2, -1).sum((1, 3)) for wire in wires)
        return np.stack([half[:, 0] - half[:, 1] for half in halves], 1)


def qsim_step(problem: Problem, fused_wires: int) -> Step:
    """Only the gates are timed: not the encoding, the measuring, or translating the circuit."""
    if (problem.circuit, problem.task) != (EVERY_WIRE, VALUE):
        raise ValueError("only the stock circuit's values are written for qsim.")
    import cirq
    import qsimcirq

    inputs, weights, _ = problem.arrays()
    starts = (inputs / np.linalg.norm(inputs.astype(float), axis=1)[:, None]).astype(np.complex64)
    wires, circuit = cirq.LineQubit.range(problem.qubits), cirq.Circuit()
    for layer, angles in enumerate(weights.astype(float)):
        for wire, three in zip(wires, angles, strict=True):
            circuit.append(cirq.MatrixGate(qml.Rot.compute_matrix(*three))(wire))
        circuit.append(cirq.CNOT(wires[a], wires[b]) for a, b in problem.ring(layer))
    settings = qsimcirq.QSimOptions(fused_wires, cpu_threads=torch.get_num_threads())
    simulate = qsimcirq.QSimSimulator(settings, circuit_memoization_size=1).simulate_into_1d_array
    return lambda: (1.0, _EveryZ([simulate(circuit, initial_state=s)[1] for s in starts]))


def cpu_jax() -> Any:
    import jax

    # These peers are the CPU's; on a GPU, JAX would also claim most of its memory.
    jax.config.update("jax_platforms", "cpu")
    return jax


def jitted_step(problem: Any, predict: Callable[[Any, Any], Any]) -> Step:
    """The whole step as one XLA program."""
    jax = cpu_jax()
    inputs, weights, targets = map(jax.numpy.asarray, problem.arrays())

    @jax.jit
    @jax.value_and_grad
    def loss_and_gradient(weights: Any, inputs: Any, targets: Any) -> Any:
        return ((predict(inputs, weights) - targets) ** 2).mean()

    return lambda: jax.block_until_ready(loss_and_gradient(weights, inputs, targets))


def _jax_qnode(problem: Problem, simulator: str) -> Callable[[Any, Any], Any]:
    stack = cpu_jax().numpy.stack
    qnode = simulators.qnode(problem.pennylane(), simulator, problem.qubits, interface="jax")
    return (lambda *args: stack(qnode(*args), -1)) if problem.circuit == EVERY_WIRE else qnode


def jax_step(problem: Problem, simulator: str, mapped: bool = False) -> Step:
    predict = _jax_qnode(problem, simulator)
    return jitted_step(problem, cpu_jax().vmap(predict, (0, None)) if mapped else predict)


def per_sample_jax_step(problem: Problem) -> Step:
    jax, predict = cpu_jax(), _jax_qnode(problem, "qdp.qubit")
    inputs, weights, targets = map(jax.numpy.asarray, problem.arrays())
    one = jax.value_and_grad(lambda weights, row, target: (predict(row, weights) - target) ** 2)
    mapped = jax.jit(jax.vmap(one, (None, 0, 0)))
    return lambda: jax.block_until_ready(mapped(weights, inputs, targets))


def tensorcircuit(contractor: str) -> Any:
    import tensorcircuit as tc

    tc.set_backend("jax")
    tc.set_dtype("complex64")
    merging = {"preprocessing": True} if contractor == "greedy" else {}
    tc.set_contractor(contractor, **merging)
    return tc


def _rotations(weights: Any) -> Any:
    """The matrix of every Rot at once."""
    jnp = cpu_jax().numpy
    phi, theta, omega = jnp.moveaxis(weights / 2, -1, 0)
    a = jnp.exp(-1j * (phi + omega)) * jnp.cos(theta)
    b = jnp.exp(-1j * (phi - omega)) * jnp.sin(theta)
    return jnp.stack([a, -b.conj(), b, a.conj()], -1).reshape(*a.shape, 2, 2)


def tensorcircuit_step(problem: Problem, contractor: str = "greedy") -> Step:
    """Each Rot is one 2×2 tensor, all of them made at once, and the batch is a vmap."""
    if problem.circuit not in (STOCK, EVERY_WIRE):
        raise ValueError(f"only the stock circuit is written for {TENSORCIRCUIT}.")
    jnp, tc = cpu_jax().numpy, tensorcircuit(contractor)

    def expectation(row: Any, rotations: Any) -> Any:
        state = (row / jnp.linalg.norm(row)).astype(jnp.complex64)
        circuit = tc.Circuit(problem.qubits, inputs=state)
        for layer in range(problem.layers):
            for wire in range(problem.qubits):
                circuit.any(wire, unitary=rotations[layer, wire])
            for control, target in problem.ring(layer):
                circuit.cnot(control, target)
        if problem.circuit == EVERY_WIRE:
            bits = np.arange(1 << problem.qubits)[:, None] >> np.arange(problem.qubits)[::-1] & 1
            state = circuit.state()
            return (state.real**2 + state.imag**2) @ (1 - 2 * bits).astype(np.float32)
        halves = circuit.state().reshape(2, -1)
        up, down = (halves.real**2 + halves.imag**2).sum(axis=1)
        return up - down

    mapped = cpu_jax().vmap(expectation, in_axes=(0, None))
    return jitted_step(problem, lambda inputs, weights: mapped(inputs, _rotations(weights)))


def _searched_order(batch: int, inputs: Any, output: Any, sizes: Any, **_: Any) -> Any:
    """The best of many orders. `vmap` hides the batch from the contractor, so here it is one more
    index on the state's two tensors, which follow the observable."""
    import opt_einsum

    inputs = [{*indices, *["batch"] * (n in (1, 2))} for n, indices in enumerate(inputs)]
    search = opt_einsum.RandomGreedy(max_repeats=_ORDERS_TRIED)
    return search(inputs, {*output, "batch"}, {**sizes, "batch": batch})


def dm_circuit_step(problem: Problem, searches: bool = False) -> Step:
    """Each gate and its noise are one superoperator. No density matrix is asked for, so the
    contractor may take the whole network in any order."""
    if problem.circuit != NOISY:
        raise ValueError("only the noisy circuit is written for DMCircuit.")
    jax, tc = cpu_jax(), tensorcircuit("greedy")
    jnp = jax.numpy
    if searches:
        tc.set_contractor("custom", optimizer=partial(_searched_order, problem.batch))

    def superoperator(matrices: Any) -> np.ndarray:
        return np.sum([np.kron(k, np.conj(k)) for k in matrices], 0).astype(np.complex64)

    damping = superoperator(qml.AmplitudeDamping.compute_kraus_matrices(DAMPING))
    errors = qml.DepolarizingChannel.compute_kraus_matrices(DEPOLARIZING)
    cnot = superoperator(
        [np.kron(a, b) @ qml.CNOT.compute_matrix() for a in errors for b in errors]
    )

    def expectation(row: Any, channels: Any) -> Any:
        state = (row / jnp.linalg.norm(row)).astype(jnp.complex64)
        circuit = tc.DMCircuit(problem.qubits, inputs=state)
        for layer in range(problem.layers):
            for wire in range(problem.qubits):
                circuit.apply_superoperator(channels[layer, wire], wire)
            for pair in problem.ring(layer):
                circuit.apply_superoperator(cnot, *pair)
        return circuit.expectation((tc.gates.z(), [0]), reuse=False).real

    def predict(inputs: Any, weights: Any) -> Any:
        turns = _rotations(weights)
        both = jnp.einsum("...ab,...cd->...acbd", turns, turns.conj())
        channels = damping @ both.reshape(*turns.shape[:-2], 4, 4)
        return jax.vmap(expectation, in_axes=(0, None))(inputs, channels)

    return jitted_step(problem, predict)


@dataclass(frozen=True)
class Contender:
    flag: str
    build: Callable[[Any], Step]
    # Imported before the clock starts, so that compile time holds no import time.
    imports: tuple[str, ...] = ()
    # Lightning runs a batch one sample at a time, so part of a batch gives its throughput.
    serial: bool = False
    # Whether it does the same problem without the noise, and so is compared with qdp on that.
    is_clean: bool = False

    def part_of(self, problem: Problem) -> Problem:
        problem = replace(problem, circuit=STOCK) if self.is_clean else problem
        # Enough samples to spread the cost of a call, and few enough to take seconds.
        samples = max(4, min(64, (1 << 18) >> problem.qubits))
        return problem.first(samples) if self.serial else problem


_qdp = partial(torch_step, simulator="qdp.qubit")
_default = partial(torch_step, simulator="default.qubit")
_QDP_IMPORTS = ("qdp.nn", "qdp.pennylane.device")
_qdp_jax, _QDP_JAX_IMPORTS = partial(jax_step, simulator="qdp.qubit"), ("jax", *_QDP_IMPORTS)

CONTENDERS = {
    QDP: Contender("qdp", partial(_qdp, traced=True), _QDP_IMPORTS),
    QDP_GPU: Contender("qdp-gpu", partial(_qdp, traced=True, device="cuda"), _QDP_IMPORTS),
    DEVICE_ONLY: Contender("qdp-device", partial(_qdp, diff_method="best"), _QDP_IMPORTS),
    DEVICE_ADJOINT: Contender("qdp-adjoint", partial(_qdp, diff_method="adjoint"), _QDP_IMPORTS),
    DEVICE_SHIFT: Contender(
        "qdp-shift", partial(_qdp, diff_method="parameter-shift"), _QDP_IMPORTS
    ),
    TENSORCIRCUIT: Contender("tensorcircuit", tensorcircuit_step, ("jax", "tensorcircuit")),
    TENSORCIRCUIT_PLAIN: Contender(
        "tensorcircuit-plain",
        partial(tensorcircuit_step, contractor="plain-experimental"),
        ("jax", "tensorcircuit"),
    ),
    DEFAULT_JAX: Contender("default-jax", partial(jax_step, simulator="default.qubit"), ("jax",)),
    QDP_JAX: Contender("qdp-jax", _qdp_jax, _QDP_JAX_IMPORTS),
    QDP_JAX_VMAP: Contender("qdp-jax-vmap", partial(_qdp_jax, mapped=True), _QDP_JAX_IMPORTS),
    PER_SAMPLE: Contender("qdp-vmap", partial(_qdp, traced=True, per_sample=True), _QDP_IMPORTS),
    PER_SAMPLE_JAX: Contender("qdp-jax-samples", per_sample_jax_step, _QDP_JAX_IMPORTS),
    QDP_NUMPY: Contender("qdp-numpy", partial(numpy_step, simulator="qdp.qubit"), _QDP_IMPORTS),
    QDP_JIT: Contender("qdp-jit", partial(qnode_step, simulator="qdp.qubit"), _QDP_IMPORTS),
    **{
        name: Contender("qsim", partial(qsim_step, fused_wires=wires), ("qsimcirq",))
        for name, wires in QSIM.items()
    },
    LIGHTNING_NUMPY: Contender("lightning", partial(numpy_step, simulator=LIGHTNING)),
    LIGHTNING_QNODE: Contender("lightning", partial(qnode_step, simulator=LIGHTNING)),
    QDP_MIXED: Contender(
        "qdp-mixed", partial(torch_step, simulator=QDP_MIXED, traced=True), _QDP_IMPORTS
    ),
    QDP_MIXED_JAX: Contender(
        "qdp-mixed-jax", partial(jax_step, simulator=QDP_MIXED), _QDP_JAX_IMPORTS
    ),
    MIXED: Contender("mixed-torch", partial(torch_step, simulator="default.mixed")),
    MIXED_JAX: Contender("mixed-jax", partial(jax_step, simulator="default.mixed"), ("jax",)),
    DM_CIRCUIT: Contender("tensorcircuit", dm_circuit_step, ("jax", "tensorcircuit")),
    DM_CIRCUIT_SEARCHED: Contender(
        "tensorcircuit",
        partial(dm_circuit_step, searches=True),
        ("jax", "tensorcircuit"),
    ),
    LIGHTNING_CLEAN: Contender(
        "lightning", partial(torch_step, simulator=LIGHTNING), serial=True, is_clean=True
    ),
    DEFAULT: Contender("default-torch", _default),
    DEFAULT_GPU: Contender("default-gpu", partial(_default, device="cuda")),
    LIGHTNING: Contender("lightning", partial(torch_step, simulator=LIGHTNING), serial=True),
    LIGHTNING_GPU: Contender(
        "lightning-gpu", partial(torch_step, simulator=LIGHTNING_GPU), serial=True
    ),
}
