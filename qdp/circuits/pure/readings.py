"""Readings of state vectors."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from qdp.backends.plan import Preparation
from qdp.circuits.dense import apply_matrix, group_wires
from qdp.circuits.readings import (
    ALWAYS_WHOLE,
    MAX_MARGINAL_WIRES,
    MAX_SIGNS_FROM_WORDS,
    TURNS,
    ExactReadings,
    Reading,
    Turn,
)
from qdp.circuits.structure import PauliWord, Wires
from qdp.engine.builder import QUARTER_TURN, Builder
from qdp.engine.operands import Operand
from qdp.engine.operations import run_of
from qdp.engine.program import Program


class PureReadings(ExactReadings):
    has_amplitudes = True

    def states(self) -> Reading:
        self._needs_state = True
        return lambda _, states, __: states

    def density_matrices(self, wires: Wires) -> Reading:
        self._needs_state, xp = True, self._xp
        self.row_bytes += self.sources.dtype.itemsize * 4 ** len(wires)

        def density_matrices(_: Any, states: Any, __: Any) -> Any:
            grouped = group_wires(xp, states, wires)
            return xp.matmul(xp.swapaxes(grouped, -1, -2), xp.conj(grouped))

        return density_matrices

    def chance(self, wires: Wires, outcome: int) -> Reading:
        if len(wires) > MAX_MARGINAL_WIRES:
            return self._chance(wires, outcome)
        return self._marginal(wires, outcome, None)

    def probabilities(self, wires: Wires, turns: Sequence[Turn] = ()) -> Reading:
        if not turns and len(wires) <= MAX_MARGINAL_WIRES:
            return self._marginal(wires, 0, 1 << len(wires))
        self._needs_state, xp, sources = True, self._xp, self.sources
        turns = [Turn(xp.array(matrix), targets) for matrix, targets in turns]
        # The states, their parts' squares, and the sum of those.
        self.row_bytes += 5 * sources.dtype.itemsize << len(sources.axes.wires) >> 1

        def probabilities(_: Any, states: Any, __: Any) -> Any:
            for matrix, targets in turns:
                states = apply_matrix(xp, states, matrix, targets)
            return group_wires(xp, xp.squares(states), wires).sum(1)

        return probabilities

    def probabilities_in(self, basis: PauliWord, by_squares: bool = False) -> Reading:
        turns = [Turn(TURNS[letter], (wire,)) for wire, letter in basis if letter != "Z"]
        # Otherwise it might run in parts, on density matrices.
        self._needs_state |= by_squares and len(self.sources.axes.wires) > ALWAYS_WHOLE[False]
        if not turns or len(basis) > MAX_MARGINAL_WIRES:
            return self.probabilities(tuple(dict(basis)), turns)
        if len(basis) <= MAX_SIGNS_FROM_WORDS and not by_squares:
            return self.outcomes_of([(pair,) for pair in basis])
        self._needs_state, xp, dtype = True, self._xp, self.sources.dtype

        def probabilities(_: Any, states: Any, __: Any) -> Any:
            program = _measuring(states.shape[1].bit_length() - 1, basis)
            operands = (Operand.of(states.shape, batch := (len(states),), True),)
            run = run_of(program, dtype, batch, operands, (*batch, program.outputs))
            return xp.apply(run, [states])[0]

        return probabilities

    def places(self, wires: Wires) -> dict[int, int]:
        return {wire: wire for wire in wires}

    def _moments(self, wires: Wires, is_variance: bool) -> Callable[..., Any]:
        self._needs_state, xp = True, self._xp

        def moments(run: Any, apply: Callable[[Any], Any]) -> tuple[Any, Any]:
            image = apply(states := run[1])
            return (xp.conj(states) * image).sum(1), lambda: xp.squares(image).sum(1)

        return moments


@lru_cache(maxsize=1024)
def _measuring(wires: int, basis: PauliWord) -> Program:
    builder = Builder(wires, range(wires))
    for wire, letter in basis:
        if letter != "Z":
            turn = QUARTER_TURN.times(-1) if letter == "X" else QUARTER_TURN
            builder.pauli_rotation(turn, {wire: "Y" if letter == "X" else "X"})
    return builder.program(Preparation(wires, 0j, False), marginals=[tuple(dict(basis))])
