"""Where each pass of a plan loads and stores its states, on any backend."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from math import comb

from qdp.backends.executable import Array, BaseWriter, Chunk
from qdp.backends.plan import Pass, Plan

Transfer = tuple[Array | None, Array | None]
# With fewer, the time to compute states again would grow too fast with the number of legs.
_FEWEST_CHECKPOINTS, _MOST_CHECKPOINTS = 3, 64


class RoutingWriter(BaseWriter, ABC):
    checkpoint_bytes: int

    @abstractmethod
    def forward(
        self,
        plan: Plan,
        chunk: Chunk,
        values: Array | None,
        states: Array | None,
        start: Array | None = None,
    ) -> None:
        """A plan with no preparation may `start` from given states."""

    def forward_route(
        self, plan: Plan, source: Array | None, states: Array | None, is_kept: bool
    ) -> Iterator[tuple[Pass, Array | None, Array | None]]:
        """Each pass, with where it loads and stores the state. A missing target is not stored."""
        for current in plan.passes:
            is_read_later = is_kept or current is not plan.passes[-1]
            is_new = current.changes_state or source != states
            yield current, source, states if is_read_later and is_new else None
            source = states

    def backward_route(
        self,
        plan: Plan,
        chunk: Chunk,
        states: Array | None,
        cotangent: Array | None,
        start: Array | None,
    ) -> Iterator[tuple[Pass, Transfer, Transfer]]:
        """The same for the state and then the cotangent, whose last value goes to `start`.

        What the caller gave is only read. A missing cotangent is all zeros. Between two passes,
        this adds the launches that compute the state from which a leg begins.
        """
        room = self.checkpoint_bytes // (chunk.size * chunk.dtype.itemsize << plan.num_qubits)
        slots = min(max(room, _FEWEST_CHECKPOINTS), _MOST_CHECKPOINTS)
        missing = plan.legs[: plan.passes[0].leg + (states is None)]
        checkpoints = self._checkpoints(missing, chunk, None, slots)
        for current, following in zip(plan.passes, [*plan.passes[1:], None], strict=True):
            states = states or (next(checkpoints) if current.reads_state else None)
            goes_on = following is not None and following.leg == current.leg
            state_target = self.states(plan, chunk) if goes_on and current.changes_state else None
            cotangent_target = start
            if following and not start:
                cotangent_target = self.states(plan, chunk, "cotangent")
            source = states if current.reads_state else None
            yield current, (source, state_target), (cotangent, cotangent_target)
            states, cotangent = state_target or states if goes_on else None, cotangent_target

    def _checkpoints(
        self, legs: tuple[Plan, ...], chunk: Chunk, start: Array | None, slots: int
    ) -> Iterator[Array]:
        """The state after each leg, from the last to the first, in room for `slots` states.

        This is binomial checkpointing: one state is kept while the legs after it are done with one
        slot less, and those before it are then computed once more.
        """
        while legs:
            rounds = 1
            while _reach(slots, rounds) < len(legs):
                rounds += 1
            later = max(len(legs) - 1 - _reach(slots, rounds - 1), _reach(slots - 1, rounds - 1))
            kept, source = len(legs) - later, start
            slot = self.states(legs[0], chunk, f"checkpoint {slots}")
            for leg in legs[:kept]:
                self.forward(leg, chunk, None, slot, source)
                source = slot
            yield from self._checkpoints(legs[kept:], chunk, slot, slots - 1)
            yield slot
            legs = legs[: kept - 1]


def _reach(slots: int, rounds: int) -> int:
    """How many legs can be gone back through, if none is computed more than `rounds` times."""
    return comb(slots + rounds, slots) - 1
