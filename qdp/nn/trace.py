"""A QNode, traced once on random probes, as a function of its tensors that needs no PennyLane."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import pennylane as qml
import torch
from pennylane import pytrees
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack

from qdp.backends.plan import PER_SAMPLE, SHARED
from qdp.engine.picking import pick
from qdp.nn.embeddings import embeddings_recorded
from qdp.nn.guard import Guard
from qdp.nn.randomness import no_outside_draws
from qdp.nn.recorder import Recorder, UntraceableError
from qdp.nn.vectorise import Vectoriser
from qdp.plugin.circuit import Circuit
from qdp.plugin.device import preprocessing
from qdp.plugin.lowering import Lowered, lower
from qdp.plugin.measurements import Selection
from qdp.plugin.sources import Arguments, pack

_QNODE_SETTINGS = ("func", "device", "_shots", "diff_method", "_compile_pipeline")
# Tracing patches two library functions for its duration, so one thread traces at a time.
_tracing = threading.RLock()


class Trace:
    """Valid for tensors of the shapes, dtypes and device that it was made for, while `guard` holds.

    `finish` turns what the QNode would return into the layer's output. It may only arrange
    elements, and cast them.
    """

    def __init__(
        self,
        qnode: Any,
        arguments: dict[str, torch.Tensor],
        finish: Callable[[Any, torch.dtype], torch.Tensor],
        validate: bool,
    ) -> None:
        self.qnode, self.guard = qnode, Guard(qnode.func)
        settings = vars(qnode)
        self.guard.watch(lambda: (*map(settings.get, _QNODE_SETTINGS), len(qnode.compile_pipeline)))
        self._finish, self._validate = finish, validate
        inputs = next(iter(arguments.values()))
        self._dtype = inputs.dtype
        with _tracing, _apart_from_the_caller():
            probes = {name: _probe(tensor) for name, tensor in arguments.items()}
            recorder = Recorder(list(probes.values()))
            lowered = self._record(qnode, probes, recorder, inputs.device)
            self._plan(lowered, recorder)
            self._plan_selection()
        self._start[: len(probes)] = [None] * len(probes)

    def __call__(self, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        slots: list[Any] = self._start.copy()
        slots[: len(tensors)] = tensors
        for call in self._calls:
            for slot, tensor in zip(call.outputs, call.apply(slots), strict=True):
                slots[slot] = tensor  # Slot -1 is a spare, for outputs that are not new.
        tables: list[Any] = [None, None, None]
        for index, pieces in self._tables:
            tables[index] = pack([piece(slots) for piece in pieces], index == 1, *self._table_kind)
        shared, per_sample, coefficients = tables
        if coefficients is not None:
            coefficients = pick(coefficients.flatten(), self._coefficient_slots)
        extras = [slots[slot] for slot in self._extras]
        arguments = Arguments(shared, per_sample, coefficients, extras)
        values, states, _ = self._circuit.evolve(arguments, self._validate)
        if not self._is_selection:
            return self._output(self._circuit.read(values, states, arguments), self._dtype)
        if self._picked is not None:
            values = pick(values.flatten(), self._picked.flatten()).view(self._picked.shape)
        return values if values.dtype is self._dtype else values.to(self._dtype)

    def _output(self, results: list[torch.Tensor], dtype: torch.dtype) -> torch.Tensor:
        return self._finish(pytrees.unflatten(results, self._structure), dtype)

    def _record(
        self, qnode: Any, probes: dict[str, torch.Tensor], recorder: Recorder, device: torch.device
    ) -> Lowered:
        try:
            with (
                no_outside_draws(self.guard.generators, device),
                embeddings_recorded(self._validate) as origins,
                recorder,
            ):
                with qml.queuing.AnnotatedQueue() as queue:
                    returned = qnode.func(**probes)
                tape = qml.tape.QuantumScript.from_queue(queue)
                (prepared,), _ = preprocessing(qnode.device.wires)([tape])
                lowered = lower(prepared, lambda states: origins.get(id(states)))
        except UntraceableError:
            raise
        except Exception as error:
            raise recorder.refusal or UntraceableError(
                f"fails on probe values ({error})"
            ) from error
        finally:
            is_unchanged = self.guard.holds()
            self.guard.restore()
        if recorder.refusal:
            raise recorder.refusal
        if not is_unchanged:
            raise UntraceableError("changes Python state that it can read")
        leaves, self._structure = pytrees.flatten(
            returned, is_leaf=lambda item: isinstance(item, qml.measurements.MeasurementProcess)
        )
        if not leaves or list(map(id, leaves)) != list(map(id, tape.measurements)):
            raise UntraceableError("does not return its measurements, in order")
        if lowered.measurements.holds_tensors:
            raise UntraceableError("measures probabilities in a basis that depends on a tensor")
        return lowered

    def _plan(self, lowered: Lowered, recorder: Recorder) -> None:
        sources, vectoriser = lowered.sources, Vectoriser(recorder)
        shared = vectoriser.plan(sources.shared.tensors, None)
        per_sample = vectoriser.plan(sources.per_sample.tensors, sources.batch_size)
        coefficients = vectoriser.plan(sources.coefficients.tensors, None)
        plans = enumerate((shared, per_sample, coefficients))
        self._tables = [(index, plan.pieces) for index, plan in plans if plan.pieces]
        self._table_kind = sources.dtype.to_real(), sources.device
        self._coefficient_slots = torch.tensor(coefficients.slots, device=sources.device)
        self._extras = [recorder.slot_of(tensor) for tensor in sources.extras]
        self._circuit = Circuit(lowered, {SHARED: shared.slots, PER_SAMPLE: per_sample.slots})
        wanted = {*self._extras, *shared.roots, *per_sample.roots, *coefficients.roots}
        self._calls, start = recorder.replay_plan(wanted)
        self._start = [*start, None]
        for tensor in recorder.captured:
            if tensor.requires_grad and not self.guard.sees(tensor) and self._uses(tensor):
                raise UntraceableError(
                    "uses a trainable tensor from a place that cannot be watched"
                )
            self.guard.watch_tensor(tensor)

    def _uses(self, tensor: torch.Tensor) -> bool:
        return any(tensor is held for held in self._start)

    def _plan_selection(self) -> None:
        """Where the output only rearranges the values, one call does for any number of them."""
        circuit, runner = self._circuit, self._circuit.runners[-1]
        self._is_selection = all(isinstance(reading, Selection) for reading in circuit.readings)
        self._picked: torch.Tensor | None = None
        if not self._is_selection:
            return
        places = torch.arange(math.prod(runner.values_shape), device="cpu")
        results = circuit.read(
            places.view(runner.values_shape), None, Arguments(None, None, None, [])
        )
        picked = self._output(results, places.dtype)
        if picked.flatten().equal(places):
            runner.values_shape = tuple(picked.shape)
        else:
            self._picked = picked.to(circuit.device)


@contextmanager
def _apart_from_the_caller() -> Iterator[None]:
    """Outside any `no_grad`, `torch.func` transform or activation checkpoint around the layer."""
    with ExitStack() as stack:
        stack.enter_context(temporarily_clear_interpreter_stack())
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        # torch.func forbids these hooks, and with them checkpoints.
        with suppress(RuntimeError):
            stack.enter_context(
                torch.autograd.graph.saved_tensors_hooks(torch.detach, torch.detach)
            )
        yield


def _probe(like: torch.Tensor) -> torch.Tensor:
    """Never the user's data: whatever slipped into a trace would then look right at first."""
    values = torch.rand(like.shape, generator=torch.Generator().manual_seed(0), device="cpu")
    return (0.1 + 0.8 * values).to(like.device, like.dtype).requires_grad_(like.requires_grad)
