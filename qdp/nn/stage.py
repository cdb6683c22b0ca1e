"""One tape of a trace: its tables filled from the trace's tensors, and its circuit run."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import torch

from qdp.backends.plan import PER_SAMPLE, SHARED
from qdp.engine.picking import pick
from qdp.nn.recorder import Recorder
from qdp.nn.saving import has_hooks, saving_copies
from qdp.nn.vectorise import Vectoriser
from qdp.plugin.circuit import Circuit
from qdp.plugin.lowering import Lowered
from qdp.plugin.measurements import Selection
from qdp.plugin.sources import Arguments, pack


class Stage:
    """Its methods take the trace's tensors by slot, and read those in `roots`."""

    def __init__(self, lowered: Lowered, recorder: Recorder, validate: bool) -> None:
        sources, vectoriser = lowered.sources, Vectoriser(recorder)
        shared = vectoriser.plan(sources.shared.tensors, None)
        per_sample = vectoriser.plan(sources.per_sample.tensors, sources.batch_size)
        coefficients = vectoriser.plan(sources.coefficients.tensors, None)
        plans = shared, per_sample, coefficients
        self._tables = [(index, plan.pieces) for index, plan in enumerate(plans) if plan.pieces]
        self._computes = any(plan.computes for plan in plans)
        self._table_kind = sources.dtype.to_real(), sources.device
        self._coefficient_slots = torch.tensor(coefficients.slots, device=sources.device)
        self._extras = [recorder.slot_of(tensor) for tensor in sources.extras]
        self._circuit = Circuit(lowered, {SHARED: shared.slots, PER_SAMPLE: per_sample.slots})
        self._validate = validate
        self.roots = {*self._extras, *shared.roots, *per_sample.roots, *coefficients.roots}
        self.is_batched = sources.batch_size is not None

    def __call__(self, slots: Sequence[Any]) -> list[torch.Tensor]:
        """One result for each measurement."""
        return self._circuit(self._arguments(slots), self._validate)

    def selection(
        self, arrange: Callable[[list[torch.Tensor]], torch.Tensor], dtype: torch.dtype
    ) -> Callable[[Sequence[Any]], torch.Tensor] | None:
        """`arrange(self(slots))` in one torch call or none, if that only moves values about."""
        if not all(isinstance(reading, Selection) for reading in self._circuit.readings):
            return None
        circuit, runner = copy(self._circuit), copy(self._circuit.runners[-1])
        circuit.runners = [*circuit.runners[:-1], runner]
        places = torch.arange(math.prod(runner.values_shape), device="cpu")
        nothing = Arguments(None, None, None, [])
        picked = arrange(circuit.read(places.view(runner.values_shape), None, nothing))
        shape, indices = picked.shape, picked.flatten().to(circuit.device)
        if is_in_order := picked.flatten().equal(places):
            runner.values_shape = tuple(shape)

        def run(slots: Sequence[Any]) -> torch.Tensor:
            values = circuit.evolve(self._arguments(slots), self._validate)[0]
            if not is_in_order:
                with saving_copies(has_hooks()):
                    values = pick(values.flatten(), indices).view(shape)
            return values if values.dtype is dtype else values.to(dtype)

        return run

    def _arguments(self, slots: Sequence[Any]) -> Arguments:
        if self._computes:
            with saving_copies():
                shared, per_sample, coefficients = self._packed(slots)
        else:
            shared, per_sample, coefficients = self._packed(slots)
        if coefficients is not None:
            coefficients = pick(coefficients.flatten(), self._coefficient_slots)
        return Arguments(shared, per_sample, coefficients, [slots[slot] for slot in self._extras])

    def _packed(self, slots: Sequence[Any]) -> list[Any]:
        tables: list[Any] = [None, None, None]
        for index, pieces in self._tables:
            tables[index] = pack([piece(slots) for piece in pieces], index == 1, *self._table_kind)
        return tables
