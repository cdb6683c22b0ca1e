"""`qml.device("qdp.qubit")` and `qml.device("qdp.mixed")`: the engine as a PennyLane device."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from numbers import Real
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.devices import DefaultQubit, Device, ExecutionConfig
from pennylane.devices.modifiers import simulator_tracking, single_tape_support
from pennylane.exceptions import DeviceError
from pennylane.math import Interface
from pennylane.measurements import ExpectationMP, ProbabilityMP, SampleMP, VarianceMP
from pennylane.transforms.core import CompilePipeline

from qdp.circuits.settings import Settings
from qdp.frameworks.placement import is_tensor, loaded_torch, without_gradients
from qdp.pennylane.binding import bind, nested, unless_single
from qdp.pennylane.gradients.methods import (
    DIFFERENCES,
    SHIFTS,
    has_own_recipes,
    is_postselection,
    obstacle_to,
)
from qdp.pennylane.gradients.refusals import with_refusal
from qdp.pennylane.measurements.shadows import shadow_of
from qdp.pennylane.parameters import parameters_of
from qdp.pennylane.preprocessing import is_shadow, preprocessing
from qdp.pennylane.queuing import not_recording
from qdp.pennylane.settings import MIXED, PURE, for_tape, is_under_jax, settings_of

_OWN_METHODS = ("best", "backprop", "adjoint")
SHIFT_METHODS = ("best", "parameter-shift")
_JAX = (Interface.JAX, Interface.JAX_JIT)
_SHOTS_ARE_EXACT = "Shots are always drawn from the exact probabilities."
# For the options of default.qubit and Lightning.
_REMEDIES = {
    "c_dtype": "The precision is that of the circuit's arrays: float32 ones give complex64.",
    "max_workers": "qdp runs a batch on threads; set their number with torch.set_num_threads.",
    "batch_obs": "One backward pass already serves all the observables.",
    "mcmc": _SHOTS_ARE_EXACT,
    "kernel_name": _SHOTS_ARE_EXACT,
    "num_burnin": _SHOTS_ARE_EXACT,
}


def _off_the_graph(tape: Any) -> Any:
    """The tape with NumPy parameters, unless its tensors are on a GPU: there they stay."""
    if all(p.device.type == "cpu" for p in parameters_of(tape) if is_tensor(p)):
        (tape,), _ = qml.transforms.convert_to_numpy_parameters(tape)
    return tape


def _refuse_options(name: str, options: dict[str, Any]) -> None:
    """Another simulator's option is accepted only if it is off, and so asks for nothing."""
    for option, value in options.items():
        if option not in _REMEDIES:
            raise TypeError(f"{name} has no option {option}. See help(qml.device({name!r})).")
        if value:
            raise TypeError(f"{name} does not take {option}. Leave it out. {_REMEDIES[option]}")


