"""What every backend's Writer shares: tables, the workspace, and where passes load and store."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from math import comb
from typing import Any

import numpy as np

from qdp.backends.draws import DrawTable
from qdp.backends.executable import (
    ALIGNMENT,
    TABLES,
    WORKSPACE,
    Array,
    Chunk,
    Executable,
    Gradients,
    Launch,
    Result,
)
from qdp.backends.formulas import FormulaTable
from qdp.backends.plan import Geometry, Pass, Plan, Preparation

Transfer = tuple[Array | None, Array | None]  # From where a pass loads, and to where it stores.
# Adds the launches that take a chunk through a leg: (leg, chunk, None, target, source).
RunLeg = Callable[[Plan, Chunk, None, Array, Array | None], None]
# With fewer, the time to compute states again would grow too fast with the number of legs.
_FEWEST_CHECKPOINTS, _MOST_CHECKPOINTS = 3, 64


class BaseWriter(ABC):
    """Writes the launches of one Executable. The same input gives the same bits."""

    checkpoint_bytes: int
    encodes_any_dtype = False  # Whether `encode` reads more than ROW_DTYPES.

    def __init__(self) -> None:
        self.launches: list[Launch] = []
        self._tables: list[np.ndarray] = [np.zeros(1, np.int64)]
        self._table_bytes, self._placed = 8, dict[int, Array]()
        # The first bytes are for a runner that has nowhere else to put CONTROL.
        self._workspace_bytes, self._regions = ALIGNMENT, dict[str, Array]()

    @abstractmethod
    def geometry(self, size: int, dtype: np.dtype) -> Geometry:
        """How to cut a circuit up for batches of this size and dtype."""

    @abstractmethod
    def chunk_length(self, plan: Plan, dtype: np.dtype) -> int:
        """How many samples to run at a time."""

    @abstractmethod
    def encode(self, rows: Array, out: Array, preparation: Preparation, first_row: int) -> None:
        """Write out[r] = pad(rows[r]) / ‖pad(rows[r])‖, or with no division, as prepared.

        `rows` is (batch >= 1, 1 <= features <= 2**n), with any non-negative strides. `out` is
        (batch, 2**n), complex, contiguous, and aligned only to its element size.

        A row is bad if it holds NaN or infinity, or if its padded norm is zero and it is not to
        become |0…0⟩. A bad row's state is all NaN, unless rows are not normalised.
        """

    @abstractmethod
    def forward(self, plan: Plan, chunk: Chunk, values: Array | None, states: Array | None) -> None:
        """Write `values`, and the final states if there is a place for them.

        A row is also bad if one of its own angles is not finite. Any such angle, a shared one too,
        makes the results NaN.
        """

    @abstractmethod
    def backward(
        self,
        plan: Plan,
        chunk: Chunk,
        states: Array | None,
        cotangents: tuple[Array, Array | None],
        gradients: Gradients,
    ) -> None:
        """Undo the circuit from the final `states`, given cotangents of the values and states.

        A plan with legs needs no `states`, since it can compute them.
        """

    @abstractmethod
    def evaluate(
        self, formulas: FormulaTable, sources: Sequence[Any], out: Array, parts: Array | None
    ) -> None:
        """Write each row's first results to `out`, and any others to `parts`, which holds doubles.

        The four sources, any of which may be None, are contiguous and have the dtype of `out`.
        """

    @abstractmethod
    def add_up(self, parts: Array, results: Array, adds: bool) -> None:
        """Write the sum of the rows of `parts`, in order, or add it. `parts` may be overwritten."""

    @abstractmethod
    def draw(
        self, table: DrawTable, chances: Array, keys: Array, numbers: Array, out: Array
    ) -> None:
        """Each row of `keys`, which holds int32, serves an equal share of the rows. Those count
        from 0 within each share, unless its first word is negative. `numbers` has out's dtype."""

    @abstractmethod
    def write_words(self, value: Array | int, out: Array) -> None:
        """Write a whole number, such as a CALL_COUNT, as two int32 with the low one first."""

    def table(self, contents: np.ndarray) -> Array:
        """Its place among the Executable's tables, where it is put only once."""
        if id(contents) not in self._placed:
            self._tables.append(contents)
            array = Array.dense(TABLES, contents.dtype, (1, contents.size), self._table_bytes)
            self._placed[id(contents)] = array
            self._table_bytes += -(-contents.nbytes // 8) * 8
        return self._placed[id(contents)]

    def work(self, name: str, dtype: Any, shape: tuple[int, int]) -> Array:
        """Uninitialised room in the workspace. Arrays of one name may share their memory."""
        array = Array.dense(WORKSPACE, dtype, shape, self._workspace_bytes)
        if name not in self._regions or self._regions[name].nbytes < array.nbytes:
            self._regions[name] = array
            self._workspace_bytes += -(-array.nbytes // ALIGNMENT) * ALIGNMENT
        return array._replace(offset=self._regions[name].offset)

    def states(self, plan: Plan, chunk: Chunk, name: str = "states") -> Array:
        return self.work(name, chunk.dtype, (chunk.size, 1 << plan.num_qubits))

    def finish(self, results: Sequence[Result | None]) -> Executable:
        data = b"".join(table.tobytes() + bytes(-table.nbytes % 8) for table in self._tables)
        tables = np.frombuffer(data, np.int64).copy()
        # With room to round its address up.
        return Executable(self.launches, tables, self._workspace_bytes + ALIGNMENT, results)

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
        run_leg: RunLeg,
    ) -> Iterator[tuple[Pass, Transfer, Transfer]]:
        """Each pass, with its transfers of the state and of the cotangent, which ends in `start`.

        What the caller gave is only read. A missing cotangent is all zeros. Between two passes,
        `run_leg` is called to compute the checkpoint that the next leg needs.
        """
        room = self.checkpoint_bytes // (chunk.size * chunk.dtype.itemsize << plan.num_qubits)
        slots = min(max(room, _FEWEST_CHECKPOINTS), _MOST_CHECKPOINTS)
        missing = plan.legs[: plan.passes[0].leg + (states is None)]
        checkpoints = self._checkpoints(run_leg, missing, chunk, None, slots)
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
        self, run_leg: RunLeg, legs: tuple[Plan, ...], chunk: Chunk, start: Array | None, slots: int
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
                run_leg(leg, chunk, None, slot, source)
                source = slot
            yield from self._checkpoints(run_leg, legs[kept:], chunk, slot, slots - 1)
            yield slot
            legs = legs[: kept - 1]


def _reach(slots: int, rounds: int) -> int:
    """How many legs can be gone back through, if none is computed more than `rounds` times."""
    return comb(slots + rounds, slots) - 1
