"""PennyLane operations as nodes, with their values put aside in the Sources.

The common gates and templates have rules (see gates.py), and some others have substitutes (see
substitutes.py). Any other operation is taken the way `default.qubit` takes it, by its matrix if it
has one and else by its decomposition. But a decomposition that is known to be exact comes first, as
it stays in the kernels. A gradient that may be wrong is refused (see gradients/trust.py).
"""

from collections.abc import Iterable
from typing import Any

import pennylane as qml
from pennylane.allocation import Allocate, Deallocate
from pennylane.exceptions import DeviceError
from pennylane.operation import Channel, Operator
from pennylane.ops import Adjoint, Controlled, Pow, Prod
from pennylane.ops.qubit.observables import BasisStateProjector

from qdp.circuits.draft import AnyNode
from qdp.circuits.gates import on_each_wire, pauli_rotation, ring, rot, staircases
from qdp.circuits.matrices import GivenMatrix
from qdp.circuits.sources import Sources
from qdp.circuits.structure import Angles, Matrix, Node, Wires
from qdp.engine.builder import Controls
from qdp.frameworks.placement import is_array
from qdp.pennylane.gradients.trust import is_trusted
from qdp.pennylane.operations.gates import RULES
from qdp.pennylane.operations.operator_matrices import operator_matrix, special_unitaries
from qdp.pennylane.operations.substitutes import substitute_for
from qdp.pennylane.parameters import LABELLED, arrays_in
from qdp.pennylane.shallow_embedding import ShallowEmbedding

_Nodes = list[AnyNode]
NOISE = (Channel, qml.QubitDensityMatrix)
_IDLE = (qml.Identity, qml.Barrier, qml.WireCut, qml.Snapshot)
_TEMPLATES = (
    qml.AngleEmbedding,
    qml.StronglyEntanglingLayers,
    qml.BasicEntanglerLayers,
    ShallowEmbedding,
)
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
    kinds = (Controlled, Adjoint, Allocate, Deallocate, *LABELLED, *_IDLE, *NOISE)
    if isinstance(op, kinds) or substitute_for(op):
        return True
    return not (_decomposes(op) and is_trusted(op))


def _decomposes(op: Operator) -> bool:
    """Whether `op` is taken by its decomposition, not its matrix. Raises if it has neither."""
    has_matrix = op.has_matrix or op.has_sparse_matrix
    # QSVT's matrix loses its gradient.
    is_exact = type(op) in _EXACT_DECOMPOSITIONS or (type(op) is qml.QSVT and arrays_in(op))
    if (is_exact or not has_matrix) and op.has_decomposition:
        return True
    if has_matrix:
        return False
    raise DeviceError(
        f"{op.name} is not supported by qdp: it has no matrix and no decomposition. Give it "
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
    if isinstance(op, LABELLED):
        return _nodes(op.base, sources, controls)
    if isinstance(op, _IDLE):
        return []
    if isinstance(op, NOISE):
        raise DeviceError(
            f"{op.name} is noise, which can be neither on qdp.qubit nor within a control or an "
            'adjoint. Apply it by itself, on qml.device("qdp.mixed").'
        )
    wires = sources.wires(op.wires)
    if kind in _TEMPLATES and (steps := _template(op, wires, sources, controls)) is not None:
        return steps
    if kind is qml.PauliRot:
        word = op.hyperparameters["pauli_word"]
        return [Node(pauli_rotation, wires, controls, (sources.angles(op.data[0]),), (word, 1))]
    if (own := substitute_for(op)) and (parts := own(op, sources, controls)) is not None:
        return [
            node
            for part in parts
            for node in (_nodes(part, sources, controls) if isinstance(part, Operator) else [part])
        ]
    if problem := _gradient_problem(op):
        op = _detached(op, sources, problem)
    if _decomposes(op):
        return nodes_of(op.decomposition(), sources, controls)
    return [_by_matrix(op, wires, sources, controls)]


def _by_matrix(op: Any, wires: Wires, sources: Sources, controls: Controls) -> AnyNode:
    xp = sources.xp
    if type(op) is qml.DiagonalQubitUnitary and len(wires) > 2:
        return Matrix(sources.array(op.data[0], 1), wires, controls, "diagonal")
    if not op.has_matrix:
        return Matrix(sources.array(op.sparse_matrix(), 2), wires, controls, "sparse")
    if isinstance(op, qml.Projector):
        outcome = tuple(map(int, op.data[0])) if isinstance(op, BasisStateProjector) else ()
        place = sources.array(operator_matrix(xp, op), 2)
        return Matrix(place, wires, controls, is_postselection=True, outcome=outcome)
    is_trained = bool(sources.shots) and any(map(qml.math.requires_grad, arrays_in(op)))
    given = GivenMatrix(None, wires, controls, is_fixed=not op.data, is_trained=is_trained)
    is_exponent = type(op) is qml.SpecialUnitary and xp.owns(op.data[0])
    if is_exponent and xp.dtype_of(op.data[0]).kind != "c":
        return given._replace(values=op.data[0], unitaries=special_unitaries)
    return given._replace(values=operator_matrix(xp, op))


def _gradient_problem(op: Any) -> str | None:
    if not (arrays := arrays_in(op)):
        return None
    if _decomposes(op) and not is_trusted(op):
        return (
            "its decomposition finds its angles from the values, and may have the wrong slope. "
            "Write it with rotations, StatePrep or QubitUnitary"
        )
    if isinstance(op, Pow) and not isinstance(op.z, int):
        return "it is a fractional power of a matrix. Write it with qml.evolve"
    if type(op) is qml.BlockEncode and qml.math.get_interface(arrays[0]) == "torch":
        return (
            "under torch, PennyLane cuts its matrix off from the graph. Use JAX or autograd, "
            "qml.FABLE or QubitUnitary"
        )
    return None


def _detached(op: Any, sources: Sources, problem: str) -> Any:
    """The operation on plain values. A gradient by the arrays that it had becomes an error."""
    xp, message = sources.xp, f"{op.name} has no gradient on qdp: {problem}, or detach its values."
    sources.refuse_gradient(arrays := arrays_in(op), message)
    is_abstract = any(map(qml.math.is_abstract, arrays))
    if isinstance(op, Pow) and (is_abstract or is_array(op.z)):
        raise DeviceError(message)  # SciPy takes the power, and must see the values.
    if is_abstract or type(op) is qml.BlockEncode or not any(map(qml.math.requires_grad, arrays)):
        return op
    # PennyLane's code may fail on an array that needs a gradient.
    leaves, structure = qml.pytrees.flatten(op)
    values = [xp.to_numpy(leaf) if is_array(leaf) else leaf for leaf in leaves]
    return qml.pytrees.unflatten(values, structure)


def _template(op: Any, wires: Wires, sources: Sources, controls: Controls) -> _Nodes | None:
    """The weights stay one array, where a decomposition would index out each element."""
    if type(op) is ShallowEmbedding:
        return [Node(staircases, wires, controls, (sources.angles(op.data[0], 1),))]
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
