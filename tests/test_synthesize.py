"""qdp.synthesize, qdp.ShallowEmbedding and the command, against PennyLane and Qiskit."""

import gzip
import math
import pickle
from functools import reduce
from pathlib import Path

import numpy as np
import pennylane as qml
import pytest
import torch

import qdp
from qdp.cli import main
from qdp.encoding import fitting

MNIST = Path(__file__).parents[2] / "shared/data/mnist/t10k-images-idx3-ubyte.gz"


def loaded(angles, qubits, name="default.qubit"):
    @qml.qnode(qml.device(name, wires=qubits))
    def circuit():
        qdp.ShallowEmbedding(angles, range(qubits))
        return qml.state()

    return torch.as_tensor(circuit())


def random(*shape, dtype=torch.float64):
    return torch.randn(*shape, dtype=dtype, generator=torch.manual_seed(sum(shape)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("features", "layers"), [(1, 1), (2, 3), (3, 1), (8, 2), (17, 1), (100, 3)]
)
def test_the_fidelity_is_that_of_the_template_on_default_qubit(features, layers, dtype):
    data, qubits = random(5, features, dtype=dtype), max(1, (features - 1).bit_length())
    angles, fidelity = qdp.synthesize(data, layers=layers, sweeps=10)
    assert angles.shape == (5, qubits + 4 * layers * (qubits - 1))
    assert angles.dtype == fidelity.dtype == dtype and angles.abs().max() <= 2 * math.pi + 1e-6
    overlaps = (loaded(angles.double(), qubits) * qdp.encode(data.double())).sum(1).real
    # Not only the square: under a control, the sign would show.
    torch.testing.assert_close(overlaps.to(dtype), fidelity.sqrt())


def bond_two_state(qubits, generator):
    cores = generator.normal(size=(qubits, 2, 2, 2))
    return reduce(lambda left, core: np.tensordot(left, core, 1), cores)[0, ..., 0].ravel()


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-6), ("float64", 1e-13)])
@pytest.mark.parametrize("qubits", [1, 2, 3, 4, 7, 10])
def test_states_of_bond_two_are_exact_with_one_layer_or_more(qubits, precision, tolerance):
    generator, basis = np.random.default_rng(qubits), np.eye(1 << qubits)
    states = [
        *(reduce(np.kron, generator.normal(size=(qubits, 2))) for _ in range(8)),
        *(bond_two_state(qubits, generator) for _ in range(8)),
        *(basis[0] + weight * basis[-1] for weight in (1, -1, 1e-2, 1e-3, 1e-5, 1e-9)),
        *basis[:: 1 + len(basis) // 30],
        -basis[-1],
        basis.sum(0),
        basis[1 << np.arange(qubits)].sum(0),
    ]
    for layers, sweeps in [(1, 1), (1, 200), (3, 50)]:
        result = qdp.synthesize(states, layers=layers, sweeps=sweeps, precision=precision)
        assert 1 - tolerance <= result.fidelity.min() <= result.fidelity.max() <= 1


def test_enough_layers_load_any_state_and_more_sweeps_come_nearer():
    data = random(20, 32, dtype=torch.float32)
    assert qdp.synthesize(data, layers=4).fidelity.min() > 0.9999
    few, many = (qdp.synthesize(data, layers=2, sweeps=sweeps).fidelity for sweeps in (2, 100))
    assert many.mean() > few.mean() + 0.01


@pytest.mark.skipif(not MNIST.exists(), reason="../shared/data/mnist is absent")
def test_real_digits():
    pixels = np.frombuffer(gzip.decompress(MNIST.read_bytes()), np.uint8, 64 * 784, 16)
    images = np.pad(pixels.reshape(-1, 28, 28), ((0, 0), (2, 2), (2, 2))).reshape(64, -1)
    assert qdp.synthesize(images).fidelity.mean() > 0.92
    assert qdp.synthesize(images, layers=8).fidelity.mean() > 0.98


def test_the_seed_decides_the_angles_and_touches_no_generator():
    data, before = random(3, 32), torch.get_rng_state()
    first, again, other = (qdp.synthesize(data, sweeps=3, seed=seed).angles for seed in (5, 5, 6))
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(before, torch.get_rng_state())


def test_pieces_and_batch_axes_change_nothing(monkeypatch):
    data = random(2, 5, 12).requires_grad_()
    flat = qdp.synthesize(data.flatten(0, 1), sweeps=3)
    monkeypatch.setattr(fitting, "_CPU_PIECE_ROWS", 3)
    angles, fidelity = qdp.synthesize(data, sweeps=3)
    assert fidelity.shape == (2, 5) and not angles.requires_grad
    assert torch.equal(angles.flatten(0, 1), flat.angles)
    assert torch.equal(qdp.synthesize(data[1, 4], sweeps=3).angles, flat.angles[-1])
    assert [part.shape for part in qdp.synthesize(np.zeros((0, 4)), layers=1)] == [(0, 6), (0,)]


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (np.array([[120, 160, 3]], np.uint8), {}),
        (np.array([[3e20, 4e20, -1e20]], np.float32), {}),
        (np.array([[3, 4, 5]], complex), {}),
        ([[1, 2, 3]], {"num_qubits": 4, "pad_with": 0.5}),
        ([[0, 0, 0]], {"on_zero": "ground"}),
        ([[0.3, 2, 4]], {"method": "angle", "rotation": "Y"}),
        ([[5]], {"method": "basis", "num_qubits": 3}),
    ],
)
def test_it_takes_data_and_options_as_encode_does(data, options):
    states = qdp.encode(data, **options)
    angles = qdp.synthesize(data, **options).angles
    found = loaded(angles.double(), states.shape[1].bit_length() - 1)
    torch.testing.assert_close(found.to(states.dtype), states, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("row", "message"),
    [([0, 0], "all zeros"), ([1, math.nan], "NaN in column 1"), ([3, 4j], "complex in column 1")],
)
def test_a_bad_row_is_named_before_any_is_fitted(row, message, monkeypatch):
    monkeypatch.setattr(fitting, "_CPU_PIECE_ROWS", 2)
    monkeypatch.delattr(fitting.Fitter, "__call__")
    with pytest.raises(ValueError, match=rf"row \(1, 2\) .*{message}"):
        qdp.synthesize([[[3, 4]] * 3, [[3, 4], [3, 4], row]])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"layers": 0}, ValueError, "layers must be from 1 to 1,000"),
        ({"layers": 2.0}, TypeError, "layers must be a whole number"),
        ({"sweeps": 0}, ValueError, "sweeps must be"),
        ({"seed": None}, TypeError, "seed must be"),
        ({"progress": "yes"}, TypeError, "progress must be"),
        ({"out": torch.empty(1)}, TypeError, "no out="),
        ({"num_qubits": 1}, ValueError, "need 2 qubits"),
        ({"layer": 2}, TypeError, "no option 'layer'"),
        ({"method": "angle"}, ValueError, "row 0 .* complex"),
        ({"num_qubits": 30}, MemoryError, "Fitting a state of 30 qubits"),
    ],
)
def test_bad_arguments(options, error, message, monkeypatch):
    monkeypatch.setattr("qdp.backends.cpu.available_bytes", lambda _: 1 << 30)
    with pytest.raises(error, match=message):
        qdp.synthesize([[1, 2, 3]], **options)


