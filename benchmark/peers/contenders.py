"""Each library's training step. A step returns the loss and the weights' gradient."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import pennylane as qml
import torch

import qdp
from harness import simulators
from peers.problem import STOCK, Problem

Step = Callable[[], tuple[Any, Any]]

QDP, QDP_GPU = "qdp", "qdp (GPU)"
DEVICE_ONLY, DEVICE_ADJOINT = "qdp.qubit in TorchLayer", "qdp.qubit in TorchLayer, adjoint"
LIGHTNING, LIGHTNING_GPU = "lightning.qubit", "lightning.gpu"
DEFAULT, DEFAULT_GPU = "default.qubit (torch)", "default.qubit (torch, GPU)"
DEFAULT_JAX = "default.qubit (JAX)"
# Which order of contraction is faster depends on the shape, so both take part.
TENSORCIRCUIT, TENSORCIRCUIT_PLAIN = "TensorCircuit-NG (greedy)", "TensorCircuit-NG (plain)"


@dataclass(frozen=True)
class Options:
    device_id: int = 0


def torch_step(
    problem: Problem,
    options: Options,
    *,
    simulator: str,
    traced: bool = False,
    device: str = "cpu",
    **qnode_options: str,
) -> Step:
    if device == "cuda" or simulator == "lightning.gpu":
        torch.cuda.set_device(options.device_id)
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

    return step


def _jax() -> Any:
    import jax

    # These peers are the CPU's; on a GPU, JAX would also claim most of its memory.
    jax.config.update("jax_platforms", "cpu")
    return jax


def _jitted_step(problem: Problem, predict: Callable[[Any, Any], Any]) -> Step:
    """The whole step as one XLA program."""
    jax = _jax()
    inputs, weights, targets = map(jax.numpy.asarray, problem.arrays())

    @jax.jit
    @jax.value_and_grad
    def loss_and_gradient(weights: Any, inputs: Any, targets: Any) -> Any:
        return ((predict(inputs, weights) - targets) ** 2).mean()

    return lambda: jax.block_until_ready(loss_and_gradient(weights, inputs, targets))


def default_jax_step(problem: Problem, options: Options) -> Step:
    _jax()
    qnode = simulators.qnode(problem.pennylane(), "default.qubit", problem.qubits, interface="jax")
    return _jitted_step(problem, qnode)


def tensorcircuit_step(problem: Problem, options: Options, contractor: str = "greedy") -> Step:
    """Each Rot is one 2×2 tensor, all of them made at once, and the batch is a vmap."""
    if problem.circuit != STOCK:
        raise ValueError(f"only the stock circuit is written for {TENSORCIRCUIT}.")
    jax = _jax()
    jnp = jax.numpy
    import tensorcircuit as tc

    tc.set_backend("jax")
    tc.set_dtype("complex64")
    merging = {"preprocessing": True} if contractor == "greedy" else {}
    tc.set_contractor(contractor, **merging)

    def expectation(row: Any, rotations: Any) -> Any:
        state = (row / jnp.linalg.norm(row)).astype(jnp.complex64)
        circuit = tc.Circuit(problem.qubits, inputs=state)
        for layer in range(problem.layers):
            for wire in range(problem.qubits):
                circuit.any(wire, unitary=rotations[layer, wire])
            for control, target in problem.ring(layer):
                circuit.cnot(control, target)
        halves = circuit.state().reshape(2, -1)
        up, down = (halves.real**2 + halves.imag**2).sum(axis=1)
        return up - down

    def predict(inputs: Any, weights: Any) -> Any:
        phi, theta, omega = jnp.moveaxis(weights / 2, -1, 0)
        a = jnp.exp(-1j * (phi + omega)) * jnp.cos(theta)
        b = jnp.exp(-1j * (phi - omega)) * jnp.sin(theta)
        rotations = jnp.stack([a, -b.conj(), b, a.conj()], -1).reshape(*a.shape, 2, 2)
        return jax.vmap(expectation, in_axes=(0, None))(inputs, rotations)

    return _jitted_step(problem, predict)


@dataclass(frozen=True)
class Contender:
    flag: str
    build: Callable[[Problem, Options], Step]
    # Imported before the clock starts, so that compile time holds no import time.
    imports: tuple[str, ...] = ()
    # Lightning runs a batch one sample at a time, so part of a batch gives its throughput.
    serial: bool = False


_qdp = partial(torch_step, simulator="qdp.qubit")
_default = partial(torch_step, simulator="default.qubit")
_QDP_IMPORTS = ("qdp.nn", "qdp.plugin.device")

CONTENDERS = {
    QDP: Contender("qdp", partial(_qdp, traced=True), _QDP_IMPORTS),
    QDP_GPU: Contender("qdp-gpu", partial(_qdp, traced=True, device="cuda"), _QDP_IMPORTS),
    DEVICE_ONLY: Contender("qdp-device", partial(_qdp, diff_method="best"), _QDP_IMPORTS),
    DEVICE_ADJOINT: Contender("qdp-adjoint", partial(_qdp, diff_method="adjoint"), _QDP_IMPORTS),
    TENSORCIRCUIT: Contender("tensorcircuit", tensorcircuit_step, ("jax", "tensorcircuit")),
    TENSORCIRCUIT_PLAIN: Contender(
        "tensorcircuit-plain",
        partial(tensorcircuit_step, contractor="plain-experimental"),
        ("jax", "tensorcircuit"),
    ),
    DEFAULT_JAX: Contender("default-jax", default_jax_step, ("jax",)),
    DEFAULT: Contender("default-torch", _default),
    DEFAULT_GPU: Contender("default-gpu", partial(_default, device="cuda")),
    LIGHTNING: Contender("lightning", partial(torch_step, simulator=LIGHTNING), serial=True),
    LIGHTNING_GPU: Contender(
        "lightning-gpu", partial(torch_step, simulator=LIGHTNING_GPU), serial=True
    ),
}
