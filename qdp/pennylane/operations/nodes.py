"""PennyLane operations as nodes, with their values put aside in the Sources.

The common gates and templates have rules (see gates.py), and some others have formulas (see
formulas.py). Any other operation is taken the way `default.qubit` takes it, by its matrix if it has
one and else by its decomposition, except that a decomposition known to be exact is preferred: it
stays in the kernels. A gradient that is not known to be right is refused (see trust.py).
"""

from collections.abc import Iterable
from typing import Any

import pennylane as qml
from pennylane.allocation import Allocate, Deallocate
from pennylane.exceptions import DeviceError
from pennylane.operation import Channel, Operator
from pennylane.ops import Adjoint, Controlled, Pow, Prod

from qdp.circuits.channels import channel_node
from qdp.circuits.gates import RULES, on_each_wire, pauli_rotation, ring, rot, staircases
from qdp.circuits.mixed.matrices import by_kraus_matrices, by_noisy_matrix
from qdp.circuits.pure.matrices import by_matrix
from qdp.circuits.sources import Angles, Sources
from qdp.circuits.structure import Matrix, Node
from qdp.engine.builder import Controls
from qdp.pennylane.gradients.trust import is_trusted
from qdp.pennylane.operations.substitutes import formula_for
from qdp.pennylane.parameters import LABELLED, arrays_in, is_array
from qdp.pennylane.shallow_embedding import ShallowEmbedding

_Wires = tuple[int, ...]
_Nodes = list[Node | Matrix]
NOISE = (Channel, qml.QubitDensityMatrix)
# On density matrices, a gate with c controls is 2**c maps. Past this, the framework applies it.
MAX_NOISY_CONTROLS = 3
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
    if isinstance(op, kinds) or formula_for(op):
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


def noise_node(op: Any, sources: Sources) -> Node | Matrix:
    if isinstance(op, qml.QubitDensityMatrix):
        return _density_matrix(op, sources)
    return channel_node(op, sources) or by_kraus_matrices(op, sources)


def _density_matrix(op: Any, sources: Sources) -> Matrix:
    shape, side = tuple(qml.math.shape(op.data[0])), 1 << len(op.wires)
    if shape[-2:] != (side, side) or len(shape) > 3:
        raise ValueError(
            f"QubitDensityMatrix on {len(op.wires)} wire(s) takes shape ({side}, {side}), or a "
            f"batch of those, not {shape}."
        )
    return Matrix(sources.extra(op.data[0], 2), sources.wires(op.wires), (), "density matrix")


def nodes_of(ops: Iterable[Operator], sources: Sources, controls: Controls = ()) -> _Nodes:
    return [node for op in ops for node in _nodes(op, sources, controls)]


def _nodes(op: Any, sources: Sources, controls: Controls) -> _Nodes:
    kind = type(op)
    if sources.is_noisy and len(controls) > MAX_NOISY_CONTROLS and kind in RULES:
        return [by_noisy_matrix(op, sources.wires(op.wires), sources, controls)]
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
    if (formula := formula_for(op)) and (parts := formula(op, sources, controls)) is not None:
        return [
            node
            for part in parts
            for node in (_nodes(part, sources, controls) if isinstance(part, Operator) else [part])
        ]
    if problem := _gradient_problem(op):
        op = _detached(op, sources, problem)
    if _decomposes(op):
        return nodes_of(op.decomposition(), sources, controls)
    return [(by_noisy_matrix if sources.is_noisy else by_matrix)(op, wires, sources, controls)]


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
    """A gradient by the arrays that it had becomes an error."""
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


def _template(op: Any, wires: _Wires, sources: Sources, controls: Controls) -> _Nodes | None:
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
