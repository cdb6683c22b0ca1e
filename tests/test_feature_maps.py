"""The angle, basis, iqp and zz encodings, against PennyLane."""

import itertools

import numpy as np
import pennylane as qml
import pytest
import torch
from circuits import TOLERANCE, double_default, rand, with_gradients

import qdp


def zz_feature_map(x, wires, n_repeats=2, pattern=None):
    """Qiskit's circuit, with its qubit i on wire i."""
    for _ in range(n_repeats):
        for wire in wires:
            qml.Hadamard(wire)
            qml.PhaseShift(2 * x[..., wire], wire)
        for i, j in itertools.combinations(wires, 2) if pattern is None else pattern:
            qml.CNOT([i, j])
            qml.PhaseShift(2 * (np.pi - x[..., i]) * (np.pi - x[..., j]), j)
            qml.CNOT([i, j])


TEMPLATES = {"angle": qml.AngleEmbedding, "iqp": qml.IQPEmbedding, "zz": zz_feature_map}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["f32", "f64"])
@pytest.mark.parametrize(
    ("method", "features", "qubits", "options"),
    [
        ("angle", 1, 1, {}),
        ("angle", 3, 5, {"rotation": "Y"}),
        ("angle", 2, 2, {"rotation": "Z"}),
        ("iqp", 1, 1, {}),
        ("iqp", 7, 7, {}),
        ("iqp", 4, 4, {"n_repeats": 3, "pattern": [[3, 1], [0, 1]]}),
        ("zz", 3, 3, {}),
        ("zz", 5, 5, {"n_repeats": 1, "pattern": [(0, 1), (4, 2)]}),
    ],
)
def test_states_and_gradients(method, features, qubits, options, dtype, device):
    @qml.qnode(qml.device("default.qubit", wires=qubits))
    def oracle(x):
        TEMPLATES[method](x, range(qubits), **options)
        return qml.state()

    theirs = rand(3, features).requires_grad_()
    ours = theirs.detach().to(device, dtype).requires_grad_()
    with double_default():
        expected = with_gradients(oracle(theirs), [theirs])
    states = qdp.encode(ours, qubits, method, **options)
    assert states.dtype is dtype.to_complex()
    torch.testing.assert_close(
        with_gradients(states, [ours]), expected, atol=TOLERANCE[dtype], rtol=0
    )


def test_basis_states_from_bits_and_from_integers(device):
    bits = torch.tensor(list(itertools.product((0, 1), repeat=3)), device=device)
    oracle = qml.QNode(
        lambda b: (qml.BasisEmbedding(b, range(3)), qml.state())[1], qml.device("default.qubit", 3)
    )
    expected = torch.tensor(np.array([oracle(row) for row in bits.tolist()])).to(
        device, torch.complex64
    )
    for data in (bits, bits.bool(), bits.float(), torch.arange(8, device=device)[:, None]):
        assert torch.equal(qdp.encode(data, 3, "basis"), expected)


@pytest.mark.parametrize("method", ["angle", "basis", "iqp", "zz"])
def test_batch_axes_out_and_unchecked_rows(method):
    data = torch.tensor([[[0, 1], [1, 1], [1, 0]]], dtype=torch.uint8)
    states, out = qdp.encode(data, method=method), torch.empty(1, 3, 4, dtype=torch.complex64)
    assert qdp.encode(data, method=method, out=out) is out and torch.equal(out, states)
    assert torch.equal(qdp.encode(data[0, 1], method=method), states[0, 1])
    assert qdp.encode(data[:0], method=method).shape == (0, 3, 4)
    unchecked = qdp.encode([[0, 1], [np.nan, 1]], method=method, validate=False)
    assert unchecked.isnan().all(1).tolist() == [False, True]


@pytest.mark.parametrize(
    ("data", "arguments", "message"),
    [
        ([[1, 2], [3, np.nan]], {"method": "angle"}, "row 1 holds NaN in column 1"),
        ([[1, 2], [np.inf, 1]], {"method": "zz"}, "row 1 holds infinity in column 0"),
        ([[0, 1], [1, 2]], {"method": "basis"}, "row 1 holds 2 in column 1, not 0 or 1"),
        ([[7], [8]], {"method": "basis", "num_qubits": 3}, "row 1 holds 8 .* from 0 to 7"),
        ([[0.5]], {"method": "basis"}, "row 0 holds 0.5"),
        ([1j, 2], {"method": "iqp"}, "must be real"),
        ([1, 2, 3], {"method": "angle", "num_qubits": 2}, "3 features need 3 qubits"),
        (np.ones(784), {"method": "angle"}, "784 qubits, but the limit is 30"),
        ([1, 2], {"method": "iqp", "num_qubits": 3}, "one feature a qubit"),
        ([1, 2], {"method": "angle", "rotation": "W"}, "rotation must be"),
        ([1, 2], {"method": "angle", "pad_with": 1}, "does not pad"),
        ([1, 2], {"method": "iqp", "n_repeats": 0}, "n_repeats must be"),
        ([1, 2], {"method": "zz", "pattern": [(0, 2)]}, r"holds \(0, 2\)"),
        ([1, 2], {"method": "zz", "pattern": "linear"}, "pairs of different wires"),
    ],
)
def test_errors(data, arguments, message):
    with pytest.raises(ValueError, match=message):
        qdp.encode(data, **arguments)


def test_another_methods_option_is_an_error():
    with pytest.raises(TypeError, match=r"no option 'rotation'.*n_repeats and pattern"):
        qdp.encode([1, 2], method="iqp", rotation="X")
