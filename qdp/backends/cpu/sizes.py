"""How many amplitudes a tile should hold, by this machine's caches."""

from typing import NamedTuple

from qdp.backends.native.caches import of_host


class TileSizes(NamedTuple):
    """Each is a number of bits of an amplitude's index."""

    way: int  # One way of L1.
    stack: int  # Smaller states are stacked up to this size, which fits in L1.
    block: int  # A block and its cotangent take half of L2, and the next blocks the rest.
    whole: int  # The largest state of one block. With its cotangent it fits in L2 and L3.


def tile_sizes(amplitude_bytes: int) -> TileSizes:
    def bits(size: int, least: int, most: int) -> int:
        return min(most, max(least, (size // amplitude_bytes).bit_length() - 1))

    found = of_host()
    block = bits(found.l2 // 4, 9, 11)  # Larger ones are no faster.
    whole = bits(min((found.l2 + found.l3) // 2, 1 << 21), block, 16)
    return TileSizes(bits(found.l1_way, 0, block), bits(found.l1, 6, 9), block, whole)