def test_the_progress_bar(capsys):
    qdp.synthesize(random(7, 8), sweeps=3, progress=False)
    assert "synthesize" not in capsys.readouterr().err
    qdp.synthesize(random(7, 8), sweeps=3)
    assert capsys.readouterr().err == ""
    qdp.synthesize(random(7, 8), sweeps=3, progress=True)
    assert "100%" in capsys.readouterr().err


def test_the_order_of_the_angles_is_a_stored_format():
    def text(qubits, layers):
        angles = np.arange(qubits + 4.0 * layers * (qubits - 1))
        return " ".join(
            "".join(op.wires) + "".join(f"{angle:.0f}" for angle in op.data)
            for op in qdp.ShallowEmbedding(angles, list("abcdef"[:qubits])).decomposition()
        )

    assert text(1, 1) == "a0"
    assert text(2, 2) == "a0 b1 ab a2 b3 ab a4 b5 ab a6 b7 ab a8 b9"
    assert text(5, 1) == (
        "a0 b1 c2 d3 e4 bc b5 c6 bc b7 c8 cd c9 d10 cd c11 d12 de d13 e14 de d15 e16 "
        "ab a17 b18 ab a19 b20"
    )
    pairs = [gate for gate in text(6, 2).split() if gate.isalpha()]
    assert pairs[::2] == pairs[1::2] == ["cd", "de", "ef", "bc", "ab"] * 2


