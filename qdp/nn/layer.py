"""`QuantumLayer`: `qml.qnn.TorchLayer` on the engine."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import pennylane as qml
import torch

from qdp.engine.errors import BadRowError
from qdp.tracing.form import Form
from qdp.tracing.jit import Jitted
from qdp.tracing.tracer import Owner, Tracer

_OWNER = Owner("QuantumLayer", "TorchLayer", "Pass trace=False to accept that.")


class QuantumLayer(qml.qnn.TorchLayer):
    """A QNode as a torch module, with the arguments, results and `state_dict` of `TorchLayer`.

    It traces the QNode once for each shape of input and then runs on the engine, with no PennyLane
    in the step. Where a trace could give another answer it warns once, and runs the quantum
    function in every call.

    Args:
        qnode: Takes the data as `inputs`, and each weight by its name.
        weight_shapes: The shape of each weight.
        init_method: As for `TorchLayer`. `None` draws from U(0, 2π).
        trace: `False` runs the quantum function in every call, with no warning.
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
        qnode = qnode.qnode if isinstance(qnode, Jitted) else qnode
        super().__init__(qnode, weight_shapes, init_method)
        self._is_tracing, self._validate = trace, validate
        self._tracer = Tracer(qnode, validate, _OWNER)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if not isinstance(inputs, torch.Tensor):
            raise TypeError(
                f"inputs must be a torch tensor, not {type(inputs).__name__}. Use torch.as_tensor."
            )
        dtype, device, batch_shape = inputs.dtype, inputs.device, inputs.shape[:-1]
        if not (dtype.is_floating_point or dtype.is_complex):
            weight = next(self.parameters(), None)
            dtype = torch.get_default_dtype() if weight is None else weight.dtype
            return self.forward(inputs.to(dtype))
        tensors = [inputs.flatten(0, -2) if len(batch_shape) > 1 else inputs]
        for name in self.qnode_weights:
            # Not qnode_weights' own values, which go stale when torch swaps a parameter.
            weight = self._parameters.get(name)
            weight = getattr(self, name) if weight is None else weight
            if weight.device != device:
                raise ValueError(
                    f"the inputs and {name!r} are on different devices: {device} and "
                    f"{weight.device}. Move the inputs or the layer with .to(device)."
                )
            tensors.append(weight if weight.dtype is dtype else weight.to(dtype))
        if 0 in batch_shape:
            return self._empty_output(inputs)

        layout = (batch_shape, dtype, device, self._input_arg, *self.qnode_weights)
        if torch.compiler.is_compiling():
            from qdp.tracing.compiling import compiled

            is_current = self._is_tracing and self._tracer.qnode is self.qnode
            tracer = self._tracer if is_current else None
            return compiled(tracer, tensors, layout, _form, self._call)
        return self._call(tensors, layout)

    def _call(self, tensors: list[torch.Tensor], layout: tuple[Any, ...]) -> Any:
        if self._tracer.qnode is not self.qnode:
            self._tracer = Tracer(self.qnode, self._validate, _OWNER)
        try:
            return self._tracer(tensors, layout, _form, self._is_tracing)
        except BadRowError as error:
            raise error.within(layout[0]) from None

    def _empty_output(self, inputs: torch.Tensor) -> torch.Tensor:
        """PennyLane takes no empty batch, so one sample shows the output's shape."""
        sample = torch.nn.functional.pad(inputs.new_ones(1), (0, inputs.shape[-1] - 1))
        single = self.forward(sample.expand(*[1] * (inputs.ndim - 1), -1))
        # Several measurements may stack in front of the batch axes.
        front = int(single.shape[0] != 1)
        before, after = single.shape[:front], single.shape[front + inputs.ndim - 1 :]
        return single.expand(*before, *inputs.shape[:-1], *after).clone()

    @property
    def func(self) -> Callable[..., Any]:
        """The quantum function, with this layer's weights wherever none are passed.

        `qml.draw` and its like call it. They pass the weights only to a class named TorchLayer.
        """

        @wraps(self.qnode.func)
        def function(*args: Any, **kwargs: Any) -> Any:
            if len(args) + len(kwargs) == 1 and (args or self.input_arg in kwargs):
                inputs = args[0] if args else kwargs[self.input_arg]
                weights = {name: getattr(self, name).to(inputs) for name in self.qnode_weights}
                args, kwargs = (), {self.input_arg: inputs, **weights}
            return self.qnode.func(*args, **kwargs)

        return function

    def __getstate__(self) -> dict[str, Any]:
        # A copy has a closure of its own to watch.
        return {**super().__getstate__(), "_tracer": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Format 1 has an empty `_traces` in place of `_tracer`.
        super().__setstate__({name: value for name, value in state.items() if name != "_traces"})
        self._tracer = Tracer(self.qnode, self._validate, _OWNER)

    def __repr__(self) -> str:
        return f"QuantumLayer({getattr(self.qnode.func, '__name__', 'circuit')})"

    __str__ = __repr__


QuantumLayer.__module__ = "qdp.nn"  # For pickles.


def _form(layout: tuple[Any, ...]) -> Form:
    batch_shape, _, _, *names = layout
    finish = partial(_arrange, torch.Size(batch_shape))
    return Form(lambda tensors: ((), dict(zip(names, tensors, strict=True))), finish)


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
