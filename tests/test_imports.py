"""The rule for imports (see docs/architecture.md), and what a process loads when it uses qdp."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import qdp

PACKAGE = Path(qdp.__file__).parent
# A folder may import those in later rows, and none in its own row or an earlier one.
LAYERS = [
    "cli mahout",
    "nn data",
    "tracing",
    "pennylane qiskit",
    "encoding",
    "circuits frameworks",
    "engine",
    "backends profiling",
]
# The only places that may import each library as they load. Others may within a function.
LIBRARIES = {
    "pennylane": "pennylane tracing nn qiskit/for_pennylane",
    "qiskit": "qiskit",
    "qiskit_machine_learning": "qiskit",
    "torch": "frameworks/torch backends/reference encoding data nn cli mahout profiling "
    "qiskit/connector tracing/compiling tracing/record/memory tracing/record/torch_recorder",
    "jax": "frameworks/jax",
    "platformdirs": "backends/native",
    "cupy": "",
}
ROWS = {name: row for row, names in enumerate(LAYERS) for name in names.split()}
SOURCES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))


def imported(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def faults(path, text):
    tree, home = ast.parse(text), path.with_suffix("")
    for package, *rest in (name.split(".") for name in imported(ast.walk(tree))):
        other = rest[0] if package == "qdp" and rest else None
        if other in ROWS and other != home.parts[0] and ROWS[other] <= ROWS[home.parts[0]]:
            yield other
        if home.parts[0] in ("circuits", "engine") and package in LIBRARIES:
            yield package
    for package in {name.partition(".")[0] for name in imported(tree.body)} & LIBRARIES.keys():
        if not any(map(home.is_relative_to, LIBRARIES[package].split())):
            yield package


def test_imports_run_one_way():
    outside = {"__init__", "__main__", "migration", "startup"}
    inside = [path for path in SOURCES if path.with_suffix("").parts[0] not in outside]
    found = {path: set(faults(path, (PACKAGE / path).read_text("utf-8"))) for path in inside}
    assert {path.as_posix(): names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    ("path", "text", "fault"),
    [
        ("circuits/draft.py", "def f():\n    import torch", "torch"),
        ("circuits/draft.py", "from qdp.pennylane.binding import bind", "pennylane"),
        ("engine/program.py", "from qdp import circuits", "circuits"),
        ("pennylane/device.py", "from torch import Tensor", "torch"),
        ("frameworks/numpy.py", "import jax.numpy", "jax"),
    ],
)
def test_the_rule_catches_a_wrong_import(path, text, fault):
    assert fault in faults(Path(path), text)


def loaded_by(script):
    """The large libraries that a new process has after this script."""
    report = "\nimport sys; print(*{'torch', 'pennylane', 'jax'} & sys.modules.keys())"
    done = subprocess.run([sys.executable, "-c", script + report], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.split())


NO_FRONT_END = """
import autograd
import numpy as np

from qdp.circuits.gates import gate
from qdp.circuits.kinds import new_draft
from qdp.circuits.matrices import GivenMatrix
from qdp.circuits.mixed.channels import channel
from qdp.circuits.settings import Settings
from qdp.circuits.sources import Sources
from qdp.circuits.terms import PauliTerm
from qdp.frameworks.placement import placement

SHOTS, generator = 40_000, np.random.default_rng(0)
SETTINGS = Settings(is_mixed=True, readout_prob=0.05, generator=lambda: generator)


def mean(angles, chance, shots):
    sources = Sources("ab", *placement([angles, chance]), SETTINGS, shots)
    draft = new_draft(sources)
    draft.add(
        gate(sources, "RY", (0,), [angles]),
        channel(sources, "DepolarizingChannel", (0,), [chance], name="noise"),
        gate(sources, "X", (1,), controls=((0, 1),)),
        GivenMatrix(np.array([[0, 1], [1, 0]]), (1,)),
    )
    reading = draft.readings().moment([PauliTerm(2, None, ((1, "Z"),))])
    return draft.finish([reading]).run()[0]


angles, chance = np.array([0.3, 1.0, 2.0]), 0.15
factor = -2 * (1 - 2 * 0.05)
values = factor * (1 - 4 * chance / 3) * np.cos(angles)
slopes = -values * np.tan(angles), -4 / 3 * factor * np.cos(angles).sum()
for shots, tolerance in ((), 1e-12), ((SHOTS,), 0.1):
    found = mean(angles, chance, shots)
    gradients = autograd.grad(lambda *given: mean(*given, shots).sum(), (0, 1))(angles, chance)
    for ours, expected in zip((found, *gradients), (values, *slopes)):
        np.testing.assert_allclose(ours, expected, atol=tolerance, rtol=0)
assert 1e-6 < abs(found - values).max() and np.allclose(found * SHOTS, np.rint(found * SHOTS))
"""

QNODES = """
import jax
import numpy as np
import pennylane as qml

import qdp


def circuit(angle, is_noisy):
    qdp.AmplitudeEmbedding([3.0, 4.0], [0], normalize=True)
    qml.RY(angle, 0)
    if is_noisy:
        qml.PhaseFlip(0.1, 0)
    return qml.expval(qml.Z(0))


slope = -np.sin(2 * np.arccos(0.6) + 0.5)
for name, shots in ("qdp.qubit", None), ("qdp.mixed", None), ("qdp.mixed", 10_000):
    qnode = qml.set_shots(qml.QNode(circuit, qml.device(name, seed=0)), shots)

    def value(angle):
        return qnode(angle, name == "qdp.mixed")

    found = qml.grad(value)(qml.numpy.array(0.5)), jax.jit(jax.grad(value))(0.5)
    np.testing.assert_allclose(found, slope, atol=0.05 if shots else 1e-5)
theirs = qml.QNode(circuit, qml.device("default.qubit"))
assert np.isclose(theirs(0.5, False), value(0.5), atol=0.05)
"""


def test_a_noisy_sampled_circuit_is_differentiated_with_no_front_end_and_no_torch():
    assert loaded_by(NO_FRONT_END) == set()


@pytest.mark.slow
def test_qnodes_in_numpy_and_jax_load_no_torch():
    pytest.importorskip("jax")
    assert loaded_by(QNODES) == {"pennylane", "jax"}
