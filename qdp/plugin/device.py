"""`qml.device("qdp.qubit")`: the engine as a PennyLane device."""

from dataclasses import replace
from typing import Any

import numpy as np
import pennylane as qml
import torch
from autograd.tracer import isbox
from pennylane.devices import Device, ExecutionConfig
from pennylane.devices.modifiers import simulator_tracking, single_tape_support
from pennylane.exceptions import DeviceError
from pennylane.math import Interface
from pennylane.measurements import Shots
from pennylane.transforms.core import CompilePipeline

from qdp.plugin.bridges import call_from_autograd, call_from_jax, jacobians
from qdp.plugin.circuit import Circuit
from qdp.plugin.lowering import lower, wire_order
from qdp.plugin.preprocessing import NAME, preprocessing
from qdp.plugin.queuing import not_recording

_OWN_METHODS = ("best", "backprop", "adjoint")


def _is_foreign(parameter: Any) -> bool:
    """Whether autograd or JAX may want its gradient."""
    if isinstance(parameter, torch.Tensor | float):
        return False
    return isbox(parameter) or (
        qml.math.get_interface(parameter) == "jax" and parameter.dtype.kind in "fc"
    )


def _copied(parameter: Any) -> Any:
    if isinstance(parameter, torch.Tensor):
        return parameter.clone()
    return parameter.copy() if isinstance(parameter, np.ndarray) else parameter


