"""A call with no trace: the function runs, and its tapes go straight to the engine."""

from collections.abc import Callable, Sequence
from typing import Any

from qdp.circuits.circuit import Binding
from qdp.engine.errors import BadRowError
from qdp.frameworks.placement import is_tensor, loaded_torch
from qdp.pennylane.binding import UNTRACED, Tracing, bind, nested
from qdp.pennylane.queuing import not_recording
from qdp.pennylane.settings import for_tape
from qdp.tracing.form import Form
from qdp.tracing.refusals import QNodeOnlyError
from qdp.tracing.tapes import settings_for, tapes_of


def bound_tapes(
    qnode: Any, arrays: Sequence[Any], form: Form, tracing: Tracing = UNTRACED
) -> tuple[list[Binding], Callable[[Any], Any]]:
    """Runs the function. The second result turns those of the tapes into the QNode's."""
    settings, is_torch = settings_for(qnode), qnode.interface == "torch"
    is_torch = is_torch or any(map(is_tensor, arrays))
    tapes, postprocess = tapes_of(
        qnode, settings.is_mixed, *form.arguments(arrays), is_torch, tracing
    )
    bindings = [
        bind(tape, for_tape(settings, n), is_torch, tracing) for n, tape in enumerate(tapes)
    ]
    for part in bindings:
        library = part.sources.xp.library
        wants_jax = qnode.interface.startswith("jax") and library.__name__ != "jax.numpy"
        if library is not loaded_torch() if is_torch else wants_jax:
            raise QNodeOnlyError("uses the arrays of another framework")
    return bindings, postprocess


def run_tapes(tapes: Sequence[Any], run: Callable[[Any], Any], arrays: Sequence[Any]) -> list[Any]:
    """run(tape) for each. Where a transform has made a tape of each row of the first array, an
    error names that row."""
    results = []
    for index, tape in enumerate(tapes):
        try:
            results.append(run(tape))
        except BadRowError as error:
            rows = getattr(arrays[0], "shape", ())[:1] if arrays else ()
            is_a_row = tape.batch_size is None and rows == (len(tapes),)
            raise (error.at(index) if is_a_row else error) from None
    return results


def call_directly(qnode: Any, arrays: Sequence[Any], form: Form, validate: bool) -> Any:
    validate = validate and getattr(qnode.device, "validate", True)
    with not_recording():
        bindings, postprocess = bound_tapes(qnode, arrays, form)
    results = run_tapes(bindings, lambda part: nested(part, part.run(validate)), arrays)
    return form.output(postprocess(tuple(results)), arrays)
