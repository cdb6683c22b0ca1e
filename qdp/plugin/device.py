"""`qml.device("qdp.qubit")`: the engine as a PennyLane device."""

from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np
import pennylane as qml
import torch
from pennylane.devices import Device, ExecutionConfig
from pennylane.devices.modifiers import simulator_tracking, single_tape_support
from pennylane.devices.qubit.sampling import jax_random_split
from pennylane.exceptions import DeviceError
from pennylane.math import Interface
from pennylane.measurements import Shots
from pennylane.transforms.core import CompilePipeline

from qdp.plugin.binding import bind, parameters_of, wire_order
from qdp.plugin.circuit import Circuit
from qdp.plugin.preprocessing import NAME, preprocessing
from qdp.plugin.queuing import not_recording
from qdp.plugin.sources import device_of

_OWN_METHODS = ("best", "backprop", "adjoint")
# With these a result is a tensor, which carries its own gradient if there is to be one.
_CARRIED = (*_OWN_METHODS, None)
_JAX = (Interface.JAX, Interface.JAX_JIT)


def _unless_single(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else tuple(items)


def _off_the_graph(tape: Any) -> Any:
    """With NumPy parameters, unless its tensors are on a GPU: there they stay."""
    if device_of(parameters_of(tape)).type == "cpu":
        (tape,), _ = qml.transforms.convert_to_numpy_parameters(tape)
    return tape


@simulator_tracking
@single_tape_support
class QdpQubit(Device):
    """Runs a whole batch at once, where its tensors are and in the widest precision among them.

    Args:
        wires: A number or an iterable of labels. `None` takes each circuit's own.
        shots: As on any PennyLane device.
        seed: Seeds the sampling of finite shots. `"global"` draws one from NumPy's generator. With
            a JAX key, every call draws the same samples, and may be jitted.
        validate: `False` skips the check for rows that have no state, which then give NaN, and
            with it the only GPU synchronisation.
    """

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
            # PennyLane would bring the tensors to the host, and with them the whole simulation.
            keeps_arrays = config.interface is Interface.TORCH
            if config.interface in _JAX and config.derivative_order == 1:
                # Else PennyLane calls back into Python, where a traced key would have no value.
                is_exact = circuit is not None and not circuit.shots
                keeps_arrays = self._key is not None or (
                    is_exact and config.gradient_method is None
                )
            return replace(config, convert_to_numpy=not keeps_arrays)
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
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(self.execute)(circuits, execution_config)
        config, key, results = execution_config or ExecutionConfig(), self._key, []
        for tape in circuits:
            if tape.shots:
                key, own_key = jax_random_split(key)
                results.append(self._sample(tape, config, own_key))
            elif config.interface is Interface.TORCH and config.gradient_method not in _CARRIED:
                results.append(_unless_single(self._for_shifts(tape)))
            else:
                results.append(_unless_single(self._results(tape, config)))
        return tuple(results)

    def compute_derivatives(self, circuits: Any, execution_config: Any = None) -> tuple[Any, ...]:
        """For direct callers. A QNode needs no Jacobian: its results carry their own gradients."""
        return tuple(map(self._jacobian, circuits))

    def _jacobian(self, tape: Any) -> Any:
        if tape.shots:
            raise DeviceError(
                f"{NAME} has derivatives of its own only without shots. Use parameter shift."
            )

        if not tape.trainable_params:
            return _unless_single([()] * len(tape.measurements))
        is_complex: list[bool] = []

        def parts(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
            with not_recording():
                bound = tape.bind_new_parameters(tensors, tape.trainable_params)
            results = self._results(bound, ExecutionConfig())
            is_complex[:] = [result.is_complex() for result in results]
            return tuple(torch.stack([r.real, r.imag]) if r.is_complex() else r for r in results)

        values = qml.math.unwrap(tape.get_parameters())
        tensors = tuple(torch.tensor(np.asarray(value) * 1.0) for value in values)
        found = torch.autograd.functional.jacobian(parts, tensors)
        rows = [
            [(block[0] + 1j * block[1] if has_parts else block).numpy(force=True) for block in row]
            for row, has_parts in zip(found, is_complex, strict=True)
        ]
        return _unless_single([_unless_single(row) for row in rows])

    def _results(self, tape: Any, config: ExecutionConfig) -> list[Any]:
        binding = bind(tape, config.interface is Interface.TORCH and not config.convert_to_numpy)
        results = Circuit(binding, self.validate)(binding.sources.arguments())
        if self.tracker.active and config.device_options.get("tracks_derivatives"):
            return binding.sources.xp.when_differentiated(results, self._track_backward)
        return results

    def _for_shifts(self, tape: Any) -> list[Any]:
        """PennyLane's gradient transforms take NumPy's doubles; finite differences need them."""
        binding = bind(_off_the_graph(tape), is_double=True)
        with torch.no_grad():
            results = Circuit(binding, self.validate)(binding.sources.arguments())
        return [r.numpy(force=True)[()] if isinstance(r, torch.Tensor) else r for r in results]

    def _track_backward(self, *_: Any) -> None:
        if self.tracker.active:
            self.tracker.update(derivative_batches=1, derivatives=1)
            self.tracker.record()

    def _sample(self, tape: Any, config: ExecutionConfig, key: Any) -> Any:
        """The engine finds the state, and PennyLane draws from it."""
        is_plain = key is None or config.convert_to_numpy or config.interface is Interface.TORCH
        gates = tape.copy(measurements=[qml.measurements.StateMP(wire_order(tape))])
        binding = bind(_off_the_graph(gates), is_double=True) if is_plain else bind(gates)
        sources = binding.sources
        with torch.no_grad():
            _, states, survival = Circuit(binding, self.validate).evolve(sources.arguments())
        if is_plain:
            states = sources.xp.to_numpy(states)
            (tape,), _ = qml.transforms.convert_to_numpy_parameters(tape.copy(operations=[]))
        is_batched, shots = sources.batch_size is not None, tape.shots
        if survival is not None and config.mcm_config.postselect_mode != "fill-shots":
            if not sources.xp.is_concrete(survival):
                raise DeviceError(
                    'jit needs a fixed number of shots. Pass postselect_mode="fill-shots".'
                )
            shots = self._surviving_shots(shots, survival, is_batched, key)
        results = qml.devices.qubit.measure_with_samples(
            [process.map_wires(sources.wire_numbers) for process in tape.measurements],
            states.reshape([len(states)] * is_batched + [2] * len(sources.wire_numbers)),
            shots=shots,
            is_state_batched=is_batched,
            rng=self._rng,
            prng_key=key,
        )
        if len(tape.measurements) > 1:
            return results
        return tuple(part[0] for part in results) if shots.has_partitioned_shots else results[0]

    def _surviving_shots(self, shots: Shots, survival: Any, is_batched: bool, key: Any) -> Shots:
        if is_batched:
            raise DeviceError(
                "postselection would leave each sample of the batch its own number of shots. "
                'Pass postselect_mode="fill-shots", or use qml.transforms.broadcast_expand.'
            )
        rng = self._rng
        if key is not None:
            rng = np.random.default_rng(np.asarray(import_module("jax").random.key_data(key)))
        counts = [int(rng.binomial(count, min(1.0, float(survival[0])))) for count in shots]
        if 0 in counts:
            raise DeviceError(
                'no shot passed postselection. Use more shots, or postselect_mode="fill-shots".'
            )
        return Shots(counts)