def _unless_single(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else tuple(items)


@simulator_tracking
@single_tape_support
class QdpQubit(Device):
    """Runs a whole batch at once, where its tensors are and in the widest precision among them.

    Args:
        wires: A number or an iterable of labels. `None` takes each circuit's own.
        shots: As on any PennyLane device.
        seed: Seeds the sampling of finite shots. `"global"` draws one from NumPy's generator.
        validate: `False` skips the check for rows that have no state, which then give NaN, and
            with it the only GPU synchronisation.
    """

    def __init__(
        self, wires: Any = None, shots: Any = None, seed: Any = "global", validate: bool = True
    ) -> None:
        super().__init__(wires=wires, shots=shots)
        is_global = isinstance(seed, str) and seed == "global"
        self._rng = np.random.default_rng(np.random.randint(10_000_000) if is_global else seed)
        self.validate = validate

    @property
    def name(self) -> str:
        return NAME

    def supports_derivatives(self, execution_config: Any = None, circuit: Any = None) -> bool:
        is_own = execution_config is None or execution_config.gradient_method in _OWN_METHODS
        return is_own and not (circuit is not None and circuit.shots)

    def setup_execution_config(self, config: Any = None, circuit: Any = None) -> ExecutionConfig:
        config = config or ExecutionConfig()
        options = dict(config.device_options)
        # Whoever adds a transform to the pipeline asks for it with no circuit, or is a subclass.
        options["keeps_templates"] = circuit is not None and type(self) is QdpQubit
        options.setdefault("tracks_derivatives", config.gradient_method == "adjoint")
        mcm_config = replace(config.mcm_config, mcm_method="deferred")
        config = replace(config, mcm_config=mcm_config, device_options=options)
        if config.gradient_method not in _OWN_METHODS:
            keeps_tensors = config.gradient_method is None and config.interface is Interface.TORCH
            return replace(config, convert_to_numpy=not keeps_tensors)
        # PennyLane calls it backprop when results carry their own gradients. Inside, it is adjoint.
        return replace(
            config,
            gradient_method="backprop",
            convert_to_numpy=False,
            use_device_gradient=True,
            use_device_jacobian_product=False,
            grad_on_execution=False,
        )

    def preprocess_transforms(self, execution_config: Any = None) -> CompilePipeline:
        options = execution_config.device_options if execution_config else {}
        return preprocessing(self.wires, options.get("keeps_templates", False))

    def execute(self, circuits: Any, execution_config: Any = None) -> tuple[Any, ...]:
        config = execution_config or ExecutionConfig()
        return tuple(
            self._sample(tape, config) if tape.shots else self._compute(tape, config)
            for tape in circuits
        )

    def compute_derivatives(self, circuits: Any, execution_config: Any = None) -> tuple[Any, ...]:
        """For direct callers. A QNode needs no Jacobian: its results carry their own gradients."""
        return tuple(map(self._jacobian, circuits))

    def _jacobian(self, tape: Any) -> Any:
        if tape.shots:
            raise DeviceError(
                f"{NAME} has derivatives of its own only without shots. Use parameter shift."
            )

        def function(*tensors: torch.Tensor) -> list[torch.Tensor]:
            with not_recording():
                bound = tape.bind_new_parameters(tensors, tape.trainable_params)
            return self._results(bound, ExecutionConfig())

        if not tape.trainable_params:
            return _unless_single([()] * len(tape.measurements))
        rows = jacobians(function, qml.math.unwrap(tape.get_parameters()))
        return _unless_single([_unless_single(row) for row in rows])

    def _compute(self, tape: Any, config: ExecutionConfig) -> Any:
        parameters = tape.get_parameters(trainable_only=False)
        foreign = [index for index, parameter in enumerate(parameters) if _is_foreign(parameter)]
        results: list[Any]
        if foreign:
            arrays = [parameters[index] for index in foreign]
            # The backward pass runs the tape again, when the caller may have refilled its buffers.
            kept = dict(enumerate(map(_copied, parameters)))

            def function(*tensors: torch.Tensor) -> list[torch.Tensor]:
                values = kept | dict(zip(foreign, tensors, strict=True))
                chosen = [i for i, value in values.items() if value is not parameters[i]]
                with not_recording():
                    bound = tape.bind_new_parameters([values[i] for i in chosen], chosen)
                return self._results(bound, config)

            results = (call_from_autograd if isbox(arrays[0]) else call_from_jax)(function, arrays)
        else:
            results = self._results(tape, config)
            wants_torch = config.interface is Interface.TORCH and not config.convert_to_numpy
            if not (wants_torch or any(map(torch.is_tensor, parameters))):
                results = [result.numpy(force=True)[()] for result in results]
        return _unless_single(results)

    def _results(self, tape: Any, config: ExecutionConfig) -> list[torch.Tensor]:
        lowered = lower(tape)
        results = Circuit(lowered)(lowered.sources.arguments(), self.validate)
        if self.tracker.active and config.device_options.get("tracks_derivatives"):
            torch.autograd.graph.register_multi_grad_hook(results, self._track_backward, mode="any")
        return results

    def _track_backward(self, _: Any) -> None:
        if self.tracker.active:
            self.tracker.update(derivative_batches=1, derivatives=1)
            self.tracker.record()

    def _sample(self, tape: Any, config: ExecutionConfig) -> Any:
        """The engine finds the state, and PennyLane draws from it."""
        (tape,), _ = qml.transforms.convert_to_numpy_parameters(tape)
        lowered = lower(tape.copy(measurements=[qml.measurements.StateMP(wire_order(tape))]))
        sources = lowered.sources
        _, states, survival = Circuit(lowered).evolve(sources.arguments(), self.validate)
        is_batched, shots = sources.batch_size is not None, tape.shots
        if torch.is_tensor(survival) and config.mcm_config.postselect_mode != "fill-shots":
            shots = self._surviving_shots(shots, survival, is_batched)
        results = qml.devices.qubit.measure_with_samples(
            [process.map_wires(sources.wire_numbers) for process in tape.measurements],
            states.numpy().reshape([len(states)] * is_batched + [2] * len(sources.wire_numbers)),
            shots=shots,
            is_state_batched=is_batched,
            rng=self._rng,
        )
        if len(tape.measurements) > 1:
            return results
        return tuple(part[0] for part in results) if shots.has_partitioned_shots else results[0]

    def _surviving_shots(self, shots: Shots, survival: torch.Tensor, is_batched: bool) -> Shots:
        if is_batched:
            raise DeviceError(
                "postselection would leave each sample of the batch its own number of shots. "
                'Pass postselect_mode="fill-shots", or use qml.transforms.broadcast_expand.'
            )
        counts = [int(self._rng.binomial(count, min(1.0, float(survival)))) for count in shots]
        if 0 in counts:
            raise DeviceError(
                'no shot passed postselection. Use more shots, or postselect_mode="fill-shots".'
            )
        return Shots(counts)
