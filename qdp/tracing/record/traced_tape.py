"""One tape of a trace: its operands made from the trace's tensors, and its circuit run."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import torch

from qdp.backends.executable import real_of
from qdp.circuits.kinds import circuit_for
from qdp.circuits.readings import Selection
from qdp.circuits.sources import Arguments, as_angles
from qdp.frameworks.torch.rows import TORCH_DTYPES
from qdp.pennylane.binding import Binding
from qdp.tracing.record.recorder import Recorder
from qdp.tracing.record.saving import has_hooks, saving_copies
from qdp.tracing.record.vectorise import Vectoriser


class TracedTape:
    """Its methods take the trace's tensors by slot, and read those in `roots`."""

    def __init__(self, binding: Binding, recorder: Recorder, validate: bool) -> None:
        sources, vectoriser = binding.sources, Vectoriser(recorder)
        pairs = list(zip(sources.operands, sources.is_per_sample, strict=True))
        shared = vectoriser.plan([tensor for tensor, flag in pairs if not flag], None)
        batched = vectoriser.plan([tensor for tensor, flag in pairs if flag], sources.batch_size)
        coefficients = vectoriser.plan(sources.coefficients, None)
        places, first = (iter(shared.places), iter(batched.places)), (1, 1 + len(shared.pieces))
        found = ((first[flag], *next(places[flag])) for _, flag in pairs)
        moves = tuple((start + piece, slots) for start, piece, slots in found)
        is_per_sample = [False] * len(shared.pieces) + [True] * len(batched.pieces)
        self._circuit = circuit_for(binding, validate, moves, is_per_sample)

        self._xp, self._real = sources.xp, real_of(sources.dtype)
        self._kind = TORCH_DTYPES[self._real], sources.xp.device
        self._pieces = [*shared.pieces, *batched.pieces, *coefficients.pieces]
        self._unready: list[int] | None = None  # The pieces of another dtype or device.
        self._angles = len(is_per_sample)
        self._computes = shared.computes or batched.computes or coefficients.computes
        starts = list(accumulate(coefficients.widths, initial=0))
        picks = [starts[piece] + slots[0] for piece, slots in coefficients.places]
        self._coefficient_picks = sources.xp.array(picks) if picks else None
        self._extras = [recorder.uncloned(recorder.slot_of(tensor)) for tensor in sources.extras]
        self.roots = {*self._extras, *shared.roots, *batched.roots, *coefficients.roots}
        self.is_batched, self._has_shots = sources.batch_size is not None, bool(binding.sampling)

    def __call__(self, slots: Sequence[Any]) -> list[torch.Tensor]:
        """One result for each measurement."""
        return self._circuit(self._arguments(slots))

    def selection(
        self, arrange: Callable[[list[torch.Tensor]], torch.Tensor], dtype: torch.dtype
    ) -> Callable[[Sequence[Any]], torch.Tensor] | None:
        """`arrange(self(slots))` in one torch call or none, if that only moves values about."""
        circuit, xp = self._circuit, self._xp
        if self._has_shots or not all(isinstance(r, Selection) for r in circuit.readings):
            return None
        places = torch.arange(math.prod(circuit.values_shape), device="cpu")
        nothing = Arguments([], None, [])
        picked = arrange(circuit.read(places.view(circuit.values_shape), None, nothing))
        shape, indices = picked.shape, xp.array(picked.flatten())
        if is_in_order := picked.flatten().equal(places):
            circuit = circuit.reshaped(tuple(shape))

        def run(slots: Sequence[Any]) -> torch.Tensor:
            values: torch.Tensor = circuit.evolve(self._arguments(slots))[0]
            if not is_in_order:
                with saving_copies(has_hooks()):
                    values = xp.pick(values.flatten(), indices).view(shape)
            return values if values.dtype is dtype else values.to(dtype)

        return run

    def _arguments(self, slots: Sequence[Any]) -> Arguments:
        if self._computes:
            with saving_copies():
                pieces = [piece(slots) for piece in self._pieces]
        else:
            pieces = [piece(slots) for piece in self._pieces]
        if self._unready is None:
            kinds = [(piece.dtype, piece.device) for piece in pieces]
            self._unready = [index for index, kind in enumerate(kinds) if kind != self._kind]
        for index in self._unready:
            pieces[index] = as_angles(self._xp, pieces[index], self._real)
        coefficients = None
        if self._coefficient_picks is not None:
            joined = torch.cat([piece.reshape(-1) for piece in pieces[self._angles :]])
            pieces, coefficients = (
                pieces[: self._angles],
                self._xp.pick(joined, self._coefficient_picks),
            )
        return Arguments(pieces, coefficients, [slots[slot] for slot in self._extras])
