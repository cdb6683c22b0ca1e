"""Which bits gates change and read, and so which gates commute."""

from qdp.engine.planning.bits import Span
from qdp.engine.program import Gate


def independent(a: Gate, b: Gate) -> bool:
    """Neither changes a bit that the other reads, so they commute and can share a step."""
    for flips, reads in ((a.flips, b.reads), (b.flips, a.reads)):
        for flip in flips:
            for mask in reads:
                if (flip & mask).bit_count() & 1:
                    return False
    return True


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
        changes_nothing_read = all(map(self.reads.is_orthogonal_to, gate.flips))
        return changes_nothing_read and all(map(self.flips.is_orthogonal_to, gate.reads))