@simulator_tracking
@single_tape_support
class _QdpDevice(Device):
    _key: Any = None  # A device saved in format 1 has none of its own.

    def __init__(
        self,
        wires: Any = None,
        shots: Any = None,
        seed: Any = "global",
        validate: bool = True,
        **options: Any,
    ) -> None:
        _refuse_options(self.name, options)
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
        """Whether to take the parameter shifts of a tape with shots here, as one batch."""
        return config.gradient_method in SHIFT_METHODS and self._may_stand_in(config, tape)

    def _may_stand_in(self, config: ExecutionConfig, tape: Any) -> bool:
        """Whether our gradient would serve in place of PennyLane's shifts. A tracker would count
        none of ours."""
        kinds = (ExpectationMP, VarianceMP, ProbabilityMP, SampleMP)
        # The Hadamard test's settings change only how it finds an exact gradient.
        is_exact_test = config.gradient_method is qml.gradients.hadamard_grad and not tape.shots
        return (
            (is_exact_test or not config.gradient_keyword_arguments)
            and not self.tracker.active
            and (not tape.shots or all(type(process) in kinds for process in tape.measurements))
            and not has_own_recipes(tape)
        )

    def setup_execution_config(self, config: Any = None, circuit: Any = None) -> ExecutionConfig:
        config = config or ExecutionConfig()
        options = dict(config.device_options)
        # Whoever adds a transform to the pipeline asks for it with no circuit, or is a subclass.
        options["keeps_templates"] = circuit is not None and type(self) in (QdpQubit, QdpMixed)
        options.setdefault("tracks_derivatives", config.gradient_method == "adjoint")
        has_shots = circuit is not None and bool(circuit.shots)
        method, obstacle, stands_in = config.gradient_method, None, False
        if circuit is not None and not isinstance(method, str) and method in SHIFTS + DIFFERENCES:
            stands_in = method in SHIFTS and self._may_stand_in(config, circuit)
            obstacle = obstacle_to(method, circuit, stands_in)
        if obstacle and not stands_in:
            options["refusal"] = (
                f"PennyLane's {method.tape_transform.__name__} has no reliable gradient here, "
                f'because of {obstacle}. Use diff_method="best", with no gradient_kwargs, '
                "grad_recipe or active Tracker, and measure no counts or shadows."
            )
        mcm_config = replace(config.mcm_config, mcm_method="deferred")
        configured = partial(replace, config, mcm_config=mcm_config, device_options=options)
        is_own = method in _OWN_METHODS or (has_shots and self._shifts(config, circuit))
        if not (obstacle or is_own):
            # PennyLane would bring the tensors to the host, and with them the whole simulation.
            keeps_arrays = config.interface is Interface.TORCH
            if config.interface in _JAX and config.derivative_order == 1:
                # Else PennyLane calls back into Python. There a traced key would have no value,
                # and JAX would take the draws for a function of the parameters.
                is_plain = circuit is not None and method is None
                keeps_arrays = self._key is not None or has_shots or is_plain
            return configured(convert_to_numpy=not keeps_arrays)
        # PennyLane calls it backprop when results carry their own gradients. Inside, it is the
        # adjoint method, or with shots parameter shift.
        return configured(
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
        # Asking whether it is compiling is not enough: it may skip this frame, and take later ones.
        execute = _never_compiled() if "torch._dynamo" in sys.modules else _QdpDevice._execute
        return execute(self, circuits, execution_config)

    def _execute(self, circuits: Any, execution_config: Any) -> tuple[Any, ...]:
        config = execution_config or ExecutionConfig()
        settings = self._settings(config)
        results = tuple(
            self._result(tape, config, for_tape(settings, number) if tape.shots else settings)
            for number, tape in enumerate(circuits)
        )
        if message := config.device_options.get("refusal"):
            pairs = zip(results, map(parameters_of, circuits), strict=True)
            return tuple(with_refusal(*pair, message) for pair in pairs)
        return results

    def _settings(self, config: ExecutionConfig) -> Settings:
        fills_shots = config.mcm_config.postselect_mode == "fill-shots"
        return settings_of(self, isinstance(self, QdpMixed))._replace(fills_shots=fills_shots)

    def _result(self, tape: Any, config: ExecutionConfig, settings: Settings) -> Any:
        is_torch = config.interface is Interface.TORCH
        is_own = config.gradient_method in _OWN_METHODS
        if config.gradient_method in SHIFTS and any(map(is_postselection, tape.operations)):
            raise DeviceError(
                "PennyLane's shifts are wrong with postselection, and the first tape of this batch "
                'has chosen them. Execute this tape by itself, or use diff_method="best".'
            )
        is_traced = bool(tape.shots) and is_under_jax()
        if not tape.shots:
            # With no method a result is a tensor too, though it carries no gradient.
            if is_torch and not (is_own or config.gradient_method is None):
                return self._in_numpy(tape, settings)
        elif any(map(is_shadow, tape.measurements)):
            return shadow_of(tape if is_traced else _off_the_graph(tape), settings, self.validate)
        elif config.convert_to_numpy or not (is_own or is_traced or config.interface in _JAX):
            return self._in_numpy(tape, settings)
        binding = bind(tape, settings, is_torch and not config.convert_to_numpy)
        results = binding.run(self.validate)
        if self.tracker.active and config.device_options.get("tracks_derivatives"):
            results = binding.sources.xp.when_differentiated(results, self._track_backward)
        return nested(binding, results)

    def _in_numpy(self, tape: Any, settings: Settings) -> Any:
        """PennyLane's gradient transforms take NumPy's doubles; finite differences need them."""
        binding = bind(_off_the_graph(tape), settings, is_double=True)
        with without_gradients():
            results = binding.run(self.validate)
        return nested(binding, [r.numpy(force=True)[()] if is_tensor(r) else r for r in results])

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
        import torch

        is_complex: list[bool] = []

        def parts(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
            with not_recording():
                bound = tape.bind_new_parameters(tensors, tape.trainable_params)
            results = bind(bound, self._settings(ExecutionConfig())).run(self.validate)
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


@cache
def _never_compiled() -> Callable[..., tuple[Any, ...]]:
    return loaded_torch().compiler.disable(_QdpDevice._execute)  # type: ignore[no-any-return]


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


# quantum_fisher gives any other class of device a Hadamard test, which needs a spare wire.
DefaultQubit.register(QdpQubit)


class QdpMixed(_QdpDevice):
    """The same on density matrices, so that circuits may hold noise.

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
        **options: Any,
    ) -> None:
        if not (readout_prob is None or isinstance(readout_prob, Real)):
            raise TypeError(
                f"readout_prob must be a number, not {type(readout_prob).__name__}. To train it, "
                "put a qml.BitFlip before the measurement."
            )
        if readout_prob is not None and not 0 <= readout_prob <= 1:
            raise ValueError(f"readout_prob is {readout_prob}. It must be from 0 to 1.")
        super().__init__(wires, shots, seed, validate, **options)
        self.readout_err = readout_prob  # As default.mixed calls it.

    @property
    def name(self) -> str:
        return MIXED


QdpQubit.__module__ = QdpMixed.__module__ = "qdp.pennylane"  # For pickles.
