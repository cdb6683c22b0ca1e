"""`qdp.metric_tensor`: g = Re(⟨∂ψ|∂ψ⟩ − ⟨∂ψ|ψ⟩⟨ψ|∂ψ⟩), from the state's derivatives.

The derivatives by all the weights are one batch on the engine.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.exceptions import DeviceError

from qdp.circuits.circuit import Binding
from qdp.circuits.settings import Settings
from qdp.circuits.sources import Arguments
from qdp.engine.framework import Framework
from qdp.frameworks.jacobians import pushed, with_jacobians
from qdp.frameworks.numpy import autograd
from qdp.frameworks.placement import is_tensor, placement
from qdp.pennylane.binding import bind
from qdp.pennylane.operations.nodes import NOISE
from qdp.pennylane.preprocessing import preprocessing
from qdp.pennylane.queuing import not_recording

# From one argument's value to the circuit, whose one result is its state.
_Bound = Callable[[Any], Binding]


def metric_tensor(qnode: Any, *, argnums: int | Sequence[int] | None = None) -> Callable[..., Any]:
    """Stands in for `qml.metric_tensor(qnode)`: the full Fubini-Study metric, with no spare wire.

    The function that it returns takes the QNode's arguments. For weights of shape `s` it gives an
    array of shape `(*s, *s)`, or `(batch, *s, *s)` if the circuit has a batch. Several trainable
    arguments give a tuple. It is exact, and runs on the engine, whatever the QNode's device and
    shots.

    Args:
        qnode: Its circuit must have no noise and no mid-circuit measurement.
        argnums: The places of the trainable arguments. By default they are those with
            `requires_grad`, or under JAX the first.
    """
    qnode = getattr(qnode, "qnode", qnode)  # That of qdp.jit, or of a layer.
    if not isinstance(qnode, qml.QNode):
        raise TypeError(f"qdp.metric_tensor takes a QNode, not {type(qnode).__name__}.")

    def metric(*args: Any, **kwargs: Any) -> Any:
        def bound(number: int, value: Any) -> Binding:
            # A tensor that was made in inference mode cannot enter a graph, but its copy can.
            given = [a.clone() if is_tensor(a) and a.is_inference() else a for a in args]
            return _bound(qnode, (*given[:number], value, *given[number + 1 :]), kwargs)

        blocks = tuple(_block(partial(bound, n), args[n], n) for n in _trainable(args, argnums))
        return blocks if len(blocks) > 1 else blocks[0]

    return metric


def _trainable(args: Sequence[Any], argnums: int | Sequence[int] | None) -> list[int]:
    if argnums is None and any(qml.math.get_interface(arg) == "jax" for arg in args):
        argnums = 0
    if argnums is None:
        numbers = [n for n, arg in enumerate(args) if _requires_grad(arg)]
    else:
        numbers = np.ravel(argnums).tolist()
    if not numbers or not all(0 <= number < len(args) for number in numbers):
        raise ValueError(
            f"none of the {len(args)} positional argument(s) is trainable. Give one "
            "requires_grad=True, or pass argnums= with its place."
            if argnums is None
            else f"argnums is {argnums}, but there are {len(args)} positional argument(s)."
        )
    return numbers


def _requires_grad(value: Any) -> bool:
    return bool(getattr(value, "requires_grad", False)) or autograd().owns(value)


def _bound(qnode: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Binding:
    with not_recording():
        operations = qml.tape.make_qscript(qnode.func)(*args, **kwargs).operations
        tapes, _ = qnode.compile_pipeline([qml.tape.QuantumScript(operations, [qml.state()])])
        if len(tapes) != 1:
            raise DeviceError(
                f"the QNode's transforms make {len(tapes)} circuits, but a metric tensor is of one "
                "state. Leave out the transform that splits it."
            )
        for op in tapes[0].operations:
            if isinstance(op, (*NOISE, qml.ops.MidMeasure)):
                raise DeviceError(
                    f"a metric tensor is of a pure state, but the circuit has {op.name}. Take the "
                    "metric of the circuit without it."
                )
        (tape,), _ = preprocessing(None, False)(tapes)
    return bind(tape, Settings(error=DeviceError), any(map(is_tensor, args)))


def _block(bound: _Bound, value: Any, number: int) -> Any:
    xp, _ = placement([value])
    if not xp.owns(value) or xp is autograd():
        xp, value = autograd(), autograd().array(value)
    if xp.dtype_of(value).kind != "f":
        raise TypeError(f"argument {number} is of type {value.dtype}, but weights must be floats.")
    shape = tuple(value.shape)
    state, slopes = (_by_rows if is_tensor(value) or xp is autograd() else _in_jax)(
        xp, bound, value
    )
    # In real numbers, ψ and iψ are the two directions that leave the state as it is.
    turned = xp.stack([-state[..., 1], state[..., 0]], -1)
    batch, size = tuple(state.shape[:-2]), 2 * state.shape[-2]
    idle = xp.stack([state, turned], -3).reshape((*batch, 2, size))
    slopes = slopes.reshape((*batch, math.prod(shape), size))
    slopes = slopes - xp.matmul(xp.matmul(slopes, xp.swapaxes(idle, -1, -2)), idle)
    return xp.matmul(slopes, xp.swapaxes(slopes, -1, -2)).reshape(batch + shape + shape)


def _in_jax(xp: Framework, bound: _Bound, value: Any) -> tuple[Any, Any]:
    """The state's parts (*batch, amplitudes, 2), and their slopes (*batch, weights, …)."""

    def parts(flat: Any) -> tuple[Any, Any]:
        found = xp.parts(xp.array(bound(flat.reshape(value.shape)).run()[0]))
        return found, found

    slopes, state = import_module("jax").jacfwd(parts, has_aux=True)(value.reshape(-1))
    return state, xp.moveaxis(slopes, -1, -3)


