"""From the parts of an Answer to the few runs that give all their values.

Each run's values become one more operand, which later runs and the outputs read.
"""

from typing import Any, NamedTuple

from qdp.circuits.collector import without_collections
from qdp.circuits.structure import Matrix
from qdp.circuits.wide.joining import Tensors
from qdp.circuits.wide.networks import tensors_of
from qdp.circuits.wide.parts import Cone, Network, Overlap, Part, Sweep, Value
from qdp.circuits.wide.planner import Answer, Product
from qdp.circuits.wide.programs import overlap_program, register_bits, sweeps_program
from qdp.engine.formulas import ONE, add, dot, multiply
from qdp.engine.program import Angle, Program


class Lowered(NamedTuple):
    runs: list[Program | Tensors | list[Cone]]  # In order. The cones of one run share a shape.
    means: list[Angle]
    squares: list[Angle]
    idle: list[Angle]


def lowered(answer: Answer, operands: int, per_sample: frozenset[int]) -> Lowered:
    """The runs' values are the operands after the first so many."""
    if (key := (operands, per_sample)) not in answer.cache:
        answer.cache[key] = _lowered(answer, operands, per_sample)
    found: Lowered = answer.cache[key]
    return found


@without_collections()
def _lowered(answer: Answer, operands: int, per_sample: frozenset[int]) -> Lowered:
    batches = _batches(answer.parts)
    per_sample |= frozenset(range(operands + 1, operands + 1 + len(batches)))
    places: dict[Part, tuple[int, int]] = {}

    def angle_of(value: Value) -> Angle:
        if value.part is None:
            return ONE
        operand, first = places[value.part]
        return add(*(Angle(0.0, factor, first + slot, operand) for factor, slot in value.form))

    def product_of(values: Product) -> Angle:
        if len(values) < 2:
            return angle_of(values[0]) if values else ONE
        return multiply(
            product_of(values[: len(values) // 2]), product_of(values[len(values) // 2 :])
        )

    runs: list[Any] = []
    for operand, batch in enumerate(batches, operands + 1):
        first = 0
        for part in batch:
            places[part], first = (operand, first), first + part.outputs
        if isinstance(batch[0], Sweep):
            runs.append(sweeps_program(batch, angle_of, per_sample))
        elif isinstance(batch[0], Network):
            runs.append(Tensors(tensors_of(batch[0], angle_of, per_sample), batch[0].joins.pairs))
        else:
            runs.append(overlap_program(batch[0]) if isinstance(batch[0], Overlap) else batch)
    squares = [dot((f, product_of(each)) for f, each in terms) for terms in answer.squares]
    means, idle = list(map(product_of, answer.means)), list(map(angle_of, answer.idle))
    return Lowered(runs, means, squares, idle)


def _batches(heights: dict[Part, int]) -> list[list[Any]]:
    """Those that can be one run, and after all whose values they load."""
    found: dict[tuple[int, Any], list[Part]] = {}
    for part, height in heights.items():
        found.setdefault((height, _kind(part)), []).append(part)
    return [found[key] for key in sorted(found, key=lambda key: key[0])]


def _kind(part: Part) -> Any:
    if isinstance(part, Sweep) and part.keeps_root:
        return part.schedule.slots, register_bits(part.register.size)
    if isinstance(part, Cone) and not part.is_mixed:
        return part if any(type(node) is Matrix for node in part.structure.nodes) else part.shape
    return part
