"""How few sweeps and passes a circuit becomes."""

from harness.programs import stock_program
from qdp.backends.plan import NO_TABLE, SHARED, Geometry
from qdp.engine.builder import Builder
from qdp.engine.planning.fusion import fuse
from qdp.engine.planning.plans import plan_for
from qdp.engine.program import Angle

WEIGHT = Angle(0, 1, 0, 1)


def shape(layers):
    return [(len(layer.phases), len(layer.movers)) for layer in layers]


def test_an_entangling_layer_is_one_diagonal_and_one_set_of_rotations():
    layers = fuse(stock_program(10, 4))
    assert len(layers) == 4 and shape(layers)[:2] == [(10, 10), (20, 10)]


def test_gates_outside_the_light_cone_are_dropped():
    builder = Builder(4)
    for wire in range(4):
        builder.pauli_rotation(WEIGHT, {wire: "Y"})
    builder.x(0, ((1, 1),))
    builder.pauli_rotation(WEIGHT, {0: "Z"})
    assert shape(fuse(builder.program(words=[{0: "Z"}]))) == [(0, 2)]
    assert shape(fuse(builder.program(returns_state=True))) == [(0, 4), (1, 0)]


def test_the_changes_of_basis_between_x_rotations_cancel():
    builder = Builder(1)
    for _ in range(3):
        builder.pauli_rotation(WEIGHT, {0: "X"})
    assert shape(fuse(builder.program(returns_state=True))) == [(1, 1), (0, 1), (0, 1), (1, 0)]


def test_local_gates_go_many_layers_deep_in_one_pass():
    builder = Builder(12)
    for _ in range(20):
        for wire in range(12):
            builder.pauli_rotation(WEIGHT, {wire: "Y"})
        for wire in range(0, 12, 2):
            builder.x(wire + 1, ((wire, 1),))
    program = builder.program(returns_state=True)
    assert len(plan_for(program, Geometry(8, 8, 2, 3), ((NO_TABLE, 0), (SHARED, 0))).passes) == 2
