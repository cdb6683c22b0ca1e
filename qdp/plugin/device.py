"""`qml.device("qdp.qubit")`: the engine as a PennyLane device."""

from dataclasses import replace
from typing import Any

import numpy as np
import pennylane as qml
import torch
from autograd.tracer import isbox
from pennylane.devices import Device, ExecutionConfig, preprocess
from pennylane.devices.default_qubit import accepted_sample_measurement
from pennylane.devices.modifiers import simulator_tracking, single_tape_support
from pennylane.exceptions import DeviceError
from pennylane.math import Interface
from pennylane.measurements import ClassicalShadowMP, ShadowExpvalMP, Shots
from pennylane.transforms.core import CompilePipeline

from qdp.plugin.bridges import call_from_autograd, call_from_jax
from qdp.plugin.circuit import Circuit
from qdp.plugin.lowering import is_kept_whole, lower, wire_order

NAME = "qdp.qubit"
_OWN_METHODS = ("best", "backprop", "adjoint")


def preprocessing(wires: Any) -> CompilePipeline:
    """What a tape goes through before it is lowered. Batches and common templates stay whole."""
    pipeline = CompilePipeline()
    pipeline.add_transform(preprocess.device_resolve_dynamic_wires, wires=wires)
    # Before deferring, so that the wires which that adds need not be on the device.
    pipeline.add_transform(preprocess.validate_device_wires, wires, name=NAME)
    pipeline.add_transform(qml.defer_measurements, allow_postselect=True)
    pipeline.add_transform(
        preprocess.decompose,
        stopping_condition=is_kept_whole,
        skip_initial_state_prep=False,
        name=NAME,
    )
    pipeline.add_transform(preprocess.device_resolve_dynamic_wires, wires=wires, allow_resets=False)
    pipeline.add_transform(
        preprocess.validate_measurements, sample_measurements=accepted_sample_measurement, name=NAME
    )
    pipeline.add_transform(_split_shadow_batches)
    return pipeline


@qml.transform
def _split_shadow_batches(tape: Any) -> Any:
    if any(isinstance(m, ClassicalShadowMP | ShadowExpvalMP) for m in tape.measurements):
        return qml.transforms.broadcast_expand(tape)
    return [tape], preprocess.null_postprocessing


def _is_foreign(parameter: Any) -> bool:
    """Whether autograd or JAX may want its gradient."""
    if isinstance(parameter, torch.Tensor | float):
        return False
    return isbox(parameter) or (
        qml.math.get_interface(parameter) == "jax" and parameter.dtype.kind in "fc"
    )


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
        return execution_config is None or (
            execution_config.gradient_method in _OWN_METHODS
            and not (circuit is not None and circuit.shots)
        )

    def setup_execution_config(self, config: Any = None, circuit: Any = None) -> ExecutionConfig:
        config = config or ExecutionConfig()
        config = replace(config, mcm_config=replace(config.mcm_config, mcm_method="deferred"))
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
        return preprocessing(self.wires)

    def execute(self, circuits: Any, execution_config: Any = None) -> tuple[Any, ...]:
        config = execution_config or ExecutionConfig()
        return tuple(
            self._sample(tape, config) if tape.shots else self._compute(tape, config)
            for tape in circuits
        )

    def _compute(self, tape: Any, config: ExecutionConfig) -> Any:
        parameters = tape.get_parameters(trainable_only=False)
        foreign = [index for index, parameter in enumerate(parameters) if _is_foreign(parameter)]
        results: list[Any]
        if foreign:
            arrays = [parameters[index] for index in foreign]

            @qml.QueuingManager.stop_recording()
            def function(*tensors: torch.Tensor) -> list[torch.Tensor]:
                return self._results(tape.bind_new_parameters(tensors, foreign))

            results = (call_from_autograd if isbox(arrays[0]) else call_from_jax)(function, arrays)
        else:
            results = self._results(tape)
            wants_torch = config.interface is Interface.TORCH and not config.convert_to_numpy
            if not (wants_torch or any(map(torch.is_tensor, parameters))):
                results = [result.numpy(force=True)[()] for result in results]
        return results[0] if len(results) == 1 else tuple(results)

    def _results(self, tape: Any) -> list[torch.Tensor]:
        lowered = lower(tape)
        return Circuit(lowered)(lowered.sources.arguments(), self.validate)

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
