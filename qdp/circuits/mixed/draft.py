"""The Draft of a circuit on density matrices. It sets apart the nodes that noise can affect."""

from functools import cache, partial
from typing import Any

import numpy as np

from qdp.circuits.draft import AnyNode, Draft
from qdp.circuits.matrices import GivenMatrix, by_angles, is_surely_unitary, matrix_node
from qdp.circuits.mixed.bounds import Bound
from qdp.circuits.mixed.circuit import MixedCircuit
from qdp.circuits.mixed.maps import MAX_MAP_WIRES, Map
from qdp.circuits.mixed.paulis import basis, transfer
from qdp.circuits.mixed.readings import MixedReadings
from qdp.circuits.readings import ExactReadings
from qdp.circuits.sources import Sources
from qdp.circuits.structure import Angles, Matrix, Node, Wires, wires_of
from qdp.engine.builder import Controls
from qdp.engine.formulas import affine
from qdp.engine.framework import Framework
from qdp.engine.program import Angle

_Places = tuple[tuple[int, int], ...]
_MAX_CONTROLS_AS_ANGLES = 2
# PennyLane allows 1e-5 on the diagonal of Σ K†K.
_TRACE_TOLERANCE = 2e-5


class MixedDraft(Draft):
    _circuit = MixedCircuit

    def __init__(self, sources: Sources) -> None:
        super().__init__(sources)
        self._noisy_wires: set[int] = set()

    def add(self, *nodes: AnyNode) -> None:
        for node in nodes:
            if not node.is_channel and self._noisy_wires.isdisjoint(wires_of(node)):
                super().add(node)
                continue
            self._noisy_wires |= wires_of(node)
            if isinstance(node, GivenMatrix):
                node = (_kraus_node if node.is_channel else _noisy_node)(node, self.sources)
            self._noisy_nodes.append(node)

    def _exact_readings(self) -> ExactReadings:
        return MixedReadings(self.sources)


def _noisy_node(given: GivenMatrix, sources: Sources) -> Node | Matrix:
    """The node for a matrix that comes after noise. Where it can, that node gives a map."""
    xp, values, count = sources.xp, given.values, 16 ** len(given.wires)
    is_constant = given.unitaries is None and not xp.owns(values) and np.ndim(values) == 2
    is_unitary = is_constant and is_surely_unitary(np.array(values, complex))
    if is_unitary and len(given.wires) == 1 and 0 < len(given.controls) <= _MAX_CONTROLS_AS_ANGLES:
        return by_angles(given, sources)
    # A map with one entry shifted could give negative chances, and a matrix cannot.
    is_shifted = bool(sources.shots) and given.is_trained
    if given.controls or is_shifted or not 1 <= len(given.wires) <= MAX_MAP_WIRES:
        return matrix_node(given, sources)
    if is_constant:
        return _of_constants([np.array(values, complex)], given, sources, is_unitary)
    if given.unitaries is not None:
        entries = sources.entries(values, 1, count, _maps_of(given.unitaries))
        return _of_entries(entries, given, True)
    return _of_entries(sources.entries(xp.array(values), 2, count, _maps_of(None)), given, False)


def _kraus_node(given: GivenMatrix, sources: Sources) -> Node | Matrix:
    stack, wires = given.values, given.wires
    if len(wires) > MAX_MAP_WIRES:
        return Matrix(sources.array(stack, 3), wires, (), "Kraus")
    if sources.xp.owns(stack):
        return _of_entries(sources.entries(stack, 3, 16 ** len(wires), _of_kraus), given, False)
    return _of_constants(stack, given, sources, is_surely_unitary(np.concatenate(stack).conj().T))


def _of_constants(matrices: Any, given: GivenMatrix, sources: Sources, keeps_trace: bool) -> Node:
    with np.errstate(invalid="ignore", over="ignore"):
        entries = np.sum([transfer(matrix, matrix.conj().T) for matrix in matrices], 0)
    places = tuple((row, column) for row, column in np.argwhere(~(abs(entries) < 1e-15)).tolist())
    values = sources.numbers([entries[place] for place in places], given.is_fixed)
    return Node(_map, given.wires, (), (values,), (places, keeps_trace, ""), given.is_adjoint)


def _of_entries(parts: Angles, given: GivenMatrix, keeps_trace: bool) -> Node:
    """`parts` has a real and an imaginary part for each entry, and the second is always 0."""
    places = tuple(np.ndindex((4 ** len(given.wires),) * 2))
    settings = places, keeps_trace, given.name if given.is_channel else ""
    entries = Angles(parts.operand, parts.items[::2])
    return Node(_map, given.wires, (), (entries,), settings, given.is_adjoint, given.is_channel)


def _map(
    places: _Places, keeps_trace: bool, channel: str, wires: Wires, _: Controls, *entries: Angle
) -> list[Any]:
    """A named `channel` must keep the trace in each call."""
    subject, limit = f"the change that {channel} makes to the trace", _TRACE_TOLERANCE
    bounds = [
        Bound(affine(entry, -(not column), 1), -limit, limit, subject, "Σ K†K must be 1.")
        for (row, column), entry in zip(places, entries, strict=True)
        if channel and not row
    ]
    return [*bounds, Map.of(wires, dict(zip(places, entries, strict=True)), keeps_trace)]


@cache
def _maps_of(unitaries: Any) -> Any:
    """The same function each time, so that Sources stacks all that it is to be given."""
    return partial(_of_matrices, unitaries)


def _of_matrices(unitaries: Any, xp: Framework, values: Any) -> Any:
    return _of_kraus(xp, (values if unitaries is None else unitaries(xp, values))[..., None, :, :])


def _of_kraus(xp: Framework, matrices: Any) -> Any:
    """The maps of stacks (..., Kraus matrices, row, column)."""
    matrices, side = xp.cast(matrices, np.dtype(complex)), int(matrices.shape[-1])
    pairs = matrices[..., :, None, :, None] * xp.conj(matrices)[..., None, :, None, :]
    both_sides = pairs.sum(-5).reshape((*matrices.shape[:-3], side**2, side**2))
    left, right = map(xp.array, _changes_of_basis(side))
    return xp.matmul(xp.matmul(left, both_sides), right)


@cache
def _changes_of_basis(side: int) -> tuple[np.ndarray, np.ndarray]:
    words = basis(side.bit_length() - 1).reshape(side**2, side**2)
    return words.conj() / side, words.T
