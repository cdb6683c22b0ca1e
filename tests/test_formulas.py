"""Formulas and their derivatives, against their twin and against torch, on every backend."""

import math
from dataclasses import replace

import numpy as np
import pytest
import test_reals
import torch
from programs import (
    COLUMNS,
    COMPLEX_DTYPES,
    PER_SAMPLE,
    SHARED,
    SHARED_COUNT,
    assert_matches_twin,
    random_batch,
    random_program,
    run,
)

from qdp.backends import backend_for
from qdp.engine.errors import BadRowError
from qdp.engine.formulas import FUNCTIONS, add, affine, dot, formulas_in, multiply, power
from qdp.engine.program import Angle, Dense, Phase, Program, Rotation, Sparse, Word, computing
from qdp.frameworks.torch import schema

X, Y = Angle(0.0, 1.0, 0, PER_SAMPLE), Angle(0.0, 1.0, 0, SHARED)


def random_formula(rng, depth, sources=(SHARED, PER_SAMPLE)):
    """Its values are of order 1, and within the domain of each function."""
    if not depth:
        source = int(rng.choice(sources))
        slot = int(rng.integers(COLUMNS if source == PER_SAMPLE else SHARED_COUNT))
        return Angle(rng.normal() * rng.integers(2), rng.normal() / 7, slot, source)
    a, b, c = (random_formula(rng, int(rng.integers(depth)), sources) for _ in range(3))
    inside = affine(FUNCTIONS["sin"](a), 0.5, 0.3)
    match rng.integers(4):
        case 0:
            return dot([(a, b), (c, Angle(0.7)), (a, a)]).times(0.3)
        case 1:
            return power(inside, float(rng.choice([-1, 0.5, 3]))).times(0.3)
    return FUNCTIONS[rng.choice(list(FUNCTIONS))](inside)


def with_formulas(rng, program):
    """A third of the variable angles become formulas, which stay close to a matrix's entries."""

    def changed(angle):
        if not angle.operand or rng.random() > 1 / 3:
            return angle
        sources = (SHARED,) if angle.operand == SHARED else (SHARED, PER_SAMPLE)
        return affine(random_formula(rng, 3, sources), angle.offset, angle.scale)

    def gate(old):
        if isinstance(old, Phase | Rotation):
            return replace(old, angle=changed(old.angle))
        is_matrix = isinstance(old, Dense | Sparse)
        return replace(old, angles=tuple(map(changed, old.angles))) if is_matrix else old

    program = replace(program, gates=tuple(map(gate, program.gates)), cache={})
    assert program.has_formulas
    return program


def make(kind, size, dtype=torch.complex128, device="cpu"):
    rng = np.random.default_rng([size, len(kind)])
    if kind == "alone":
        program = computing((Angle(0.25), *(random_formula(rng, n % 5) for n in range(40))))
    elif kind == "real":
        program = with_formulas(rng, test_reals.make(2, size, count=5)[0])
    else:
        program = with_formulas(rng, random_program(rng, 4, 15, matrices=2 * (kind == "matrices")))
    return program, random_batch(rng, program, size, dtype, device)


KINDS = pytest.mark.parametrize("kind", ["alone", "pure", "matrices", "real"])


@KINDS
@COMPLEX_DTYPES
@pytest.mark.parametrize("size", [1, 17])
def test_random_programs(kind, size, dtype, device):
    assert_matches_twin(*make(kind, size, dtype, device))


@KINDS
@pytest.mark.parametrize("frozen", ["shared", "per_sample"])
def test_only_some_gradients_in_chunks(kind, frozen, device, monkeypatch):
    monkeypatch.setattr("qdp.engine.tabulation._CHUNK_BYTES", 2500)
    monkeypatch.setattr(backend_for(device).Writer, "chunk_length", lambda *_: 3)
    program, batch = make(kind, 8, device=device)
    assert_matches_twin(program, batch._replace(**{frozen: getattr(batch, frozen).detach()}))


def test_a_large_batch_on_several_threads():
    assert_matches_twin(*make("alone", 1025))


@KINDS
def test_second_and_third_derivatives(kind, device):
    program, batch = make(kind, 2, device=device)

    def derivatives(is_twin):
        inputs, found = batch[4:], []
        loss = run(program, batch, is_twin=is_twin)[0].sin().sum()
        for order in range(3):
            found += (gradients := torch.autograd.grad(loss, inputs, create_graph=order < 2))
            loss = sum(gradient.square().sum() for gradient in gradients) / 10
        return found

    torch.testing.assert_close(derivatives(False), derivatives(True), atol=1e-9, rtol=1e-9)


@KINDS
def test_forward_mode_and_a_gradient_for_each_of_many_weights(kind):
    program, batch = make(kind, 3)
    weights = batch.shared.detach() + torch.arange(2.0)[:, None]

    def derivatives(is_twin):
        def values(shared):
            return run(program, batch._replace(shared=shared), is_twin=is_twin)[0].sum(1)

        return [torch.vmap(way(values))(weights) for way in (torch.func.jacfwd, torch.func.jacrev)]

    torch.testing.assert_close(derivatives(False), derivatives(True), atol=1e-10, rtol=1e-10)