def _by_rows(xp: Framework, bound: _Bound, value: Any) -> tuple[Any, Any]:
    """The same with no `vmap`: each weight gets a copy of the batch."""
    bindings = list[Binding]()

    def arrays_of(weights: Any) -> list[Any]:
        bindings.append(bound(weights))
        angles, _, whole = bindings[0].sources.arguments()
        return [*angles, *whole]

    arrays, jacobians = with_jacobians(arrays_of, value)
    (binding,), copies = bindings, math.prod(value.shape)
    size, count = (
        1 if binding.batch_size is None else binding.batch_size,
        len(binding.is_per_sample),
    )
    flags = [*binding.is_per_sample]
    flags += (n in binding.sources.batched_arrays for n in range(len(arrays) - count))
    tangents = {}
    for n, (array, jacobian) in enumerate(zip(arrays, jacobians, strict=True)):
        if flags[n] or jacobian is not None:
            own = array.shape[flags[n] :]
            whole, rows = (copies, size, *own), (copies * size, *own)
            arrays[n] = xp.broadcast_to(array, whole).reshape(rows)
            if jacobian is not None:
                jacobian = jacobian if flags[n] else jacobian[:, None]
                jacobian = xp.cast(jacobian, xp.dtype_of(array))
                tangents[n] = xp.broadcast_to(jacobian, whole).reshape(rows)
            flags[n] = True
    circuit = binding._replace(batch_size=copies * size, is_per_sample=flags[:count]).circuit()

    def parts(changing: Any) -> Any:
        changed = {n: changing[place] for place, n in enumerate(tangents)}
        given = [changed.get(n, array) for n, array in enumerate(arrays)]
        return xp.parts(circuit(Arguments(given[:count], None, given[count:]))[0])

    if tangents:
        states, slopes = pushed(parts, [arrays[n] for n in tangents], list(tangents.values()))
    else:
        states = parts(())
        slopes = 0 * states
    slopes = xp.swapaxes(slopes.reshape((copies, size, *slopes.shape[1:])), 0, 1)
    return (states[0], slopes[0]) if binding.batch_size is None else (states[:size], slopes)
