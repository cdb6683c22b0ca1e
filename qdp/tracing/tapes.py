"""From a QNode to the tapes that the engine runs, through every transform on the way."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import pennylane as qml
from pennylane.ops import Conditional, MeasurementValue
from pennylane.transforms.core import CompilePipeline
from pennylane.workflow.qnode import _to_qfunc_output_type, _validate_qfunc_output
from pennylane.workflow.resolution import _resolve_execution_config

from qdp.circuits.settings import Settings
from qdp.pennylane.binding import Tracing
from qdp.pennylane.device import SHIFT_METHODS
from qdp.pennylane.gradients.methods import has_own_recipes, is_postselection
from qdp.pennylane.operations.runs import with_runs
from qdp.pennylane.preprocessing import is_shadow, preprocessing
from qdp.pennylane.queuing import recording
from qdp.pennylane.settings import PURE, settings_of
from qdp.tracing.refusals import QNodeOnlyError

_MIXED_DEVICES = {"qdp.mixed", "default.mixed"}
_EXACT_DEVICES = {"qdp.qubit", "default.qubit", "lightning.qubit", "lightning.gpu"}
_EXACT_DEVICES |= {"lightning.kokkos", "lightning.amdgpu", *_MIXED_DEVICES}
_DEVICE_GRADIENTS = ("best", "backprop", "adjoint", "device")
_EXACT_GRADIENTS = (*_DEVICE_GRADIENTS, "parameter-shift", "hadamard")


def settings_for(qnode: Any) -> Settings:
    """Raises unless the engine would give this QNode's numbers."""
    if type(qnode) is not qml.QNode:
        raise QNodeOnlyError(f"is a {type(qnode).__name__}, which may not run as a QNode does")
    device, packages = qnode.device, ("qdp.", "pennylane.", "pennylane_lightning.")
    while hasattr(device, "original_device"):
        device = device.original_device
    if (
        device.name not in _EXACT_DEVICES
        or not type(device).__module__.startswith(packages)
        or _is_replaced(qnode.device.execute)
    ):
        raise QNodeOnlyError(f"is on {device.name}, which may not be an exact simulator")
    # Parameter shift applies a device's transforms to each shifted tape.
    methods = _DEVICE_GRADIENTS if _is_transformed(qnode.device) else _EXACT_GRADIENTS
    if qnode.diff_method not in (SHIFT_METHODS if qnode.shots else methods):
        raise QNodeOnlyError(f"has diff_method={qnode.diff_method!r}")
    if qnode.gradient_kwargs:
        raise QNodeOnlyError("has gradient_kwargs")
    for transform in qnode.compile_pipeline:
        if calls_the_qnode(transform):
            raise QNodeOnlyError(f"has the transform {transform!r}, which must call the QNode")
    if qnode.shots and (getattr(device, "_mcmc", False) or not hasattr(device, "_rng")):
        raise QNodeOnlyError(f"has shots that {device.name} draws in a way of its own")
    fills_shots = qnode.execute_kwargs["postselect_mode"] == "fill-shots"
    return settings_of(device, device.name in _MIXED_DEVICES)._replace(fills_shots=fills_shots)


def calls_the_qnode(transform: Any) -> bool:
    return bool(transform.is_informative or transform.classical_cotransform)


def is_inspected(device: Any) -> bool:
    """Whether a tracker, or `qml.snapshots`, is waiting to hear from the device itself."""
    return bool(device.tracker.active or getattr(device, "_debugger", None))


def _is_replaced(method: Any) -> bool:
    return not hasattr(method, "__self__")


def _is_transformed(device: Any) -> bool:
    methods = device.preprocess, device.preprocess_transforms
    return hasattr(device, "original_device") or any(map(_is_replaced, methods))


