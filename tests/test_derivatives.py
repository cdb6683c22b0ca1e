"""Derivatives of every order and `vmap`, on the kernels, against what torch makes of their twin."""

import math

import numpy as np
import pytest
import torch
from programs import Batch, random_batch, random_program, run
from torch.autograd import forward_ad, functional
from torch.func import grad, jacfwd, jacrev, jvp, vjp, vmap

from qdp.backends import plan
from qdp.engine.builder import Builder
from qdp.engine.program import Angle, Program

TOLERANCE = {torch.complex64: 2e-4, torch.complex128: 1e-9}


def noise(like, seed):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(like.shape, dtype=like.dtype, generator=generator).to(like.device)


def make(wires, size, device, dtype=torch.complex128, **settings):
    """f(vector) for the kernels and for the twin, and a vector that holds all the inputs."""
    rng = np.random.default_rng([wires, size])
    program = random_program(rng, wires, **{"gates": 14, **settings})
    batch = random_batch(rng, program, size, dtype, device)
    given = [array.detach() for array in batch[3:] if array is not None]
    reals = [torch.view_as_real(array) if array.is_complex() else array for array in given]

    def function(vector, is_twin):
        parts = vector.split([real.numel() for real in reals])
        parts = [part.reshape(real.shape) for part, real in zip(parts, reals, strict=True)]
        if given[0].is_complex():
            parts[0] = torch.complex(*parts[0].unbind(-1))
        arrays = [None] * (batch.rows is None) + parts
        values, states = run(program, Batch(*batch[:3], *arrays), is_twin=is_twin)
        outputs = [values] if states is None else [values, states.real, states.imag]
        return torch.cat([output.reshape(-1) for output in outputs])

    vector = torch.cat([real.flatten() for real in reals])
    return (lambda x: function(x, False)), (lambda x: function(x, True)), vector


def loss_of(f):
    def loss(x):
        y = f(x)
        return (y * torch.linspace(-1, 1, len(y)).to(y)).sin().sum() / len(y) ** 0.5

    return loss


def pushed(f, direction):
    return lambda x: jvp(f, (x,), (direction,))[1]


def reverse(order):
    def derivative(f, x, v):
        x = x.clone().requires_grad_()
        value = loss_of(f)(x)
        for _ in range(order):
            (gradient,) = torch.autograd.grad(value, x, create_graph=True)
            value = (gradient * v).sum()
        return gradient

    return derivative


def dual_numbers_through_backward(f, x, v):
    x = x.clone().requires_grad_()
    with forward_ad.dual_level():
        (gradient,) = torch.autograd.grad(loss_of(f)(forward_ad.make_dual(x, v)), x)
        return forward_ad.unpack_dual(gradient).tangent


def pulled_after_the_level_has_ended(f, x, v):
    x = x.clone().requires_grad_()
    y, pull = vjp(f, x)
    return torch.autograd.grad((pull(y)[0] * v).sum(), x)


def batched_gradients(f, x, v):
    x = x.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(loss_of(f)(x), x, create_graph=True)
    return torch.autograd.grad(gradient, x, torch.stack([v, v.flip(0)]), is_grads_batched=True)


WAYS = {
    "forward": lambda f, x, v: pushed(f, v)(x),
    "reverse twice": reverse(2),
    "reverse three times": reverse(3),
    "forward over reverse": lambda f, x, v: pushed(grad(loss_of(f)), v)(x),
    "reverse over forward": lambda f, x, v: grad(loss_of(pushed(f, v)))(x),
    "forward twice": lambda f, x, v: pushed(pushed(f, v), v.flip(0))(x),
    "forward twice over reverse": lambda f, x, v: pushed(pushed(grad(loss_of(f)), v), v)(x),
    "dual numbers": dual_numbers_through_backward,
    "vjp": pulled_after_the_level_has_ended,
    "vmap": lambda f, x, v: vmap(f, 1)(torch.stack([x, x + v, x - v], 1)),
    "vmap of grad": lambda f, x, v: vmap(grad(loss_of(f)))(torch.stack([x, x + v])),
    "grad of vmap": lambda f, x, v: grad(lambda s: vmap(loss_of(f))(s).sum())(torch.stack([x, v])),
    "is_grads_batched": batched_gradients,
}


def assert_same(way, ours, twin, x, runs, tolerance):
    v = noise(x, 0) / len(x) ** 0.5
    expected = way(twin, x, v)
    assert not runs
    torch.testing.assert_close(way(ours, x, v), expected, atol=tolerance, rtol=tolerance)
    assert runs


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("wires", "size", "prepare", "returns_state"),
    [(1, 1, "none", True), (3, 17, "normalised", True), (4, 3, "given", False)],
)
def test_each_way(way, wires, size, prepare, returns_state, device, kernel_runs):
    case = make(wires, size, device, prepare=prepare, returns_state=returns_state)
    assert_same(WAYS[way], *case, kernel_runs, 1e-9)


@pytest.mark.parametrize("dtype", TOLERANCE, ids=["c64", "c128"])
@pytest.mark.parametrize("way", ["reverse twice", "forward twice over reverse"])
@pytest.mark.parametrize(("wires", "size"), [(7, 3), (8, 1)])
def test_in_many_passes(way, wires, size, dtype, device, small_blocks, kernel_runs):
    case = make(wires, size, device, dtype, gates=30, prepare="normalised")
    assert_same(WAYS[way], *case, kernel_runs, TOLERANCE[dtype])


@pytest.mark.parametrize(("wires", "size"), [(9, 5), (12, 1)])
def test_in_large_blocks(wires, size, device, kernel_runs):
    assert_same(reverse(2), *make(wires, size, device, gates=25), kernel_runs, 1e-9)


