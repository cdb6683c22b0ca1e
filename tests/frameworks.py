"""Circuits that take each route through the plugin, written for any array library `xp`."""

import numpy as np
import pennylane as qml
from pennylane import X, Y, Z
from scipy.stats import unitary_group

import qdp

UNITARY = unitary_group.rvs(4, random_state=0)
WIDE = unitary_group.rvs(16, random_state=1)
WIDE = WIDE + WIDE.conj().T


def normal(*shape, seed=0):
    """Values that float32 holds exactly."""
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32).astype(float)


def assert_trees_close(actual, expected, tolerance=1e-10):
    (ours, structure), (theirs, their_structure) = map(_flat, (actual, expected))
    assert structure == their_structure
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def _flat(tree):
    if not isinstance(tree, tuple | list):
        return [np.asarray(tree)], np.shape(tree)
    parts = list(map(_flat, tree))
    return [leaf for leaves, _ in parts for leaf in leaves], [shape for _, shape in parts]


def _circuit(gates=lambda *_: None, measure=lambda *_: qml.expval(Z(0) @ X(1))):
    def for_library(xp, *options):
        def circuit(x, w):
            for wire in range(4):
                qml.Rot(x[wire], w[wire], 0.3, wire)
                qml.CNOT([wire, (wire + 1) % 4])
            gates(xp, x, w)
            qml.RY(w[4], 0)
            return measure(xp, x, w, *options)

        return circuit

    return for_library


def _turn(xp, angle):
    cos, sin = xp.cos(angle), xp.sin(angle)
    return xp.stack([xp.stack([cos + 0j, 1j * sin]), xp.stack([1j * sin, cos + 0j])])


def _sparse(xp, x, w, is_dense=False):
    hamiltonian = 0.5 * X(0) @ Y(2) + Z(1) @ Z(3)
    sparse = qml.SparseHamiltonian(hamiltonian.sparse_matrix(range(4)), range(4))
    return qml.expval(hamiltonian if is_dense else sparse)


def _prepared(xp):
    def circuit(x, w):
        qdp.AmplitudeEmbedding(x[:3] + 1j * w[:3], [3, 1], pad_with=0.5)
        qml.AmplitudeEmbedding(w[4:], [0], normalize=True)
        qml.CRY(x[3], [1, 2])
        return qml.state()

    return circuit


CIRCUITS = {
    "state": _circuit(measure=lambda *_: qml.state()),
    "two preparations": _prepared,
    "moments": _circuit(
        measure=lambda *_: (qml.var(X(0) + 2 * Z(1)), qml.expval(qml.Projector([1], 2)))
    ),
    "trained coefficients": _circuit(
        measure=lambda _, x, w: qml.expval(qml.dot([w[5], x[0], 1.0], [X(0), Z(1), Y(2)]))
    ),
    "density matrix": _circuit(measure=lambda *_: (qml.density_matrix([2, 0]), qml.purity([1]))),
    "entropy": _circuit(measure=lambda *_: qml.vn_entropy([1])),
    "wide observable": _circuit(measure=lambda *_: qml.expval(qml.Hermitian(WIDE, [1, 0, 3, 2]))),
    "sparse": _circuit(measure=_sparse),
    "constant matrix": _circuit(lambda *_: qml.adjoint(qml.QubitUnitary(UNITARY, [2, 0]))),
    "trained matrix": _circuit(
        lambda xp, x, w: qml.ctrl(qml.adjoint(qml.QubitUnitary(_turn(xp, w[5]), 0)), 2)
    ),
    "trained diagonal": _circuit(
        lambda xp, x, w: qml.DiagonalQubitUnitary(
            xp.exp(1j * xp.concatenate([x, w[:4]])), [3, 0, 1]
        )
    ),
    "decomposed": _circuit(
        lambda _, x, w: qml.IQPEmbedding(x, range(4)) and qml.evolve(2 * Y(0) @ X(3), w[5])
    ),
    "postselected": _circuit(lambda *_: qml.measure(2, postselect=1)),
}


def enable_x64(is_enabled=True):
    import jax.experimental

    # JAX 0.7 has it only among its experiments.
    return (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(is_enabled)
