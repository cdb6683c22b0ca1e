"""A call with no trace: the function runs, and its tapes go straight to the engine."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from qdp.circuits.circuit import Binding
from qdp.engine.errors import BadRowError
from qdp.pennylane.binding import Origin, bind, nested
from qdp.pennylane.queuing import not_recording
from qdp.pennylane.settings import for_tape
from qdp.tracing.form import Form
from qdp.tracing.refusals import QNodeOnlyError
from qdp.tracing.tapes import settings_for, tapes_of


def bound_tapes(
    qnode: Any, args: Sequence[Any], kwargs: dict[str, Any], origin: Origin | None = None
) -> tuple[list[Binding], Callable[[Any], Any]]:
    """Runs the function. The second result turns those of the tapes into the QNode's."""
    settings = settings_for(qnode)
    tapes, postprocess = tapes_of(qnode, settings.is_mixed, args, kwargs)
    bindings = [bind(tape, for_tape(settings, n), True, origin) for n, tape in enumerate(tapes)]
    for part in bindings:
        if part.sources.xp.library is not torch:
            raise QNodeOnlyError("uses the arrays of another framework")
    return bindings, postprocess


def run_tapes(tapes: Sequence[Any], run: Callable[[Any], Any], first: torch.Tensor) -> list[Any]:
    """run(tape) for each. Where a transform has made a tape of each row of the `first` argument, an
    error names that row."""
    results = []
    for index, tape in enumerate(tapes):
        try:
            results.append(run(tape))
        except BadRowError as error:
            is_a_row = tape.batch_size is None and first.shape[:1] == (len(tapes),)
            raise (error.at(index) if is_a_row else error) from None
    return results


def call_directly(qnode: Any, tensors: Sequence[torch.Tensor], form: Form, validate: bool) -> Any:
    validate = validate and getattr(qnode.device, "validate", True)
    with not_recording():
        bindings, postprocess = bound_tapes(qnode, *form.arguments(tensors))
    results = run_tapes(bindings, lambda part: nested(part, part.run(validate)), tensors[0])
    return form.output(postprocess(tuple(results)), tensors[0].dtype)