WHOLE_MATRICES = {
    "jacrev": lambda f, x, _: jacrev(f)(x),
    "jacfwd": lambda f, x, _: jacfwd(f)(x),
    "hessian": lambda f, x, _: torch.func.hessian(loss_of(f))(x),
    "jacfwd twice": lambda f, x, _: jacfwd(jacfwd(loss_of(f)))(x),
    "jacrev twice": lambda f, x, _: jacrev(jacrev(loss_of(f)))(x),
    "vectorize": lambda f, x, _: functional.jacobian(f, x, vectorize=True),
    "vectorize, hessian": lambda f, x, _: functional.hessian(loss_of(f), x, vectorize=True),
}


@pytest.mark.parametrize("way", WHOLE_MATRICES)
def test_whole_matrices_take_a_few_runs(way, device, kernel_runs):
    case = make(2, 1, device, gates=8, prepare="normalised", returns_state=False)
    assert_same(WHOLE_MATRICES[way], *case, kernel_runs, 1e-9)
    assert len(kernel_runs) < len(case[2])


def test_vectorised_forward_mode(device):
    ours, twin, x = make(2, 1, device, gates=8, prepare="none", returns_state=False)
    found = functional.jacobian(ours, x, vectorize=True, strategy="forward-mode")
    torch.testing.assert_close(found, functional.jacobian(twin, x))


def two_operands():
    builder = Builder(2, [0, 1])
    builder.pauli_rotation(Angle(0, 1, 0, 1), {0: "Y"})
    builder.pauli_rotation(Angle(0, 1, 0, 2), {0: "X"}, ((1, 1),))
    return builder.program(plan.Preparation(2, 0j, True), [{0: "Z"}])


@pytest.mark.parametrize("outer", [(0, None, None), (None, 0, None), (0, 0, 0)])
@pytest.mark.parametrize("inner", [(None, 0, None), (None, None, 0), (0, None, 0)])
def test_nested_maps_over_any_arguments_are_one_run_each_way(outer, inner, device, kernel_runs):
    program = two_operands()

    def results(is_twin):
        def function(*arrays):
            return run(
                program, Batch(3, torch.complex128, arrays[0].device, *arrays), True, is_twin
            )[0]

        shapes = [(3, 4), (1,), (3, 1)]
        arrays = [
            noise(
                torch.empty([5] * (a == 0) + [2] * (b == 0) + [*shape], device=device).double(), 1
            )
            for a, b, shape in zip(outer, inner, shapes, strict=True)
        ]
        values = vmap(vmap(function, inner), outer)(*(array.requires_grad_() for array in arrays))
        return values, torch.autograd.grad(values, arrays, noise(values, 2))

    torch.testing.assert_close(results(False), results(True))
    assert len(kernel_runs) == 3  # The third encodes the rows again, for their gradient.


@pytest.mark.parametrize("transform", [lambda f: f, grad, jacfwd], ids=["vmap", "grad", "jacfwd"])
def test_a_bad_row_under_vmap_is_named(transform, device):
    program, angles = two_operands(), torch.ones(3, 1, device=device)

    def function(rows):
        batch = Batch(3, torch.complex64, rows.device, rows, angles[0], angles)
        return run(program, batch)[0].sum()

    rows = torch.ones(5, 3, 4, device=device)
    rows[4, 1, 2] = math.nan
    with pytest.raises(ValueError, match=r"row \(4, 1\) holds NaN in column 2"):
        vmap(transform(function))(rows)


def test_a_huge_direction_at_a_cosine_of_zero_stays_finite(device):
    builder = Builder(3)
    for wire in range(3):
        builder.pauli_rotation(Angle(0, 1, 0, 1), {wire: "X"})
    for wire in range(3):
        builder.pauli_rotation(Angle(math.pi), {wire: "Y"})
    program, x = builder.program(words=[{0: "Z"}]), torch.ones(1, device=device)
    _, found = jvp(
        lambda x: run(program, Batch(1, torch.complex64, x.device, None, x, None))[0],
        (x,),
        (1e30 * x,),
    )
    assert found.item() == pytest.approx(1e30 * math.sin(1), rel=1e-5)


def test_a_derivative_past_the_limit_of_wires_is_refused_before_it_takes_memory():
    from programs import run_for

    from qdp.frameworks.torch.adapter import torch_on

    x = torch.ones(1)
    batch = Batch(1, torch.complex64, x.device, None, x, None)
    with pytest.raises(ValueError, match="31 wires, with one for each order of derivative"):
        run_for(Builder(30).program(), batch).jvp(torch_on(x.device), batch[3:], None, batch[3:])


def test_a_step_of_an_unknown_kind_is_an_error(device, request, monkeypatch):
    if device.type == "cuda":
        pytest.skip("a trap would end the GPU's context for every later test")
    from cuda_host import KernelFault

    monkeypatch.setattr(
        "qdp.engine.planning.tables.layout", type("Layout", (), vars(plan) | {"ROTATE": 99})
    )
    rows, angles = torch.ones(1, 4), torch.ones(1, 1)
    with pytest.raises((RuntimeError, KernelFault), match=r"do not know|ended with status"):
        run(two_operands(), Batch(1, torch.complex64, device, rows, angles[0], angles))


def test_a_gate_of_an_unknown_kind_is_an_error():
    parts = {"flips": (1,), "reads": (1,), "angles": (), "controls": (), "is_unitary": False}
    gate = type("Damping", (), parts)()
    with pytest.raises(TypeError, match="no kernel for Damping"):
        run(Program(3, None, (gate,)), Batch(1, torch.complex64, torch.device("cpu"), *[None] * 3))
