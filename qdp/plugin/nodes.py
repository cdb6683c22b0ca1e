"""PennyLane operations as nodes, with their values put aside in the Sources.

The common gates and templates have rules (see gates.py). Any other operation is taken the way
`default.qubit` takes it, by its matrix if it has one and else by its decomposition, except that a
decomposition known to be exact is preferred: it stays in the kernels.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.allocation import Allocate, Deallocate
from pennylane.exceptions import DeviceError
from pennylane.operation import Channel, Operator
from pennylane.ops import Adjoint, Controlled, Evolution, Pow, Prod

from qdp.engine.builder import Controls
from qdp.plugin.gates import RULES, on_each_wire, pauli_rotation, ring, rot
from qdp.plugin.instructions import Matrix, Node
from qdp.plugin.matrices import by_matrix
from qdp.plugin.observables import Term, pauli_terms
from qdp.plugin.sources import Angles, Sources

_Wires = tuple[int, ...]
_Nodes = list[Node | Matrix]
_IDLE = (qml.Identity, qml.Barrier, qml.WireCut, qml.Snapshot)
_TEMPLATES = (qml.AngleEmbedding, qml.StronglyEntanglingLayers, qml.BasicEntanglerLayers)
_EXACT_DECOMPOSITIONS = (
    Prod,
    qml.QFT,
    qml.GroverOperator,
    qml.OrbitalRotation,
    qml.PCPhase,
    qml.QubitSum,
    qml.QubitCarry,
)


def is_taken_whole(op: Operator) -> bool:
    """False for the operations that would only be decomposed here."""
    if type(op) in RULES or type(op) in _TEMPLATES:
        return True
    return isinstance(op, (Controlled, Adjoint, Allocate, Deallocate, *_IDLE)) or not _decomposes(
        op
    )


def _decomposes(op: Operator) -> bool:
    """Whether `op` is taken by its decomposition, not its matrix. Raises if it has neither."""
    if isinstance(op, Channel | qml.QubitDensityMatrix):
        raise DeviceError(
            f"{op.name} is not supported on qdp.qubit, which simulates pure states with no noise. "
            'Use qml.device("default.mixed").'
        )
    has_matrix = op.has_matrix or op.has_sparse_matrix
    is_exact = type(op) in _EXACT_DECOMPOSITIONS or (
        isinstance(op, Pow) and (isinstance(op.z, int) or any(map(qml.math.requires_grad, op.data)))
    )
    if (is_exact or not has_matrix) and op.has_decomposition:
        return True
    if has_matrix:
        return False
    raise DeviceError(
        f"{op.name} is not supported on qdp.qubit: it has no matrix and no decomposition. Give it "
        "one, or use the device that it was made for, such as default.gaussian for continuous "
        "variables."
    )


def nodes_of(ops: Iterable[Operator], sources: Sources, controls: Controls = ()) -> _Nodes:
    return [node for op in ops for node in _nodes(op, sources, controls)]


def _nodes(op: Any, sources: Sources, controls: Controls) -> _Nodes:
    kind = type(op)
    if kind in RULES:
        angles = tuple(map(sources.angles, op.data))
        return [Node(RULES[kind], sources.wires(op.wires), controls, angles)]
    if isinstance(op, Controlled):
        more = zip(sources.wires(op.control_wires), map(int, op.control_values), strict=True)
        return _nodes(op.base, sources, (*controls, *more))
    if isinstance(op, Adjoint):
        nodes = reversed(_nodes(op.base, sources, controls))
        return [node._replace(is_adjoint=not node.is_adjoint) for node in nodes]
    if isinstance(op, _IDLE):
        return []
    wires = sources.wires(op.wires)
    if kind in _TEMPLATES and (steps := _template(op, wires, sources, controls)) is not None:
        return steps
    if kind is qml.PauliRot:
        word = op.hyperparameters["pauli_word"]
        return [Node(pauli_rotation, wires, controls, (sources.angles(op.data[0]),), (word, 1))]
    if kind is Evolution and not sources.holds_arrays(op.base):
        match pauli_terms(op.base, sources):
            case [Term(factor, _, word)] if not factor.imag:
                time, factor = op.param, 2 * factor.real
                if not sources.xp.owns(time):
                    time, factor = np.multiply(time, factor), 1
                wires, letters = tuple(dict(word)), "".join(dict(word).values())
                return [
                    Node(
                        pauli_rotation, wires, controls, (sources.angles(time),), (letters, factor)
                    )
                ]
    if _decomposes(op):
        return nodes_of(op.decomposition(), sources, controls)
    return [by_matrix(op, wires, sources, controls)]


def _template(op: Any, wires: _Wires, sources: Sources, controls: Controls) -> _Nodes | None:
    """The weights stay one array, where a decomposition would index out each element."""
    count, settings = len(wires), op.hyperparameters
    if type(op) is qml.StronglyEntanglingLayers:
        rule, ndim, each, ranges = rot, 3, 3 * count, settings["ranges"]
    elif settings["rotation"] in (qml.RX, qml.RY, qml.RZ):
        rule, ndim, each, ranges = RULES[settings["rotation"]], 1, count, [0]
        if type(op) is qml.BasicEntanglerLayers:
            ndim, ranges = 2, [1] * qml.math.shape(op.data[0])[-2]
    else:
        return None
    operand, items = sources.angles(op.data[0], ndim)
    entangler = settings.get("imprimitive", qml.CNOT)
    # BasicEntanglerLayers does not close a ring of two.
    links = 0 if count == 1 or ndim == 1 else 1 if (count, ndim) == (2, 2) else count
    nodes: _Nodes = []
    for layer, reach in enumerate(ranges):
        angles = Angles(operand, items[layer * each : (layer + 1) * each])
        nodes.append(Node(on_each_wire, wires, controls, (angles,), (rule,)))
        if entangler is qml.CNOT:
            nodes.append(Node(ring, wires, controls, (), (links, int(reach) % count)))
        else:
            pairs = (op.wires.subset([n, (n + reach) % count]) for n in range(links))
            nodes += nodes_of((entangler(wires=pair) for pair in pairs), sources, controls)
    return nodes
