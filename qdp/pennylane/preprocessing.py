"""What a tape goes through before it is lowered."""

import operator
from typing import Any

import pennylane as qml
from pennylane.devices import default_qubit, preprocess
from pennylane.exceptions import DeviceError
from pennylane.measurements import ClassicalShadowMP, ExpectationMP, ShadowExpvalMP, VarianceMP
from pennylane.ops import CompositeOp, Conditional, SymbolicOp
from pennylane.tape import QuantumScript
from pennylane.transforms.core import CompilePipeline

from qdp.engine.builder import TooManyWiresError
from qdp.pennylane.binding import is_kept_whole, unless_single
from qdp.pennylane.gradients.visible_gates import decompose_as_pennylane
from qdp.pennylane.operations.nodes import NOISE
from qdp.pennylane.queuing import not_recording
from qdp.pennylane.settings import MIXED, PURE

_MAX_CHECKED_WIRES = 10
_MAX_OUTCOMES = 16  # Deferring a condition goes through all the values of those that it reads.


def preprocessing(wires: Any, is_mixed: bool, keeps_templates: bool = True) -> CompilePipeline:
    """Batches stay whole. So do common templates, unless a transform may follow: that must see the
    gates which it would see on `default.qubit` or `default.mixed`.

    A numbered level names a place in the pipeline. So as on those devices, the first step defers
    measurements and the second decomposes.
    """
    pipeline, name = CompilePipeline(), MIXED if is_mixed else PURE
    pipeline.add_transform(_settle_wires, wires, is_mixed, is_mixed and keeps_templates)
    if keeps_templates:
        pipeline.add_transform(
            preprocess.decompose, is_kept_whole, skip_initial_state_prep=False, name=name
        )
    else:
        pipeline.add_transform(decompose_as_pennylane, is_mixed)
    pipeline.add_transform(preprocess.device_resolve_dynamic_wires, wires=wires, allow_resets=False)
    pipeline.add_transform(
        preprocess.validate_measurements,
        sample_measurements=default_qubit.accepted_sample_measurement,
        name=name,
    )
    if not is_mixed:
        pipeline.add_transform(_refuse_noise)
    pipeline.add_transform(_validate_observables, name)
    pipeline.add_transform(_split_shadows)
    return pipeline


@qml.transform
def _settle_wires(tape: Any, wires: Any, is_mixed: bool, makes_channels: bool) -> Any:
    (tape,), _ = preprocess.device_resolve_dynamic_wires(tape, wires=wires)
    # Before deferring, so that the wires which that adds need not be on the device.
    (tape,), _ = preprocess.validate_device_wires(tape, wires, name=MIXED if is_mixed else PURE)
    if makes_channels:
        tape = _unread_measurements_as_channels(tape)
    return _defer_measurements(tape)


def _unread_measurements_as_channels(tape: Any) -> Any:
    values = [op.meas_val for op in tape.operations if isinstance(op, Conditional)]
    for process in tape.measurements:
        values += process.mv if isinstance(process.mv, list) else [process.mv]
    read = {op for value in values if value is not None for op in value.measurements}

    def converted(op: Any) -> Any:
        if type(op) is not qml.ops.MidMeasure or op in read or op.postselect is not None:
            return op
        return qml.ResetError(1.0, 0.0, op.wires) if op.reset else qml.PhaseFlip(0.5, op.wires)

    with not_recording():
        operations = list(map(converted, tape.operations))
    is_same = all(map(operator.is_, operations, tape.operations))
    return tape if is_same else tape.copy(operations=operations)


class _Unsplit(QuantumScript):
    """Hides its batch from `defer_measurements`, which would split it where it postselects."""

    batch_size = None


def _defer_measurements(tape: Any) -> Any:
    """Each outcome gets a wire, which the core keeps only until its last use."""
    if not any(isinstance(op, qml.ops.MidMeasure) for op in tape.operations):
        return [tape], preprocess.null_postprocessing
    for op in tape.operations:
        if isinstance(op, Conditional) and len(op.meas_val.measurements) > _MAX_OUTCOMES:
            raise TooManyWiresError(
                f"the condition of {op.base.name} reads {len(op.meas_val.measurements)} outcomes, "
                f"but the limit is {_MAX_OUTCOMES}. Use several conditions on fewer."
            )
    # With shots, each sample keeps a number of its own, so there the split is needed.
    whole = tape if tape.shots else _Unsplit(tape.operations, tape.measurements)
    tapes, postprocess = qml.defer_measurements(whole, allow_postselect=True)
    return [QuantumScript(t.operations, t.measurements, t.shots) for t in tapes], postprocess


@qml.transform
def _refuse_noise(tape: Any) -> Any:
    for op in tape.operations:
        if isinstance(op, NOISE):
            raise DeviceError(
                f"{op.name} is not supported on {PURE}, which simulates pure states with no noise. "
                f'Use qml.device("{MIXED}").'
            )
    return [tape], preprocess.null_postprocessing


@qml.transform
def _validate_observables(tape: Any, name: str) -> Any:
    for process in tape.measurements:
        obs = process.obs
        if obs is None or default_qubit.observable_accepts_analytic(obs):
            continue
        if not (isinstance(process, ExpectationMP | VarianceMP) and _has_moments(obs)):
            raise DeviceError(
                f"Measurement {process} not accepted on {name}: {obs.name} is not an observable "
                "with a known basis. Measure a Hermitian operator, such as qml.Hermitian(matrix)."
            )
    return [tape], preprocess.null_postprocessing


def _has_moments(obs: Any) -> bool:
    """A mean and a variance need no basis, so any Hermitian operator has them."""
    if isinstance(obs, CompositeOp | SymbolicOp):
        if all(map(_has_moments, obs.operands if isinstance(obs, CompositeOp) else [obs.base])):
            return True
    elif default_qubit.observable_accepts_analytic(obs, is_expval=True) or not obs.has_matrix:
        return True  # Lowering refuses one that has no matrix of any kind.
    return len(obs.wires) <= _MAX_CHECKED_WIRES and bool(qml.is_hermitian(obs))


def is_shadow(process: Any) -> bool:
    return isinstance(process, ClassicalShadowMP | ShadowExpvalMP)


@qml.transform
def _split_shadows(tape: Any) -> Any:
    """Each shadow gets a tape of its own for each sample, and the other measurements share one."""
    if not any(map(is_shadow, tape.measurements)):
        return [tape], preprocess.null_postprocessing
    parts = [[n] for n, process in enumerate(tape.measurements) if is_shadow(process)]
    parts += filter(None, [[n for n, m in enumerate(tape.measurements) if not is_shadow(m)]])
    tapes = [tape.copy(measurements=[tape.measurements[n] for n in part]) for part in parts]
    tapes, unbatch = qml.transforms.broadcast_expand(tapes)

    def joined(results: Any) -> Any:
        found: dict[int, Any] = {}
        for part, result in zip(parts, results, strict=True):
            found.update(zip(part, result if len(part) > 1 else [result], strict=True))
        return unless_single([found[n] for n in sorted(found)])

    def postprocess(results: Any) -> Any:
        if tape.shots.has_partitioned_shots:
            return tuple(map(joined, zip(*unbatch(results), strict=True)))
        return joined(unbatch(results))

    return tapes, postprocess
