"""Running cones of one shape as one batch, which has a row for each sample and cone."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from qdp.circuits.circuit import Binding
from qdp.circuits.mixed.circuit import MixedCircuit
from qdp.circuits.pure.circuit import PureCircuit
from qdp.circuits.sources import Arguments
from qdp.circuits.starts import Embedding, Start
from qdp.circuits.structure import Node, Structure
from qdp.circuits.wide.parts import Cone
from qdp.engine.errors import BadRowError
from qdp.engine.evaluation import Evaluation
from qdp.engine.formulas import affine
from qdp.engine.operands import Operand
from qdp.engine.program import Angle, operands_in


class ConeBatch:
    def __init__(
        self, binding: Binding, cones: Sequence[Cone], layouts: Sequence[Operand], validate: bool
    ) -> None:
        sources, first, self._count = binding.sources, cones[0], len(cones)
        self._xp, self._dtype, self._validate = sources.xp, sources.dtype, validate
        self._size = 1 if binding.batch_size is None else binding.batch_size
        self._starts = list(zip(*(cone.starts for cone in cones), strict=True))
        parameters = tuple(angle for cone in cones for angle in cone.parameters)
        self.outputs, self.operands = first.outputs * len(cones), operands_in(parameters)
        self._gather = None
        if len(cones) == 1:  # Then what the samples share can stay shared.
            structure = _on_own_operands(first)
            flags = list(binding.is_per_sample)
        else:
            structure, flags = first.structure, [True] * bool(parameters)
            if parameters:
                self._gather = Evaluation(self._xp, self._dtype, parameters, layouts)
        self._operands = len(flags)
        # The states are made here, and come after the circuit's own arrays.
        starts = [
            Start(wires, n - len(first.starts), Embedding.as_given(len(wires)))
            for n, (wires, *_) in enumerate(first.starts)
        ]
        self._circuit = (MixedCircuit if first.is_mixed else PureCircuit)(
            binding._replace(
                structure=structure,
                starts=starts,
                batch_size=self._size * len(cones),
                is_per_sample=flags,
                readings=[],
                reading_bytes=0,
            ),
            False,
        )

    def __call__(self, operands: list[Any], given: Arguments) -> Any:
        """(samples, each cone's values in turn)."""
        angles = operands[: self._operands]
        if self._gather is not None:
            angles = [self._by_cone(self._gather(operands))]
        states = [self._states(starts, given.arrays) for starts in self._starts]
        values = self._circuit.evolve(Arguments(angles, None, [*given.arrays, *states]))[0]
        return values.reshape((self._size, self.outputs))

    def _by_cone(self, table: Any) -> Any:
        """From a row for each sample, or one for all."""
        width = table.shape[-1]
        table = self._xp.broadcast_to(table, (self._size, width))
        return table.reshape((self._size * self._count, width // self._count))

    def _states(self, starts: Sequence[Start], arrays: Sequence[Any]) -> Any:
        xp, features = self._xp, [arrays[start.array] for start in starts]
        settings = self._dtype, self._validate
        if (
            len({(s.embedding, f.shape, f.dtype) for s, f in zip(starts, features, strict=True)})
            > 1
        ):
            parts = (s.embedding.states(xp, arrays[s.array], *settings) for s in starts)
            rows = [xp.broadcast_to(part, (self._size, part.shape[-1])) for part in parts]
            return self._by_cone(xp.concatenate(rows, -1))
        stack = xp.stack(features, -2)
        try:
            states = starts[0].embedding.states(xp, stack, *settings)
        except BadRowError as error:
            row = error.row[0] if isinstance(error.row, tuple) else error.row // len(starts)
            raise error.at(row if stack.ndim > 2 else 0) from None
        return self._by_cone(states.reshape((*stack.shape[:-2], len(starts) * states.shape[-1])))


@lru_cache(maxsize=128)
def _on_own_operands(cone: Cone) -> Structure:
    """It reads the parameters themselves."""

    def restored(angle: Angle) -> Angle:
        return affine(cone.parameters[angle.slot], *angle[:2]) if angle.operand else angle

    return cone.structure.with_nodes(Node, lambda node: node.with_angles(restored))
