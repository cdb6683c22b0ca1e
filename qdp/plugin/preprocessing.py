"""What a tape goes through before it is lowered."""

from typing import Any

import pennylane as qml
from pennylane.devices import default_qubit, preprocess
from pennylane.exceptions import DeviceError
from pennylane.measurements import ClassicalShadowMP, ExpectationMP, ShadowExpvalMP, VarianceMP
from pennylane.ops import CompositeOp, SymbolicOp
from pennylane.tape import QuantumScript
from pennylane.transforms.core import CompilePipeline

from qdp.backends import MAX_QUBITS
from qdp.backends.memory import require_memory
from qdp.engine.builder import TooManyWiresError
from qdp.plugin.binding import is_kept_whole
from qdp.plugin.sources import placement

NAME = "qdp.qubit"
_MAX_CHECKED_WIRES = 10


def preprocessing(wires: Any, keeps_templates: bool = True) -> CompilePipeline:
    """Batches stay whole. So do common templates, unless a transform may follow: that must see the
    gates which it would see on `default.qubit`."""
    pipeline = CompilePipeline()
    pipeline.add_transform(preprocess.device_resolve_dynamic_wires, wires=wires)
    # Before deferring, so that the wires which that adds need not be on the device.
    pipeline.add_transform(preprocess.validate_device_wires, wires, name=NAME)
    pipeline.add_transform(_defer_measurements)
    pipeline.add_transform(
        preprocess.decompose,
        stopping_condition=is_kept_whole if keeps_templates else _is_whole_on_default_qubit,
        skip_initial_state_prep=not keeps_templates,
        target_gates=None if keeps_templates else default_qubit.ALL_DQ_GATES,
        name=NAME,
    )
    pipeline.add_transform(preprocess.device_resolve_dynamic_wires, wires=wires, allow_resets=False)
    pipeline.add_transform(
        preprocess.validate_measurements,
        sample_measurements=default_qubit.accepted_sample_measurement,
        name=NAME,
    )
    pipeline.add_transform(_validate_observables)
    pipeline.add_transform(_split_shadow_batches)
    return pipeline


def _is_whole_on_default_qubit(op: Any) -> bool:
    if default_qubit.no_mcms_stopping_condition(op):
        return True
    # is_kept_whole refuses a channel and its like, and names a device that can run it.
    return not op.has_decomposition and is_kept_whole(op)


class _Unsplit(QuantumScript):
    """Hides its batch from `defer_measurements`, which would split it where it postselects."""

    batch_size = None


@qml.transform
def _defer_measurements(tape: Any) -> Any:
    if not any(isinstance(op, qml.ops.MidMeasure) for op in tape.operations):
        return [tape], preprocess.null_postprocessing
    # With shots, each sample keeps a number of its own, so there the split is needed.
    whole = tape if tape.shots else _Unsplit(tape.operations, tape.measurements)
    tapes, postprocess = qml.defer_measurements(whole, allow_postselect=True)
    count = len(tapes[0].wires)
    if added := count - len(tape.wires):
        problem = (
            f"Deferred measurement adds a wire each time a measured wire is reset or used again. "
            f"With those {added}, the circuit's {count} wires"
        )
        remedy = 'Measure less often, or use default.qubit with mcm_method="tree-traversal".'
        if count > MAX_QUBITS:
            raise TooManyWiresError(f"{problem} are over the limit of {MAX_QUBITS}. {remedy}")
        xp, dtype = placement(tape.get_parameters(trainable_only=False))
        require_memory(dtype.itemsize << count, xp.device, problem, remedy)
    return [QuantumScript(t.operations, t.measurements, t.shots) for t in tapes], postprocess


@qml.transform
def _validate_observables(tape: Any) -> Any:
    for process in tape.measurements:
        obs = process.obs
        if obs is None or default_qubit.observable_accepts_analytic(obs):
            continue
        if not (isinstance(process, ExpectationMP | VarianceMP) and _has_moments(obs)):
            raise DeviceError(
                f"Measurement {process} not accepted on {NAME}: {obs.name} is not an observable "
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


@qml.transform
def _split_shadow_batches(tape: Any) -> Any:
    if any(isinstance(m, ClassicalShadowMP | ShadowExpvalMP) for m in tape.measurements):
        return qml.transforms.broadcast_expand(tape)
    return [tape], preprocess.null_postprocessing
