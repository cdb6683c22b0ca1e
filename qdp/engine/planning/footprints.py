"""Which bits gates change and read, and so which gates commute."""

from collections.abc import Collection, Iterable

from qdp.engine.planning.bits import Span
from qdp.engine.program import Gate


def changes_any(flips: Iterable[int], reads: Collection[int]) -> bool:
    """Gates commute, and can share a step, if neither changes a bit that the other reads."""
    for flip in flips:
        for mask in reads:
            if (flip & mask).bit_count() & 1:
                return True
    return False


class Footprint:
    """What a set of gates or measurements changes and reads, for quick tests against all."""

    def __init__(self) -> None:
        self.flips, self.reads = Span(), Span()

    def add(self, gate: Gate) -> None:
        for flip in gate.flips:
            self.flips.add(flip)
        for mask in gate.reads:
            self.reads.add(mask)

    def is_independent_of(self, gate: Gate) -> bool:
        flips, reads = self.flips.by_pivot.values(), self.reads.by_pivot.values()
        return not (changes_any(gate.flips, reads) or changes_any(flips, gate.reads))