@pytest.mark.parametrize(
    ("angles", "wires", "message"),
    [
        (np.zeros(12), 3, "take 11, 19, 27, … angles, but there are 12"),
        (np.zeros(3), 3, "there are 3"),
        (np.zeros(2), 1, "one angle"),
        (np.zeros((2, 2, 6)), 2, "3 axes"),
        (0.5, 1, "0 axes"),
        (np.zeros(1), 0, "at least one wire"),
    ],
)
def test_the_template_refuses_a_wrong_shape(angles, wires, message):
    with pytest.raises(ValueError, match=message):
        qdp.ShallowEmbedding(angles, range(wires))


def test_the_template_is_a_valid_operator():
    op = qdp.ShallowEmbedding(qml.numpy.array(random(11).numpy()), [2, "a", 0])
    qml.ops.functions.assert_valid(op, skip_new_decomp=True)
    assert qml.equal(pickle.loads(pickle.dumps(op)), op)
    with pytest.raises(TypeError, match=r"Pass its \.angles"):
        qdp.ShallowEmbedding(qdp.synthesize([1, 2]), [0])


@pytest.mark.parametrize("name", ["qdp.qubit", "lightning.qubit", "reference.qubit"])
@pytest.mark.parametrize("shape", [(11,), (1, 19), (11, 11)])
def test_other_devices_load_the_same_state(name, shape):
    angles = random(*shape).numpy()
    torch.testing.assert_close(loaded(angles, 3, name), loaded(angles, 3))
    torch.testing.assert_close(loaded(angles.tolist(), 3, name), loaded(angles, 3))


def model(inputs, weights):
    qdp.ShallowEmbedding(inputs, ["c", "a", "b"])
    qml.ctrl(qml.adjoint(qdp.ShallowEmbedding), "a")(weights, ["b", "c"])
    return qml.expval(qml.Z("c") @ qml.X("b"))


def noisy(qnode):
    channel = qml.noise.partial_wires(qml.DepolarizingChannel, 0.05)
    return qml.add_noise(qnode, qml.NoiseModel({qml.noise.op_eq(qml.CNOT): channel}))


def noisy_device(qnode):
    return qml.QNode(qnode.func, noisy(qnode.device))


NOISE_TRANSFORMS = {
    "add_noise": noisy,
    "add_noise on the device": noisy_device,
    "insert": lambda qnode: qml.noise.insert(qnode, qml.AmplitudeDamping, 0.05),
    "insert after RYs": lambda qnode: qml.noise.insert(qnode, qml.BitFlip, 0.05, qml.RY),
    "folded": lambda qnode: noisy(qml.noise.fold_global(qnode, 3)),
}


@pytest.mark.parametrize("name", ["qdp.mixed", "default.mixed"])
@pytest.mark.parametrize("kind", NOISE_TRANSFORMS)
def test_noise_reaches_every_gate_of_the_template(kind, name):
    def template(angles):
        qdp.ShallowEmbedding(angles, range(2))
        return qml.probs(range(2))

    def by_hand(angles):
        for place in range(6):
            if place in (2, 4):
                qml.CNOT([0, 1])
            qml.RY(angles[place], place % 2)
        return qml.probs(range(2))

    transform, angles = NOISE_TRANSFORMS[kind], random(6)
    clean = qml.QNode(by_hand, qml.device("default.mixed", wires=2))
    expected = transform(clean)(angles)
    assert (expected - clean(angles)).abs().max() > 0.01
    qnode = transform(qml.QNode(template, qml.device(name, wires=2)))
    for call in (qnode, *[qdp.jit(qnode)] * 2):
        torch.testing.assert_close(call(angles), expected)


