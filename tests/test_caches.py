"""Tiles take their sizes from the machine's caches."""

import numpy as np
import pytest
import torch
from programs import assert_matches_twin, random_batch, random_program

from qdp.backends.cpu import sizes
from qdp.backends.native import caches
from qdp.backends.native.caches import Caches
from qdp.backends.plan import Geometry, Plan
from qdp.engine.builder import Builder
from qdp.engine.planning.bits import Span
from qdp.engine.planning.plans import plan_for
from qdp.engine.program import Angle

FILES = "type level size ways_of_associativity shared_cpu_map".split()


@pytest.mark.parametrize(
    ("described", "expected"),
    [
        ([], Caches()),
        (
            [
                "Data 1 48K 12 1",
                "Instruction 1 64K 4 1",
                "Unified 2 512K 8 1",
                "Unified 3 8192K 0 1,7",
            ],
            Caches(48 << 10, 4096, 512 << 10, 2 << 20),
        ),
        (["Data 1", "Data 1 64K 0 1", "Unified 2 0K 8 1", "Unified 4 9K 1 1"], Caches()),
    ],
)
def test_what_linux_says_of_them(described, expected, tmp_path, monkeypatch):
    for number, line in enumerate(described):
        (folder := tmp_path / f"index{number}").mkdir()
        for name, value in zip(FILES, line.split(), strict=False):
            (folder / name).write_text(value + "\n")
    monkeypatch.setattr(caches, "_FOLDER", tmp_path)
    assert caches.of_host.__wrapped__() == expected


@pytest.mark.parametrize(
    ("found", "block_bits"), [(Caches(1, 1, 1, 1), 9), (Caches(1 << 17, 1 << 14, 1 << 24, 1), 11)]
)
def test_the_smallest_and_the_largest(found, block_bits, monkeypatch):
    monkeypatch.setattr(sizes, "of_host", lambda: found)
    for wires, size in (5, 300), (10, 33), (17, 1):
        rng = np.random.default_rng(wires)
        program = random_program(rng, wires, gates=20)
        assert_matches_twin(program, random_batch(rng, program, size, torch.complex64))
    assert {p.block_bits for p in program.cache.values() if isinstance(p, Plan)} == {block_bits}


def test_each_trip_of_rotations_spreads_over_the_sets():
    builder = Builder(10)
    for wire in range(10):
        builder.pauli_rotation(Angle(0.3), {wire: "Y"})
    geometry = Geometry(10, 10, 0, 4, set_bits=5)
    steps = plan_for(builder.program(returns_state=True), geometry, ()).passes[0].steps
    flips = steps[[f"flip{n}" for n in range(4)]].tolist()
    assert steps["length"].tolist() == [3, 3, 4]
    assert min(len(Span(flip & 31 for flip in trip)) for trip in flips) >= 1
