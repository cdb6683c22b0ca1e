"""A circuit in parts, ready to run; and the choice between that and the whole circuit."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import product
from typing import Any

import numpy as np

from qdp.circuits.circuit import Binding, Circuit, Stage
from qdp.circuits.matrix_steps import surviving
from qdp.circuits.mixed.bounds import Bound, BoundsCheck
from qdp.circuits.mixed.lowering import bounds_of
from qdp.circuits.readings import ALWAYS_WHOLE, is_wide
from qdp.circuits.sources import Arguments
from qdp.circuits.structure import Matrix, Node, Outputs, PauliWord, Structure
from qdp.circuits.wide.cone_batch import ConeBatch
from qdp.circuits.wide.joining import Joining, Tensors
from qdp.circuits.wide.lowering import lowered
from qdp.circuits.wide.parts import Cone
from qdp.circuits.wide.planner import Answer, Question, answer_to
from qdp.engine.evaluation import Evaluation
from qdp.engine.formulas import add, bare
from qdp.engine.operands import Operand
from qdp.engine.program import Angle, Program, Word, operands_in

_MOST_PLANNED_WORDS = 1 << 10  # Unless the circuit cannot run whole.
# A postselection that runs whole can tell a much smaller chance from rounding.
_POSTSELECTS_WHOLE = 24
_RARE = (
    "postselects outcomes whose chance is zero, or too small to tell from rounding on this many "
    "wires. Postselect likelier ones, or use double precision."
)


def routed(whole: type[Circuit], binding: Binding, validate: bool) -> Circuit:
    if (answer := answer_for(binding)) is None:
        return whole(binding, validate)
    return WideCircuit(binding, validate, answer, whole)


def answer_for(binding: Binding) -> Answer | None:
    """None if it is to run whole."""
    structure, sources = binding.structure, binding.sources
    outputs, is_mixed, count = structure.outputs, sources.settings.is_mixed, structure.num_wires
    if may_be_whole := not (is_wide(sources) or outputs.chances or outputs.squares):
        words = sum(map(len, outputs.sums)) + sum(1 << len(wires) for wires in outputs.marginals)
        if count <= ALWAYS_WHOLE[is_mixed] or outputs.returns_state or words > _MOST_PLANNED_WORDS:
            return None
        if count <= _POSTSELECTS_WHOLE and _postselects(structure):
            return None
    # The coefficients are the operand after the angles.
    operand = len(binding.is_per_sample) + 1
    squares = tuple(
        tuple((Angle(f) if n is None else Angle(0.0, f, n, operand), word) for f, n, word in terms)
        for terms in outputs.squares
    )
    question = Question(
        structure._replace(outputs=Outputs()),
        tuple(binding.starts),
        tuple(_words(structure)),
        squares,
        1 - 2 * sources.settings.readout_prob,
        is_mixed,
        may_be_whole,
    )
    return answer_to(question, tuple(sources.axes.wires))


def _postselects(structure: Structure) -> bool:
    return any(type(node) is Matrix and node.is_postselection for node in structure.nodes)


def _outcomes(outputs: Outputs) -> list[PauliWord]:
    every = ((w, bits) for w in outputs.marginals for bits in product("01", repeat=len(w)))
    return [*(tuple(zip(wires, bits, strict=True)) for wires, bits in every), *outputs.chances]


def _words(structure: Structure) -> dict[PauliWord, int]:
    """All whose means are needed, each with its number. Factors are left out, so that new ones need
    no new plan."""
    words = [word for terms in structure.outputs.sums for _, word in terms]
    words += _outcomes(structure.outputs) + [()] * _postselects(structure)
    return {word: number for number, word in enumerate(dict.fromkeys(words))}


class WideCircuit(Circuit):
    def __init__(self, binding: Binding, validate: bool, answer: Answer, whole: Any) -> None:
        super().__init__(binding, validate)
        self._binding, structure, operands = (
            binding,
            binding.structure,
            len(self._is_per_sample) + 1,
        )
        per_sample = frozenset(n for n, flag in enumerate(self._is_per_sample, 1) if flag)
        self._runs, means, squares, self._idle = lowered(answer, operands, per_sample)
        outputs, numbers = structure.outputs, _words(structure)
        sums = [add(*(means[numbers[w]].times(f) for f, w in terms)) for terms in outputs.sums]
        chances = [means[numbers[word]] for word in _outcomes(outputs)]
        self._outputs = (*sums, *chances, *squares)
        self._is_chance = [False] * len(sums) + [True] * len(chances) + [False] * len(squares)
        self._trace = (means[numbers[()]],) if _postselects(structure) else ()
        self.values_shape = self._size, len(self._outputs)
        self.row_bytes = 2 * self.dtype.itemsize * answer.numbers
        self._states: Circuit | None = None
        if outputs.returns_state:
            alone = structure._replace(outputs=Outputs(state_wires=outputs.state_wires))
            self._states = whole(binding._replace(structure=alone), validate)

    def stages(self, arguments: Arguments) -> list[Stage]:
        """Between stages there is the list of operands, to which each run adds its values."""
        size, batch = self._size, (self._size,)
        count = 0 if arguments.coefficients is None else len(arguments.coefficients)
        layouts = [*self._layouts(arguments, batch), Operand.of((count,), batch, False)]
        stages: list[Stage] = [lambda _, given: [*given.angles, given.coefficients]]
        read = set(operands_in(self._outputs + self._trace))
        for run in self._runs:
            if isinstance(run, Program):
                shape, operands = (size, run.outputs), run.operands
                each = self._running(run, list(layouts), batch, shape, False, operands)
                stages.append(partial(_appending, partial(_values_of, each)))
            else:
                other = self._runner(run, list(layouts))
                shape, operands = (size, other.outputs), other.operands
                stages.append(partial(_appending, other))
            layouts.append(Operand.of(shape, batch, True))
            read |= operands
        check, values = self._check(layouts, read), self._values(layouts)

        def results(operands: list[Any], given: Arguments) -> tuple[Any, Any]:
            found = values(operands) * check(operands)
            states = self._states and self._states.evolve(given)[1]
            return found if found.shape == self.values_shape else found.reshape(
                self.values_shape
            ), states

        return [*stages, results]

    def _runner(self, run: Tensors | list[Cone], layouts: list[Operand]) -> Joining | ConeBatch:
        if isinstance(run, Tensors):
            return Joining(self.xp, self.dtype, self._size, run, layouts)
        return ConeBatch(self._binding, run, layouts, self._validate)

    def _values(self, layouts: list[Operand]) -> Callable[[list[Any]], Any]:
        xp, size = self.xp, self._size
        angles = self._outputs + self._trace
        evaluation: Callable[[list[Any]], Any] = Evaluation(xp, self.dtype, angles, layouts)
        if angles == tuple(Angle(0.0, 1.0, n, len(layouts)) for n in range(layouts[-1].width)):
            evaluation = lambda operands: operands[-1]  # noqa: E731
        is_chance = xp.array(np.array(self._is_chance)) if any(self._is_chance) else None

        def values(operands: list[Any]) -> Any:
            found = evaluation(operands)
            if self._trace:
                found = xp.broadcast_to(found, (size, len(angles)))
                found, trace = surviving(
                    xp, found[:, :-1], found[:, -1], False, self._validate, _RARE
                )
                found = found / trace[:, None]
            if is_chance is None:
                return found
            # Rounding may leave a zero below 0, where a logarithm would fail.
            return found - xp.detach(xp.where(is_chance & (found < 0), found, 0))

        return values

    def _check(self, layouts: list[Operand], read: set[int]) -> Callable[[list[Any]], Any]:
        """It gives a column of ones, or else an error or NaN for what is not finite or is out of
        its range. It also gives a gradient of zeros to each operand that no part has `read`."""
        program, bounds = _checks(self._binding.structure.nodes, tuple(self._idle))
        size, count = self._size, len(self._is_per_sample)
        given = {*range(1, count + 1), *program.operands}
        run = self._running(program, layouts, (size,), (size, 1), True, given, read)
        in_range = BoundsCheck(self.xp, self.dtype, bounds, layouts[:count]) if bounds else None

        def check(operands: list[Any]) -> Any:
            flags = in_range and in_range(operands[:count], size, self._validate)
            ones = run(None, Arguments(operands, None, ()))[0]
            return ones if flags is None else ones * flags

        return check


@lru_cache(maxsize=128)
def _checks(nodes: Sequence[Any], idle: tuple[Angle, ...]) -> tuple[Program, list[Bound]]:
    angles = (angle for node in nodes if type(node) is Node for angle in node.flat_angles())
    checked = dict.fromkeys(
        bare(a) if a.operand and np.isfinite(a[:2]).all() else a for a in angles
    )
    program = Program(3, None, (), (Word(0, 0, 1),), checked=(*checked, *idle))
    return program, bounds_of(node for node in nodes if type(node) is Node)


def _values_of(run: Stage, operands: list[Any], _: Arguments) -> Any:
    return run(None, Arguments(operands, None, ()))[0]


def _appending(run: Stage, operands: list[Any], given: Arguments) -> list[Any]:
    return [*operands, run(operands, given)]