@pytest.mark.parametrize(
    ("ours", "theirs", "transform"),
    [
        ("qdp.qubit", "default.qubit", None),
        ("qdp.mixed", "default.qubit", None),
        ("qdp.mixed", "default.mixed", noisy),
    ],
)
def test_values_and_gradients_on_the_fast_path(ours, theirs, transform, kernel_runs, monkeypatch):
    qnodes = [qml.QNode(model, qml.device(name, wires=list("abc"))) for name in (ours, theirs)]
    qnodes = list(map(transform, qnodes)) if transform else qnodes
    layer = qdp.nn.QuantumLayer(qnodes[0], {"weights": (6,)}).double()
    inputs = random(4, 19).requires_grad_()

    def results(function):
        values = function(inputs)
        return values, torch.autograd.grad(values.square().sum(), (inputs, layer.weights))

    expected = results(lambda x: torch.stack([qnodes[1](row, layer.weights) for row in x]))
    if not transform:
        monkeypatch.delattr(qdp.ShallowEmbedding, "compute_decomposition")
    torch.testing.assert_close(results(lambda x: qnodes[0](x, layer.weights)), expected)
    layer(inputs + 1)
    monkeypatch.delattr(qdp.ShallowEmbedding, "__init__")  # So the next call must be a replay.
    kernel_runs.clear()
    torch.testing.assert_close(results(layer), expected)
    assert kernel_runs


def test_jax_and_parameter_shift():
    jax = pytest.importorskip("jax")
    inputs, weights = random(11, dtype=torch.float32).numpy(), np.ones(6, np.float32)
    ours, theirs = (
        jax.grad(qml.QNode(model, qml.device(name), diff_method=method))
        for name, method in [("qdp.qubit", "best"), ("default.qubit", "parameter-shift")]
    )
    expected = theirs(jax.numpy.array(inputs), weights)
    np.testing.assert_allclose(jax.jit(ours)(inputs, weights), expected, atol=1e-5)


@pytest.mark.parametrize("data", [random(50, dtype=torch.float32), np.eye(8)[3], [3, -4]])
def test_qiskit_reads_the_export_and_reaches_the_same_state(data):
    qiskit = pytest.importorskip("qiskit")
    from qiskit.quantum_info import Statevector

    angles, fidelity = qdp.synthesize(data, layers=2)
    target = qdp.encode(data).numpy()
    qubits = len(target).bit_length() - 1
    tape = qml.tape.QuantumScript([qdp.ShallowEmbedding(angles, range(qubits))])
    circuit = qiskit.qasm2.loads(qml.to_openqasm(tape, measure_all=False))
    counts = dict(circuit.count_ops())
    assert counts.pop("cx", 0) == 4 * (qubits - 1) and counts == {"ry": len(angles)}
    state = Statevector(circuit).reverse_qargs().data  # Qiskit's first qubit is the last bit.
    np.testing.assert_allclose(state, loaded(angles.double(), qubits), atol=1e-6)
    assert abs(state @ target) ** 2 == pytest.approx(fidelity.item(), abs=1e-6)


def test_the_command_gives_what_the_function_does(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fitting, "_CPU_PIECE_ROWS", 2)
    data = random(5, 20).numpy()
    lines = [",".join([*map(str, row), kind]) for row, kind in zip(data, "xyxxy", strict=True)]
    Path("t.csv").write_text("\n".join([",".join("abcdefghijklmnopqrstu"), *lines]))
    command = "synthesize t.csv -o a.npy --label u --layers 1 --sweeps 7 --seed 3 --pad-with 1"
    assert main(command.split()) == 0
    angles, fidelity = qdp.synthesize(data, layers=1, sweeps=7, seed=3, pad_with=1)
    assert (
        f"5 5-qubit circuit(s) of 8 CNOTs (mean fidelity {fidelity.mean():.4f}"
        in capsys.readouterr().out
    )
    np.testing.assert_array_equal(np.load("a.npy"), angles)
    np.testing.assert_allclose(np.load("a.fidelity.npy"), fidelity)
    assert np.load("a.classes.npy")[np.load("a.labels.npy")].tolist() == list("xyxxy")
    assert main(command.split()) == 1 and "--force" in capsys.readouterr().err
    assert main("encode t.csv -o a.npy --label u --force".split()) == 0
    assert "a.fidelity.npy is from an earlier run" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("last", "flags", "message"),
    [
        ([0, 0], [], "x.npy: row 4 is all zeros"),
        ([1, 1j], [], "x.npy: row 4 has a state that is complex"),
        ([1, 1], ["--layers", "0"], "layers must be from 1"),
    ],
)
def test_the_command_refuses_before_it_fits(last, flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("qdp.data.encoder.PIECE_BYTES", 1)
    monkeypatch.setattr(fitting, "_CPU_PIECE_ROWS", 2)
    monkeypatch.delattr(fitting.Fitter, "__call__")
    np.save("x.npy", [[3, 4]] * 4 + [last])
    assert main(["synthesize", "x.npy", "-o", "a.npy", *flags]) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["x.npy"]
