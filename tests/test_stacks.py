"""Batches of small states that are large enough for a CPU's tile to hold several groups."""

import pytest
import test_dense
import test_derivatives
import test_engine
import torch
from programs import COMPLEX_DTYPES, assert_matches_twin

from harness.programs import Kernels
from qdp.backends.cpu import circuit


@pytest.fixture(autouse=True)
def _stacks_are_used(monkeypatch):
    used, share = [], circuit.Writer._share
    monkeypatch.setattr(circuit.Writer, "_share", lambda *a: used.append(s := share(*a)) or s)
    yield
    assert max(shares.stack_bits for shares in used) > 0


# Each but the last leaves smaller stacks, and a group that is not full.
SIZES = pytest.mark.parametrize(
    ("wires", "size"), [(2, 631), (4, 375), (5, 119), (6, 247), (7, 64)]
)


@COMPLEX_DTYPES
@SIZES
@pytest.mark.parametrize("seed", range(2))
def test_random_programs(wires, size, seed, dtype):
    assert_matches_twin(*test_engine.make(wires, size, dtype, seed=seed))


@SIZES
def test_matrices(wires, size):
    assert_matches_twin(*test_dense.make(wires, size))


def test_second_derivatives():
    ours, twin, x = test_derivatives.make(3, 100, torch.device("cpu"))
    way, v = test_derivatives.reverse(2), test_derivatives.noise(x, 0)
    torch.testing.assert_close(way(ours, x, v), way(twin, x, v))


@SIZES
def test_shared_layers_give_each_row_the_bits_that_it_has_in_any_place(wires, size):
    whole = Kernels(wires, 3, size, torch.device("cpu"), wires)
    arrays = whole.rows.roll(37, 0), whole.weights
    assert torch.equal(whole.run.compute(whole._xp, arrays)[0].roll(-37, 0), whole.values)
