"""What `qdp.encode` takes in, and what it refuses."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch

import qdp
from qdp.encoding.arrays import as_tensor

ROWS = [[3, 4], [4, 3]]
STATES = torch.tensor([[0.6, 0.8], [0.8, 0.6]], dtype=torch.complex128)


def read_only(array):
    array.flags.writeable = False
    return array


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


SINGLE, DOUBLE = torch.complex64, torch.complex128
CONTAINERS = {
    "lists of ints": (lambda: ROWS, SINGLE),
    "tuples of floats": (lambda: ((3.0, 4.0), (4.0, 3.0)), DOUBLE),
    "list of arrays": (lambda: list(np.float32(ROWS)), SINGLE),
    "list of tensors": (lambda: list(torch.tensor(ROWS)), SINGLE),
    "huge Python ints": (lambda: [[3 * 10**30, 4 * 10**30], [4, 3]], DOUBLE),
    "read-only": (lambda: read_only(np.float32(ROWS)), SINGLE),
    "big-endian": (lambda: np.array(ROWS, ">f4"), SINGLE),
    "long double": (lambda: np.array(ROWS, np.longdouble), DOUBLE),
    "unaligned": (lambda: unaligned(np.float64(ROWS)), DOUBLE),
    "record field": (lambda: np.array([(0, r) for r in ROWS], "u1, 2f4")["f1"], SINGLE),
    "objects": (lambda: np.array(ROWS, object), DOUBLE),
    "nothing masked": (lambda: np.ma.masked_invalid(np.float64(ROWS)), DOUBLE),
    "DataFrame": (lambda: pd.DataFrame(ROWS, dtype="float32"), SINGLE),
    "mixed DataFrame": (lambda: pd.DataFrame(ROWS).astype({0: "Int64", 1: float}), DOUBLE),
    "capsule": (lambda: torch.utils.dlpack.to_dlpack(torch.tensor(ROWS)), SINGLE),
    "Parameter": (lambda: torch.nn.Parameter(torch.tensor(ROWS).float()), SINGLE),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container(name):
    make, dtype = CONTAINERS[name]
    torch.testing.assert_close(qdp.encode(make()), STATES.to(dtype))


def test_numpy_crosses_with_no_copy_both_ways():
    for array in (np.ones((4, 6)), np.ones((4, 6)).T, read_only(np.ones((4, 6)))[:, ::2]):
        assert as_tensor(array).data_ptr() == array.ctypes.data
    states = qdp.encode(ROWS)
    assert np.from_dlpack(states).ctypes.data == states.data_ptr()


def test_jax_crosses_with_no_copy_both_ways():
    jnp = pytest.importorskip("jax.numpy")
    array = jnp.asarray(ROWS, jnp.float32)
    assert as_tensor(array).data_ptr() == array.unsafe_buffer_pointer()
    states = qdp.encode(array)
    assert jnp.from_dlpack(states).unsafe_buffer_pointer() == states.data_ptr()
    torch.testing.assert_close(states, STATES.to(SINGLE))


@pytest.mark.parametrize(
    ("shape", "qubits", "result"),
    [
        ((1,), None, (2,)),
        ((5,), None, (8,)),
        ((2, 3, 4), 3, (2, 3, 8)),
        ((0, 784), None, (0, 1024)),
    ],
)
def test_shapes(shape, qubits, result):
    assert qdp.encode(np.ones(shape), qubits).shape == result


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        ([[3, 4], [1, 2, 2]], ValueError, r"row 1 has shape \(3,\), but row 0 has shape \(2,\)"),
        ([[3, 4], [1, "x"]], ValueError, "row 1, column 1 holds 'x'"),
        ([[3, 4], [None, 1]], ValueError, "row 1, column 0 holds None"),
        (pd.DataFrame({"a": [1, 2], "name": ["x", "y"]}), ValueError, "row 0, column 'name'"),
        (np.ma.masked_equal(ROWS, 4), ValueError, "row 0, column 1 is masked"),
        ([[[3, 4]], [[0, 0]]], ValueError, r"row \(1, 0\) is all zeros"),
        (3.0, ValueError, "no features"),
        (np.ones((2, 0)), ValueError, "no features"),
        ("data.csv", TypeError, "StateLoader"),
        (scipy.sparse.eye(2), TypeError, "toarray"),
        (torch.eye(2).to_sparse(), TypeError, "to_dense"),
        (torch.ones(2, device="meta"), ValueError, "not on 'meta'"),
    ],
)
def test_bad_data(data, error, message):
    with pytest.raises(error, match=message):
        qdp.encode(data)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"num_qubits": 8}, ValueError, "784 features need 10 qubits, but num_qubits is 8.* 256"),
        ({"num_qubits": 31}, ValueError, "from 1 to 30"),
        ({"num_qubits": 0}, ValueError, "from 1 to 30"),
        ({"num_qubits": 10.0}, TypeError, "whole number"),
        ({"method": "amplitudes"}, ValueError, '"amplitude", "angle"'),
        ({"rotation": "X"}, TypeError, "no option 'rotation'"),
        ({"precision": "half"}, ValueError, "precision must be"),
        ({"on_zero": "skip"}, ValueError, "on_zero must be"),
        ({"pad_with": np.nan}, ValueError, "pad_with must be finite"),
        ({"pad_with": None}, TypeError, "pad_with must be a number"),
        ({"device": "gpu"}, ValueError, "device must be"),
        ({"out": np.ones(3)}, TypeError, "out must be a torch tensor"),
        ({"out": torch.ones(2, 1024)}, ValueError, r"shape \(2, 1024\) and dtype torch.complex64"),
        ({"out": torch.ones(1024, 2, dtype=SINGLE).T}, ValueError, "contiguous"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        qdp.encode(torch.ones(2, 784), **arguments)


def test_out_may_not_overlap_the_data_or_hide_from_autograd():
    data = torch.ones(2, 2, dtype=SINGLE)
    with pytest.raises(ValueError, match="shares memory"):
        qdp.encode(data, out=data)
    weight = torch.ones((), requires_grad=True)
    loss = (weight * data).real.sum()
    qdp.encode(ROWS, out=data)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


def test_inside_torch_compile():
    compiled = torch.compile(lambda rows: qdp.encode(2 * rows).real, backend="eager")
    torch.testing.assert_close(compiled(torch.tensor(ROWS)), STATES.real.float())


def test_an_output_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(MemoryError, match=r"1024 state\(s\) of 30 qubits would need 8.0 TiB"):
        qdp.encode(torch.ones(1024, 2), 30)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_request_for_a_gpu_without_one_is_an_error():
    with pytest.raises(RuntimeError, match="cuda needs"):
        qdp.encode(ROWS, device="cuda")
    with pytest.raises(RuntimeError, match="cuda:0 needs"):
        qdp.mahout.QdpEngine(0)


def test_importing_qdp_loads_none_of_the_heavy_libraries():
    heavy = {"torch", "pennylane", "llvmlite", "cupy", "pyarrow"}
    code = f"import qdp, sys; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
