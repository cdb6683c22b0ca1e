"""`QuantumLayer`: `qml.qnn.TorchLayer` on the engine."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pennylane as qml
import torch

from qdp.engine.amplitude import BadRowError
from qdp.nn.recorder import UntraceableError
from qdp.nn.trace import Trace
from qdp.plugin.sources import mixed_devices

_EXACT_DEVICES = {"qdp.qubit", "default.qubit", "lightning.qubit", "lightning.gpu"}
_EXACT_DEVICES |= {"lightning.kokkos", "lightning.amdgpu"}
_EXACT_GRADIENTS = ("best", "backprop", "adjoint", "device", "parameter-shift", "hadamard")
# They rewrite the circuit and keep its results, so a trace can leave them out.
_NEUTRAL_TRANSFORMS = [
    "broadcast_expand",
    "cancel_inverses",
    "combine_global_phases",
    "commute_controlled",
    "decompose",
    "defer_measurements",
    "merge_rotations",
    "remove_barrier",
    "split_non_commuting",
    "split_to_single_terms",
]
_MAX_TRACES = 16


class QuantumLayer(qml.qnn.TorchLayer):
    """A QNode as a torch module, with the arguments, results and `state_dict` of `TorchLayer`.

    It traces the QNode once for each shape of input and then runs on the engine, with no PennyLane
    in the step. Where a trace could give another answer it warns once, and calls the QNode.

    Args:
        qnode: Takes the data as `inputs`, and each weight by its name.
        weight_shapes: The shape of each weight.
        init_method: As for `TorchLayer`. `None` draws from U(0, 2π).
        trace: `False` always calls the QNode.
        validate: `False` skips the check for rows that have no state, which then give NaN, and
            with it the only GPU synchronisation.
    """

    def __init__(
        self,
        qnode: Any,
        weight_shapes: dict[str, Any],
        init_method: Callable[..., Any] | dict[str, Any] | None = None,
        *,
        trace: bool = True,
        validate: bool = True,
    ) -> None:
        super().__init__(qnode, weight_shapes, init_method)
        self._is_tracing, self._validate = trace, validate
        self._traces: dict[tuple[Any, ...], Trace] = {}

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(self.forward)(inputs)
        if not isinstance(inputs, torch.Tensor):
            raise TypeError(
                f"inputs must be a torch tensor, not {type(inputs).__name__}. Use torch.as_tensor."
            )
        dtype, device, batch_shape = inputs.dtype, inputs.device, inputs.shape[:-1]
        if not (dtype.is_floating_point or dtype.is_complex):
            weight = next(self.parameters(), None)
            return self.forward(
                inputs.to(torch.get_default_dtype() if weight is None else weight.dtype)
            )
        tensors = [inputs.flatten(0, -2) if len(batch_shape) > 1 else inputs]
        for name in self.qnode_weights:
            # Not qnode_weights' own values, which go stale when torch swaps a parameter.
            weight = self._parameters.get(name)
            weight = getattr(self, name) if weight is None else weight
            if weight.device != device:
                raise mixed_devices([device, weight.device])
            tensors.append(weight if weight.dtype is dtype else weight.to(dtype))
        if 0 in batch_shape:
            return self._empty_output(inputs)

        trace = self._trace_for(tensors, batch_shape) if self._is_tracing else None
        try:
            if trace is not None:
                return trace(tensors)
            return _arrange(batch_shape, self.qnode(**self._named(tensors)), dtype)
        except BadRowError as error:
            if len(batch_shape) < 2:
                raise
            raise error.at(tuple(map(int, np.unravel_index(error.row, batch_shape)))) from None

    def _named(self, tensors: list[torch.Tensor]) -> dict[str, torch.Tensor]:
        return dict(zip((self.input_arg, *self.qnode_weights), tensors, strict=True))

    def _empty_output(self, inputs: torch.Tensor) -> torch.Tensor:
        """PennyLane takes no empty batch, so one sample shows the output's shape."""
        sample = torch.nn.functional.pad(inputs.new_ones(1), (0, inputs.shape[-1] - 1))
        single = self.forward(sample.expand(*[1] * (inputs.ndim - 1), -1))
        # Several measurements may stack in front of the batch axes.
        front = int(single.shape[0] != 1)
        shape = [
            *single.shape[:front],
            *inputs.shape[:-1],
            *single.shape[front + inputs.ndim - 1 :],
        ]
        return single.expand(shape).clone()

    def _trace_for(self, tensors: list[torch.Tensor], batch_shape: torch.Size) -> Trace | None:
        qnode = self.qnode
        key: tuple[Any, ...] = (batch_shape, tensors[0].dtype, tensors[0].device)
        for tensor in tensors:
            key += (tensor.shape, tensor.requires_grad)
        trace = self._traces.get(key)
        if trace is not None and trace.qnode is qnode and trace.guard.holds():
            return trace
        try:
            _check_qnode(qnode)
            validate = self._validate and getattr(qnode.device, "validate", True)
            trace = Trace(qnode, self._named(tensors), partial(_arrange, batch_shape), validate)
        except UntraceableError as reason:
            if reason.__cause__ is not None:
                # If the real inputs fail too, that error is the user's answer, and may be passing.
                with torch.no_grad():
                    qnode(**self._named(tensors))
            self._is_tracing = False
            warnings.warn(
                f"QuantumLayer runs this circuit as TorchLayer would, which is slower, because it "
                f"{reason}. Pass trace=False to accept that.",
                stacklevel=5,
            )
            return None
        if key not in self._traces and len(self._traces) >= _MAX_TRACES:
            self._traces.pop(next(iter(self._traces)), None)
        self._traces[key] = trace
        return trace

    def __getstate__(self) -> dict[str, Any]:
        # A copy has a closure of its own to watch.
        return {**super().__getstate__(), "_traces": {}}

    def __repr__(self) -> str:
        return f"QuantumLayer({getattr(self.qnode.func, '__name__', 'circuit')})"

    __str__ = __repr__


def _check_qnode(qnode: Any) -> None:
    if qnode.device.name not in _EXACT_DEVICES or not type(qnode.device).__module__.startswith(
        ("qdp.", "pennylane.", "pennylane_lightning.")
    ):
        raise UntraceableError(f"is on {qnode.device.name}, which may not be an exact simulator")
    if qnode.shots:
        raise UntraceableError("has finite shots")
    if qnode.diff_method not in _EXACT_GRADIENTS:
        raise UntraceableError(f"has diff_method={qnode.diff_method!r}")
    neutral = [getattr(qml.transforms, name).tape_transform for name in _NEUTRAL_TRANSFORMS]
    for transform in qnode.compile_pipeline:
        if transform.tape_transform not in neutral:
            raise UntraceableError(f"has the transform {transform!r}, which may change its results")


def _arrange(batch_shape: torch.Size, result: Any, dtype: torch.dtype) -> torch.Tensor:
    """TorchLayer's layout: a list's items lie side by side, and a tuple's stack along axis 0."""

    def side_by_side(items: Any) -> torch.Tensor:
        if not batch_shape:
            return torch.hstack(list(items))
        joined = torch.hstack([item.reshape(batch_shape.numel(), -1) for item in items])
        return joined.unflatten(0, batch_shape)

    if isinstance(result, torch.Tensor):
        output = result.reshape(*batch_shape, *result.shape[1:]) if batch_shape else result
    elif isinstance(result, tuple) and len(result) > 1:
        is_flat = all(isinstance(item, torch.Tensor) for item in result)
        output = torch.stack([side_by_side([item] if is_flat else item) for item in result])
    else:
        output = side_by_side(result)
    return output.to(dtype)
