"""Which angles can change a result. A circuit that is shifted in any other need not be run.

Going back from the measurements, we keep a subspace that holds every Pauli word whose weight may
still matter. A word has two bits for each wire, so that XOR multiplies two of them.
"""

from collections.abc import Iterable

from qdp.circuits.mixed.lowering import has_maps, maps_of
from qdp.circuits.mixed.maps import Map
from qdp.circuits.structure import Node, Structure, wires_of
from qdp.engine.planning.bits import Span, combinations
from qdp.engine.program import Angle, Formula

# The search takes time with the square of the wires.
_MOST_WIRES = 64
_DIGITS = {"X": 1, "Y": 2, "Z": 3}


def idle_slots(structure: Structure) -> set[int]:
    """Of a Structure whose angles are constants, or each a slot of its own in one operand."""
    outputs, idle = structure.outputs, set[int]()
    if outputs.returns_state or outputs.squares or structure.num_wires > _MOST_WIRES:
        return idle
    words = (word for terms in outputs.sums for _, word in terms)
    live = Span(sum(_DIGITS[letter] << 2 * wire for wire, letter in word) for word in words)
    for wires in (*outputs.marginals, *map(dict, outputs.chances)):
        for wire in wires:
            live.add(_DIGITS["Z"] << 2 * wire)
    for node in reversed(structure.nodes):
        if len(live) == 2 * structure.num_wires:
            break
        if not (isinstance(node, Node) and has_maps(node)):
            live.add_all([digit << 2 * wire for wire in wires_of(node) for digit in (1, 2)])
            continue
        idle |= _slots(node.flat_angles())
        for each in reversed(maps_of(node)):
            live, entries = _before(each, live)
            idle -= _slots(entries)
    return idle


def _before(each: Map, live: Span) -> tuple[Span, list[Angle]]:
    """The words that matter before the map, and the entries that lead from them."""
    shifts = [2 * wire for wire in reversed(each.wires)]

    def local(word: int) -> int:
        return sum((word >> shift & 3) << 2 * place for place, shift in enumerate(shifts))

    def placed(number: int) -> int:
        return sum((number >> 2 * place & 3) << shift for place, shift in enumerate(shifts))

    rows = Span(map(local, live.basis())).basis()
    sources = {row: [c for r, c in each.entries if r == row] for row in combinations(rows)}
    # A linear guess at each row's column. Wherever the map departs from it, the subspace grows.
    images = combinations(next(iter(sources[row]), row) for row in rows)
    guess = dict(zip(sources, images, strict=True))
    moved = (word ^ placed(local(word) ^ guess[local(word)]) for word in live.basis())
    others = (placed(column ^ guess[row]) for row in sources for column in sources[row])
    return Span([*moved, *others]), [e for (row, _), e in each.entries.items() if row in sources]


def _slots(angles: Iterable[Angle]) -> set[int]:
    found = set[int]()
    for angle in angles:
        if isinstance(angle.operand, Formula):
            found |= _slots(factor for _, *pair in angle.operand.products for factor in pair)
        elif angle.operand:
            found.add(angle.slot)
    return found
