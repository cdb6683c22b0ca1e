"""Whether the matrices of one call are so nearly unitary that their adjoints undo them."""

from collections.abc import Iterator, Sequence

from qdp.engine.formulas import ONE, ZERO, absolute, add, dot, multiply, power
from qdp.engine.program import Angle, Dense

# The most that an entry of M†M may differ from the identity's: the rounding of a matrix exponential
# or a QR decomposition, by bytes in a real. Errors add up, so all together have a limit too.
_TOLERANCE = {4: 2e-6, 8: 1e-13}
_IN_ALL = 32


def distance_from_unitary(gates: Sequence[Dense], real_bytes: int) -> Angle:
    """A formula that is at most 1 where they pass, and NaN if an entry is."""
    errors = [power(_largest(list(_squared_errors(gate))), 0.5) for gate in gates]
    worst = _largest([*errors, add(*errors).times(1 / _IN_ALL)])
    return worst.times(1 / _TOLERANCE[real_bytes])


def _squared_errors(gate: Dense) -> Iterator[Angle]:
    """Of the entries of M†M on and above the diagonal."""
    size, real, imag = 1 << len(gate.wires), gate.angles[::2], gate.angles[1::2]
    for row in range(size):
        for column in range(row, size):
            a, b, c, d = real[row::size], imag[row::size], real[column::size], imag[column::size]
            identity = ONE if row == column else ZERO
            x = dot([*zip(a + b, c + d, strict=True), (identity, Angle(-1.0))])
            y = dot(zip(a + b, d + tuple(part.times(-1) for part in c), strict=True))
            yield multiply(x, x) if row == column else dot([(x, x), (y, y)])


def _largest(angles: list[Angle]) -> Angle:
    if len(angles) == 1:
        return angles[0]
    first, second = _largest(angles[::2]), _largest(angles[1::2])
    return add(first, second, absolute(add(first, second.times(-1)))).times(0.5)
