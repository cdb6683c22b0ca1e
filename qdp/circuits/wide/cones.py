"""Making a Cone of some steps, and of the words to measure after them."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from qdp.backends.plan import Preparation
from qdp.circuits.gates import GATES
from qdp.circuits.mixed.paulis import LETTERS
from qdp.circuits.readings import MAX_MARGINAL_WIRES
from qdp.circuits.starts import Start
from qdp.circuits.structure import Matrix, Node, Outputs, PauliWord, Structure, Wires, word_of
from qdp.circuits.wide.graph import wires_in
from qdp.circuits.wide.parts import UNIT, Cone, Load, Value
from qdp.circuits.wide.registers import Form, Weights
from qdp.circuits.wide.steps import Step, on_wires
from qdp.engine.formulas import bare
from qdp.engine.program import Angle

# A Load of k wires is one gate of 4**k entries, which must fit in a block.
MAX_LOADED_WIRES = 6


def is_outcome(word: PauliWord) -> bool:
    return bool(word) and word[0][1] in "01"


def every_word(wires: Wires) -> list[PauliWord]:
    """In the order of a Load's weights."""
    return [word_of(wires, letters) for letters in product(LETTERS, repeat=len(wires))]


def cone_of(
    steps: Sequence[Step], words: Sequence[PauliWord], weights: Weights | None
) -> list[Value]:
    """The words' means. With `weights` a projector is a sum of Pauli words, and else a marginal."""
    numbers = {wire: number for number, wire in enumerate(wires_in(steps))}
    parameters, number = dict[Angle, int](), numbers.__getitem__

    def slotted(angle: Angle) -> Angle:
        if not angle.operand:
            return angle
        return Angle(*angle[:2], parameters.setdefault(bare(angle), len(parameters)), 1)

    starts = [
        s.node._replace(wires=tuple(map(number, s.wires))) for s in steps if type(s.node) is Start
    ]
    nodes = [on_wires(step.node, number) for step in steps if not step.opens]
    nodes = [node if type(node) is Matrix else node.with_angles(slotted) for node in nodes]
    sums, marginals, count = dict[PauliWord, int](), dict[Wires, int](), len(numbers)
    forms, outcomes = list[Form](), list[Form]()
    for word in (tuple((number(wire), letter) for wire, letter in each) for each in words):
        if weights is not None or not is_outcome(word):
            terms = _expanded(word, weights) if weights is not None else [(1.0, word)]
            forms.append([(factor, sums.setdefault(term, len(sums))) for factor, term in terms])
            continue
        if len(word) > MAX_MARGINAL_WIRES:  # One more wire then shows whether all have their bits.
            nodes.append(Node(GATES["X"], (count,), tuple((w, int(bit)) for w, bit in word)))
            word, count = ((count, "1"),), count + 1
        wires, bits = zip(*word, strict=True)
        if wires not in marginals:
            marginals[wires] = sum(1 << len(known) for known in marginals)
        outcomes.append([(1.0, marginals[wires] + int("".join(bits), 2))])
        forms.append(outcomes[-1])
    for form in outcomes:
        form[0] = 1.0, form[0][1] + len(sums)
    prepared = tuple(wire for start in starts for wire in start.wires)
    is_mixed = not all(step.is_pure for step in steps)
    structure = Structure(
        count,
        prepared,
        Preparation(len(prepared), 0j, False) if starts else None,
        tuple(nodes),
        Outputs(tuple(((1, word),) for word in sums), tuple(marginals), False),
        is_mixed * sum(step.is_noisy for step in steps),
    )
    cone = Cone(structure, tuple(starts), tuple(parameters), is_mixed)
    return [Value(cone, form) for form in forms]


def _expanded(word: PauliWord, weights: Weights) -> Iterator[tuple[float, PauliWord]]:
    for choice in product(*(weights[letter] for _, letter in word)):
        letters = (LETTERS[digit] for _, digit in choice)
        yield math.prod(factor for factor, _ in choice), word_of(dict(word), letters)


class Loaded(NamedTuple):
    steps: list[Step]
    cones: list[tuple[list[Step], int]]  # Each Load's steps, and how many words it measures.


def with_loads(steps: Sequence[Step], measured: set[int]) -> Loaded:
    """The steps with a Load for each Start. Its weights come from a Cone, which also takes the
    gates that stay within the Start's wires, and leaves out the wires that are then finished."""
    patches = [[step] for step in steps if type(step.node) is Start]
    homes = {wire: patch for patch in patches for wire in patch[0].wires}
    rest, going_on = list[Step](), set(measured)
    for step in steps:
        patch = homes.get(step.wires[0])
        if patch and step is patch[0]:
            continue
        is_within = patch is not None and all(homes.get(wire) is patch for wire in step.wires)
        if patch and is_within and step.is_pure:
            patch.append(step)
            continue
        rest.append(step)
        going_on.update(step.wires)
        for wire in step.wires:
            homes.pop(wire, None)
    loads, cones = [], []
    for patch in patches:
        wires = tuple(wire for wire in patch[0].wires if wire in going_on) or patch[0].wires[:1]
        keeps_trace = all(step.keeps_trace for step in patch)
        if len(wires) > MAX_LOADED_WIRES:
            loads.append(Step.opening(patch[0].node, wires)._replace(has_maps=False))
            continue
        values = cone_of(patch, every_word(wires)[keeps_trace:], None)
        loads.append(Step.opening(Load([UNIT] * keeps_trace + values), wires, keeps_trace))
        cones.append((patch, len(values)))
    return Loaded(loads + rest, cones)