def tapes_of(
    qnode: Any,
    is_mixed: bool,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    is_torch: bool,
    tracing: Tracing,
) -> tuple[Sequence[Any], Callable[[Any], Any]]:
    """The tapes, ready to lower, and what turns their results into the QNode's."""
    with recording() as queue:
        returned = qnode.func(*args, **kwargs)
    with tracing.aside():
        tape = qml.tape.QuantumScript.from_queue(queue, qnode.shots)
    _validate_qfunc_output(returned, tape.measurements)
    tape = _in_measured_order(tape)

    device, transforms = qnode.device, list(qnode.compile_pipeline)
    is_transformed, split = _is_transformed(device), qml.transforms.broadcast_expand.tape_transform
    # A split that nothing follows changes no result, and the engine is faster on a whole batch.
    if transforms and transforms[-1].tape_transform is split and not is_transformed:
        transforms.pop()
    if transforms or is_transformed:
        tape.trainable_params = qml.math.get_trainable_indices(tape.get_parameters(False))
    tapes, users = CompilePipeline(*transforms)([tape])
    if any(tape.shots for tape in tapes) and qnode.diff_method not in SHIFT_METHODS:
        raise QNodeOnlyError(f"has shots and diff_method={qnode.diff_method!r}")
    if any(t.shots and (has_own_recipes(t) or any(map(is_shadow, t.measurements))) for t in tapes):
        raise QNodeOnlyError("has shots, and a classical shadow or a grad_recipe of its own")
    # PennyLane's devices then run shot by shot, with no added wire. But with postselection their
    # gradient is wrong.
    sampled = [op for tape in tapes if tape.shots for op in tape.operations]
    measures = any(isinstance(op, qml.ops.MidMeasure) for op in sampled)
    if measures and not (is_mixed or device.name == PURE or any(map(is_postselection, sampled))):
        raise QNodeOnlyError(f"has shots and mid-circuit measurements on {device.name}")
    steps = [users]
    if is_transformed and tapes:
        tapes, devices = device.preprocess_transforms(_config(qnode, tapes, is_torch))(tapes)
        steps.append(devices)
    with tracing.aside():
        tapes = list(map(with_runs, tapes))
    # Wires that the device's own pipeline has added need not be on it.
    tapes, ours = preprocessing(None if is_transformed else device.wires, is_mixed)(tapes)
    steps.append(ours)

    def postprocess(results: Any) -> Any:
        for step in reversed(steps):
            results = step(results)
        return _to_qfunc_output_type(results[0], returned, qnode.shots.has_partitioned_shots)

    return tapes, postprocess


def _config(qnode: Any, tapes: Sequence[Any], is_torch: bool) -> Any:
    settings = qnode.execute_kwargs
    config = qml.devices.ExecutionConfig(
        interface="torch" if is_torch else "auto",
        gradient_method=qnode.diff_method,
        use_device_jacobian_product=settings["device_vjp"],
        mcm_config=qml.devices.MCMConfig(settings["mcm_method"], settings["postselect_mode"]),
    )
    config = _resolve_execution_config(config, qnode.device, tapes)
    if not (config.use_device_gradient or qnode.shots):
        raise QNodeOnlyError("has a transform on its device, and gradients by parameter shift")
    return config


def _in_measured_order(tape: Any) -> Any:
    """PennyLane sorts the measurements in `m0 & m1` by random ids, so no two tapes would agree."""
    if not any(issubclass(kind, qml.ops.MidMeasure) for kind in set(map(type, tape.operations))):
        return tape
    places = {op: n for n, op in enumerate(tape.operations) if isinstance(op, qml.ops.MidMeasure)}

    def ordered(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(ordered, value))
        if len(value.measurements) < 2:
            return value
        in_order = sorted(value.measurements, key=places.__getitem__)
        picks = list(map(in_order.index, value.measurements))
        return MeasurementValue(in_order, lambda *b: value.processing_fn(*(b[p] for p in picks)))

    if len(places) < 2:
        return tape
    operations = [
        Conditional(ordered(op.meas_val), op.base) if isinstance(op, Conditional) else op
        for op in tape.operations
    ]
    measurements = list(map(copy, tape.measurements))
    for process in measurements:
        process.mv = None if process.mv is None else ordered(process.mv)
    return tape.copy(operations=operations, measurements=measurements)
