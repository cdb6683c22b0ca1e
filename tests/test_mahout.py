"""Mahout's six methods, from their definitions. Qubit 0 is the least significant bit."""

import itertools

import numpy as np
import pytest
import scipy.linalg
import torch

from qdp.mahout import QdpEngine


def defined(method, x, qubits):
    bits = np.arange(1 << qubits)[:, None] >> np.arange(qubits) & 1
    if method == "angle":
        return np.where(bits, np.sin(x), np.cos(x)).prod(axis=1)
    pairs = [bits[:, j] * bits[:, k] for j, k in itertools.combinations(range(qubits), 2)]
    terms = np.column_stack([bits, *pairs]) if method == "iqp" else bits
    state = np.exp(1j * terms @ x) / 2 ** (qubits / 2)
    return (
        state
        if method == "phase"
        else scipy.linalg.hadamard(1 << qubits) @ state / 2 ** (qubits / 2)
    )


@pytest.mark.parametrize("qubits", [1, 2, 5])
@pytest.mark.parametrize("method", ["angle", "phase", "iqp-z", "iqp"])
def test_definitions(method, qubits, device):
    width = qubits * (qubits + 1) // 2 if method == "iqp" else qubits
    rows = np.random.default_rng(0).uniform(-4, 4, (3, width))
    states = QdpEngine(precision="float64").encode(rows, qubits, method)
    np.testing.assert_allclose(states.cpu(), [defined(method, x, qubits) for x in rows], atol=1e-13)


@pytest.mark.parametrize(
    ("data", "method", "expected"),
    [
        ([1.0, 2.0, 2.0], "amplitude", [[1 / 3, 2 / 3, 2 / 3, 0]]),
        ([np.pi / 3, np.pi / 6], "Angle", [[0.4330, 0.75, 0.25, 0.4330]]),
        ([2], "basis", [[0, 0, 1, 0]]),
        ([[3], [1]], "basis", [[0, 0, 0, 1], [0, 1, 0, 0]]),
    ],
)
def test_known_states_always_have_a_batch_axis(data, method, expected):
    states = torch.from_dlpack(QdpEngine().encode(data, 2, method)).cpu()
    torch.testing.assert_close(
        states, torch.tensor(expected).to(torch.complex64), atol=1e-4, rtol=0
    )


def test_a_path(tmp_path):
    np.save(tmp_path / "good.npy", [[3, 4], [4, 3]])
    np.save(tmp_path / "bad.npy", [[3, 4], [0, 0]])
    np.testing.assert_allclose(
        QdpEngine().encode(tmp_path / "good.npy", 1).cpu(), [[0.6, 0.8], [0.8, 0.6]], atol=1e-7
    )
    with pytest.raises(ValueError, match=r"bad\.npy: row 1 is all zeros"):
        QdpEngine().encode(str(tmp_path / "bad.npy"), 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: QdpEngine().encode([1, 2], 2, "iqp"), "takes 3 value.* but there are 2"),
        (lambda: QdpEngine().encode([4], 2, "basis"), "row 0 holds 4"),
        (lambda: QdpEngine().encode([1], 2, "zz"), "encoding_method must be"),
        (lambda: QdpEngine().encode(np.ones((2, 2, 2)), 2), "reshape"),
        (lambda: QdpEngine(-1), "device_id must be"),
        (lambda: QdpEngine(precision="half"), "precision must be"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()
