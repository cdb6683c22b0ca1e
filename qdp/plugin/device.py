"""`qml.device("qdp.qubit")` and `qml.device("qdp.mixed")`: the engine as a PennyLane device."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pennylane as qml
import torch
from pennylane.devices import Device, ExecutionConfig
from pennylane.devices.modifiers import simulator_tracking, single_tape_support
from pennylane.exceptions import DeviceError
from pennylane.math import Interface
from pennylane.measurements import ExpectationMP, ProbabilityMP, SampleMP, VarianceMP
from pennylane.transforms.core import CompilePipeline

from qdp.plugin.binding import Binding, bind, parameters_of, unless_single
from qdp.plugin.circuit_kinds import circuit_for
from qdp.plugin.gates import RULES
from qdp.plugin.preprocessing import is_shadow, preprocessing
from qdp.plugin.queuing import not_recording
from qdp.plugin.sampled_circuit import needs_pennylanes_shifts
from qdp.plugin.settings import MIXED, PURE, Settings, settings_of
from qdp.plugin.shadows import shadow_of
from qdp.plugin.sources import device_of

_OWN_METHODS = ("best", "backprop", "adjoint")
SHIFT_METHODS = ("best", "parameter-shift")
_JAX = (Interface.JAX, Interface.JAX_JIT)


def _off_the_graph(tape: Any) -> Any:
    """With NumPy parameters, unless its tensors are on a GPU: there they stay."""
    if device_of(parameters_of(tape)).type == "cpu":
        (tape,), _ = qml.transforms.convert_to_numpy_parameters(tape)
    return tape


def has_own_recipes(tape: Any) -> bool:
    """Whether the user has given a common gate other shifts than the usual ones."""
    return any(type(op) in RULES and any(op.grad_recipe or ()) for op in tape.operations)


@simulator_tracking
@single_tape_support
class _QdpDevice(Device):
    _key: Any = None  # A device saved in format 1 has none of its own.

    def __init__(
        self, wires: Any = None, shots: Any = None, seed: Any = "global", validate: bool = True
    ) -> None:
        super().__init__(wires=wires, shots=shots)
        if qml.math.get_interface(seed) == "jax":
            self._key, seed = seed, None
        is_global = isinstance(seed, str) and seed == "global"
        self._rng = np.random.default_rng(np.random.randint(10_000_000) if is_global else seed)
        self.validate = validate

    def supports_derivatives(self, execution_config: Any = None, circuit: Any = None) -> bool:
        if circuit is not None and circuit.shots:
            return execution_config is not None and self._shifts(execution_config, circuit)
        return execution_config is None or execution_config.gradient_method in _OWN_METHODS

    def _shifts(self, config: ExecutionConfig, tape: Any) -> bool:
        """Whether to take the parameter shifts of a tape with shots here, as one batch. A tracker
        would count none of them."""
        kinds = (ExpectationMP, VarianceMP, ProbabilityMP, SampleMP)
        return (
            config.gradient_method in SHIFT_METHODS
            and not (config.gradient_keyword_arguments or self.tracker.active)
            and all(type(process) in kinds for process in tape.measurements)
            and not has_own_recipes(tape)
        )

    def setup_execution_config(self, config: Any = None, circuit: Any = None) -> ExecutionConfig:
        config = config or ExecutionConfig()
        options = dict(config.device_options)
        # Whoever adds a transform to the pipeline asks for it with no circuit, or is a subclass.
        options["keeps_templates"] = circuit is not None and type(self) in (QdpQubit, QdpMixed)
        options.setdefault("tracks_derivatives", config.gradient_method == "adjoint")
        mcm_config = replace(config.mcm_config, mcm_method="deferred")
        config = replace(config, mcm_config=mcm_config, device_options=options)
        has_shots = circuit is not None and bool(circuit.shots)
        if not (
            config.gradient_method in _OWN_METHODS or (has_shots and self._shifts(config, circuit))
        ):
            # PennyLane would bring the tensors to the host, and with them the whole simulation.
            keeps_arrays = config.interface is Interface.TORCH
            if config.interface in _JAX and config.derivative_order == 1:
                # Else PennyLane calls back into Python, where a traced key would have no value.
                is_exact = circuit is not None and not has_shots
                keeps_arrays = self._key is not None or (
                    is_exact and config.gradient_method is None
                )
            return replace(config, convert_to_numpy=not keeps_arrays)
        # PennyLane calls it backprop when results carry their own gradients. Inside, it is the
        # adjoint method, or with shots parameter shift.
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
        is_mixed = isinstance(self, QdpMixed)
        return preprocessing(self.wires, is_mixed, options.get("keeps_templates", False))

    def execute(self, circuits: Any, execution_config: Any = None) -> tuple[Any, ...]:
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(self.execute)(circuits, execution_config)
        config = execution_config or ExecutionConfig()
        settings = self._settings(config)
        return tuple(
            self._result(tape, config, settings.for_tape(number) if tape.shots else settings)
            for number, tape in enumerate(circuits)
        )

    def _settings(self, config: ExecutionConfig) -> Settings:
        fills_shots = config.mcm_config.postselect_mode == "fill-shots"
        return settings_of(self, isinstance(self, QdpMixed))._replace(fills_shots=fills_shots)

    def _result(self, tape: Any, config: ExecutionConfig, settings: Settings) -> Any:
        is_torch, is_own = (
            config.interface is Interface.TORCH,
            config.gradient_method in _OWN_METHODS,
        )
        if not tape.shots:
            # With no method a result is a tensor too, though it carries no gradient.
            if is_torch and not (is_own or config.gradient_method is None):
                return self._in_numpy(tape, settings)
        elif any(map(is_shadow, tape.measurements)):
            return shadow_of(_off_the_graph(tape), settings, self.validate)
        elif config.convert_to_numpy or not (
            is_own or (config.interface in _JAX and self._key is not None)
        ):
            return self._in_numpy(tape, settings)
        binding = bind(tape, settings, is_torch and not config.convert_to_numpy)
        if tape.shots and is_own and needs_pennylanes_shifts(binding):
            mode, order = config.mcm_config.postselect_mode, config.derivative_order
            shifts = qml.gradients.param_shift
            return qml.execute([tape], self, shifts, max_diff=order, postselect_mode=mode)[0]
        results = self._run(binding)
        if self.tracker.active and config.device_options.get("tracks_derivatives"):
            results = binding.sources.xp.when_differentiated(results, self._track_backward)
        return binding.nested(results)

    def _run(self, binding: Binding) -> list[Any]:
        return circuit_for(binding, self.validate)(binding.sources.arguments())

    def _in_numpy(self, tape: Any, settings: Settings) -> Any:
        """PennyLane's gradient transforms take NumPy's doubles; finite differences need them."""
        binding = bind(_off_the_graph(tape), settings, is_double=True)
        with torch.no_grad():
            results = self._run(binding)
        return binding.nested(
            [r.numpy(force=True)[()] if torch.is_tensor(r) else r for r in results]
        )

    def compute_derivatives(self, circuits: Any, execution_config: Any = None) -> tuple[Any, ...]:
        """For direct callers. A QNode needs no Jacobian: its results carry their own gradients."""
        return tuple(map(self._jacobian, circuits))

    def _jacobian(self, tape: Any) -> Any:
        if tape.shots:
            raise DeviceError(
                f"{self.name} gives a Jacobian only without shots. Use a QNode, or parameter shift."
            )

        if not tape.trainable_params:
            return unless_single([()] * len(tape.measurements))
        is_complex: list[bool] = []

        def parts(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
            with not_recording():
                bound = tape.bind_new_parameters(tensors, tape.trainable_params)
            results = self._run(bind(bound, self._settings(ExecutionConfig())))
            is_complex[:] = [result.is_complex() for result in results]
            return tuple(torch.stack([r.real, r.imag]) if r.is_complex() else r for r in results)

        values = qml.math.unwrap(tape.get_parameters())
        tensors = tuple(torch.tensor(np.asarray(value) * 1.0) for value in values)
        found = torch.autograd.functional.jacobian(parts, tensors)
        rows = [
            [(block[0] + 1j * block[1] if has_parts else block).numpy(force=True) for block in row]
            for row, has_parts in zip(found, is_complex, strict=True)
        ]
        return unless_single([unless_single(row) for row in rows])

    def _track_backward(self, *_: Any) -> None:
        if self.tracker.active:
            self.tracker.update(derivative_batches=1, derivatives=1)
            self.tracker.record()


class QdpQubit(_QdpDevice):
    """Runs a whole batch at once, where its tensors are and in the widest precision among them.

    Args:
        wires: A number or an iterable of labels. `None` takes each circuit's own.
        shots: As on any PennyLane device.
        seed: Seeds the sampling of finite shots. `"global"` draws one from NumPy's generator. With
            a JAX key, every call draws the same samples, and may be jitted.
        validate: `False` skips the check for rows that have no state, which then give NaN, and
            with it the only GPU synchronisation.
    """

    @property
    def name(self) -> str:
        return PURE


class QdpMixed(_QdpDevice):
    """The same on density matrices, so that circuits may hold noise. It takes up to 14 wires.

    Args:
        wires: As on `qdp.qubit`.
        shots: As on `qdp.qubit`.
        seed: As on `qdp.qubit`.
        validate: `False` also skips the check of strengths that are arrays. One that is out of its
            range then gives NaN.
        readout_prob: The chance that each measured bit is read wrongly.
    """

    def __init__(
        self,
        wires: Any = None,
        shots: Any = None,
        seed: Any = "global",
        validate: bool = True,
        readout_prob: float | None = None,
    ) -> None:
        if not (readout_prob is None or isinstance(readout_prob, Real)):
            raise TypeError(
                f"readout_prob must be a number, not {type(readout_prob).__name__}. To train it, "
                "put a qml.BitFlip before the measurement."
            )
        if readout_prob is not None and not 0 <= readout_prob <= 1:
            raise ValueError(f"readout_prob is {readout_prob}. It must be from 0 to 1.")
        super().__init__(wires, shots, seed, validate)
        self.readout_err = readout_prob  # As default.mixed calls it.

    @property
    def name(self) -> str:
        return MIXED