def evaluated(angles, x, y=0.0):
    x = torch.as_tensor(x, dtype=torch.float64).reshape(-1, 1).requires_grad_()
    program, y = computing(tuple(angles)), torch.tensor([y], dtype=torch.float64)
    batch = random_batch(np.random.default_rng(0), program, len(x), torch.complex128)
    values = run(program, batch._replace(shared=y, per_sample=x))[0]
    return values.detach(), torch.autograd.grad(values.sum(), x)[0]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_is_torchs_at_the_edges_too(name):
    x = torch.tensor([-800, -1.5, -1, -0.3, 0, 0.3, 1, 1.5, 40], dtype=torch.float64)[:, None]
    expected = getattr(torch, name)(x.requires_grad_())
    (slopes,) = torch.autograd.grad(expected.sum(), x)
    found = evaluated([FUNCTIONS[name](X)], x.detach())
    torch.testing.assert_close(found, (expected, slopes), equal_nan=True, atol=1e-15, rtol=1e-13)
    constants = [FUNCTIONS[name](Angle(value)).offset for value in x[:, 0].tolist()]
    assert constants == pytest.approx(expected[:, 0].tolist(), nan_ok=True)


def test_a_large_offset_is_taken_off_before_anything_is_scaled():
    near = add(X, Angle(-1.7e9))
    values, _ = evaluated([multiply(near, Angle(0.1)), multiply(near, near)], 1.7e9 + 3)
    assert values[0].tolist() == pytest.approx([0.3, 9], rel=1e-15)


def test_nan_survives_a_weight_of_zero():
    values, _ = evaluated([add(X, X.times(-1)), multiply(X, Angle(0.0))], [math.nan, 1])
    assert values[0].isnan().all() and not values[1].any()


def test_equal_formulas_and_their_multiples_are_computed_once():
    first, second = (dot([(X, Y), (FUNCTIONS["cos"](X), Angle(1.0))]) for _ in range(2))
    doubled = dot([(X.times(2), Y), (FUNCTIONS["cos"](X), Angle(2.0))])
    assert len(formulas_in([first, second, doubled])) == 2


def test_a_chain_deeper_than_pythons_stack():
    angle, expected, slope = X, 0.5, 1.0
    for _ in range(3000):
        angle, expected, slope = (
            FUNCTIONS["sin"](angle),
            math.sin(expected),
            slope * math.cos(expected),
        )
    stored = schema.from_text(schema.to_text((angle,)))
    assert stored == (angle,)
    assert [part.item() for part in evaluated(stored, 0.5)] == pytest.approx([expected, slope])


def test_a_row_whose_formula_is_not_finite_is_refused(device):
    rng = np.random.default_rng(0)
    program = random_program(rng, 3, 0, prepare="normalised")
    program = replace(program, gates=(Phase(1, FUNCTIONS["log"](X)),))
    batch = random_batch(rng, program, 4, torch.complex64, device)
    column = torch.tensor([1.0, 2, -1, 3], device=device)[:, None].expand(4, COLUMNS)
    with pytest.raises(BadRowError, match="row 2 gives a gate an angle that is NaN"):
        run(program, batch._replace(per_sample=column))


@COMPLEX_DTYPES
@pytest.mark.parametrize(("wires", "size"), [(3, 5), (7, 2), (12, 1)])
def test_words_that_are_added_up(wires, size, dtype, device):
    """Over several steps and passes, and with sums that share their flips."""
    rng = np.random.default_rng(wires)
    plain = random_program(rng, wires, 12, returns_state=False)
    words = tuple(
        Word(int(rng.integers(4)), int(rng.integers(1 << wires)), rng.normal() / 9, n % 140 > 2)
        for n in range(300)
    )
    program = replace(plain, words=words, cache={})
    assert program.outputs == plain.outputs - len(plain.words) + 9
    assert_matches_twin(program, random_batch(rng, program, size, dtype, device))


@pytest.mark.parametrize("is_real", [False, True])
def test_a_checked_angle_that_is_nan_spoils_its_row(is_real, device):
    program = test_reals.make(2, 1)[0] if is_real else Program(3, None, (), (Word(0, 1, 1),))
    program = replace(program, checked=(Angle(0.0, 1.0, COLUMNS, PER_SAMPLE),), cache={})
    batch = random_batch(np.random.default_rng(0), program, 3, torch.complex64, device)
    last = torch.tensor([[0], [math.nan], [0]], device=device)
    batch = batch._replace(per_sample=torch.cat([batch.per_sample, last], 1))
    values = run(program, batch, validate=False)[0][:, :16]  # Those that no gate follows.
    assert values[1].isnan().all() and values[::2].isfinite().all()
    with pytest.raises(BadRowError, match="row 1"):
        run(program, batch)
