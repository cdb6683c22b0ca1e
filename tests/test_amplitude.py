"""The amplitude kernels of every backend: state = pad(x) / ‖pad(x)‖."""

import math
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import qdp
from qdp.backends.reference.amplitude import amplitude as twin

NAN, INF = math.nan, math.inf
TOLERANCES = {torch.complex64: 1e-6, torch.complex128: 1e-14}
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
COMPLEX = [torch.complex64, torch.complex128]
INTEGERS = [getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
# Wide enough that the CUDA backend splits a row over blocks.
WIDE = 40_001

each_precision = pytest.mark.parametrize("precision", ["float32", "float64"])


def exact(rows, size, pad_with=0.0):
    """The states to a few units in the last place of a double, with no use of torch's sums."""
    padded = np.full((len(rows), size), pad_with, dtype=np.complex128)
    padded[:, : rows.shape[1]] = rows.detach().cpu().to(torch.complex128).numpy(force=True)
    for parts in padded.view(np.float64):
        parts[:] = np.ldexp(parts, -math.frexp(np.abs(parts).max())[1])
        parts /= math.sqrt(math.fsum(np.square(parts[parts != 0]).tolist()))
    return torch.from_numpy(padded)


def assert_close(states, expected):
    expected = torch.as_tensor(expected, dtype=torch.complex128).cpu()
    assert states.shape == expected.shape
    error = torch.linalg.vector_norm(states.cpu() - expected, dim=-1).max()
    assert error <= TOLERANCES[states.dtype]


def check(rows, num_qubits=None, *, precision=None, pad_with=0.0):
    """Encodes into NaN, so that an amplitude that is never written cannot pass by luck."""
    size = 1 << (num_qubits or max(1, (rows.shape[1] - 1).bit_length()))
    is_double = rows.dtype in (torch.float64, torch.complex128)
    precision = precision or ("float64" if is_double else "float32")
    dtype = getattr(torch, precision).to_complex()
    out = torch.full((len(rows), size), complex(NAN, NAN), dtype=dtype, device=rows.device)
    qdp.encode(rows, num_qubits, precision=precision, pad_with=pad_with, out=out)
    assert_close(out, exact(rows, size, pad_with))
    return out


def sample(batch, features, dtype=torch.float32, device="cpu", seed=0):
    """Random rows, none of them zero. Integers fill their whole range."""
    generator = torch.Generator().manual_seed(seed)
    if dtype.is_floating_point or dtype.is_complex:
        wide = torch.complex128 if dtype.is_complex else torch.float64
        rows = torch.randn(batch, features, dtype=wide, generator=generator).to(dtype)
    else:
        shape = (batch, features * dtype.itemsize)
        rows = torch.randint(256, shape, dtype=torch.uint8, generator=generator)
        rows[:, 0] |= 1
        rows = (rows & 1 if dtype is torch.bool else rows).view(dtype)
    return rows.to(device)


@pytest.mark.parametrize(
    ("rows", "dtype", "options", "expected"),
    [
        (
            [[1, 2, 2], [2, 3, 6]],
            torch.float32,
            {},
            [[1 / 3, 2 / 3, 2 / 3, 0], [2 / 7, 3 / 7, 6 / 7, 0]],
        ),
        ([120, 160], torch.uint8, {}, [0.6, 0.8]),
        ([3e20, 4e20], torch.float32, {}, [0.6, 0.8]),
        ([3e-30, 4e-30], torch.float32, {}, [0.6, 0.8]),
        ([3e200, 4e200], torch.float64, {}, [0.6, 0.8]),
        ([3e-200, 4e-200], torch.float64, {}, [0.6, 0.8]),
        ([3j, 4], torch.complex64, {}, [0.6j, 0.8]),
        ([1, 1], torch.float32, {"num_qubits": 2, "pad_with": 1}, [0.5] * 4),
        ([0, 0, 0], torch.float32, {"pad_with": -2j}, [0, 0, 0, -1j]),
        ([-7], torch.int64, {}, [-1, 0]),
        ([True, False, False], torch.bool, {}, [1, 0, 0, 0]),
    ],
)
def test_known_states(device, rows, dtype, options, expected):
    states = qdp.encode(torch.tensor(rows, dtype=dtype, device=device), **options)
    assert states.device == device
    assert_close(states, expected)


def test_more_rows_than_two_axes_of_a_grid_allow(device):
    rows = torch.tensor([3.0, 4.0], device=device).repeat(70_000, 1)
    assert_close(qdp.encode(rows), [[0.6, 0.8]] * 70_000)
    rows[69_999, 1] = NAN
    with pytest.raises(ValueError, match="row 69999 "):
        qdp.encode(rows)


@each_precision
@pytest.mark.parametrize("features", [1, 2, 3, 5, 17, 31, 64, 65, 255, 257, 784, 1025, 4097, WIDE])
def test_awkward_widths(device, features, precision):
    for batch in (1, 3, 37 if features < 2000 else 2):
        check(sample(batch, features, device=device), precision=precision)


@each_precision
@pytest.mark.parametrize("dtype", [torch.bool, *INTEGERS, *FLOATS, *COMPLEX], ids=str)
@pytest.mark.slow
def test_every_dtype(device, dtype, precision):
    check(sample(5, 131, dtype, device), precision=precision)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("dtype", [torch.complex32, torch.float8_e4m3fn], ids=str)
def test_torchs_experimental_dtypes(device, dtype):
    check(sample(5, 131, dtype, device))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, *COMPLEX], ids=str)
def test_wide_rows_of_other_dtypes(device, dtype):
    check(sample(2, WIDE, dtype, device), pad_with=0.25j)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_the_extremes_of_each_integer(device, dtype):
    info = torch.iinfo(dtype)
    rows = torch.tensor([[info.min, info.max] * 150, [info.max] * 300], dtype=dtype)
    check(rows.to(device), precision="float64")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_every_finite_16_bit_number_is_read_exactly(device, dtype):
    values = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)
    values = values[values.isfinite()]
    rows = torch.stack([values, torch.ones_like(values)], dim=1)
    states = qdp.encode(rows.to(device), precision="float64").real.cpu()
    torch.testing.assert_close(states[:, 0] / states[:, 1], values.double(), rtol=1e-15, atol=0)


@each_precision
@pytest.mark.parametrize("dtype", [*FLOATS, *COMPLEX], ids=str)
def test_every_magnitude(device, dtype, precision):
    """From the smallest denormal to the largest number, with all of them in one batch."""
    info = torch.finfo(dtype)
    smallest = info.smallest_normal * info.eps
    powers = range(math.frexp(smallest)[1] - 1, math.frexp(info.max)[1] - 3)
    rows = [[math.ldexp(factor, power) for factor in (3, -4, 0, 1, 7)] for power in powers]
    rows += [[info.max] * 5, [smallest, 0, 0, 0, 0], [smallest, -info.max, 1, 0, smallest]]
    rows = torch.tensor(rows, dtype=torch.float64)
    if dtype.is_complex:
        rows = torch.cat([torch.complex(rows, rows.flip(1)), torch.complex(0 * rows, rows)])
    check(rows.to(dtype).to(device), precision=precision)


@pytest.mark.parametrize("features", [700, WIDE])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_extreme_magnitudes_in_long_rows(device, dtype, features):
    info = torch.finfo(dtype)
    rows = torch.empty(5, features, dtype=dtype)
    rows[0], rows[1] = info.max, 3 * info.smallest_normal * info.eps
    rows[2] = torch.logspace(-120, 120, features, base=info.max ** (1 / 128), dtype=torch.float64)
    rows[3] = rows[2].flip(0)
    rows[4], rows[4, -1] = 0, info.smallest_normal * info.eps
    check(rows.to(device))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_rounding_does_not_grow_with_the_width(device, dtype):
    """Equal terms round the same way each time, and small ones vanish behind a large one."""
    rows = torch.full((3, 2**19 - 1), 0.1, dtype=dtype)
    rows[1] = 0.7 * math.sqrt(torch.finfo(dtype).eps)
    rows[1, :4096] = 1
    rows[2] = sample(1, rows.shape[1], dtype)
    check(rows.to(device))


@each_precision
@pytest.mark.parametrize("pad_with", [0.5, -3, 2j, 1 - 0.25j, 1e300, 1e-300j, 5e-324, 1.7e308])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, torch.complex128], ids=str)
def test_padding_counts_in_the_norm(device, dtype, pad_with, precision):
    rows = sample(4, 19, dtype, device)
    rows[2] = 0
    check(rows, 7, precision=precision, pad_with=pad_with)


def test_a_full_row_takes_no_padding(device):
    rows = torch.tensor([[3e-300, 4e-300], [0, 0]], dtype=torch.float64, device=device)
    check(rows[:1], pad_with=1e300)
    with pytest.raises(ValueError, match="row 1 is all zeros"):
        qdp.encode(rows, pad_with=1)


@pytest.mark.parametrize("pad_with", [0, 0.1])
def test_a_state_that_is_nearly_all_padding(device, pad_with):
    states = check(sample(2, 3, torch.float64, device), 17, pad_with=pad_with)
    assert (states[:, 3:] == states[:, 3:4]).all()
    assert (states[:, 3] == 0).all() == (pad_with == 0)


VIEWS = {
    "transposed": lambda x: x.T,
    "every other column": lambda x: x[:, ::2],
    "every third row": lambda x: x[::3],
    "offset": lambda x: x[1:, 3:-2],
    "one column": lambda x: x[:, :1],
    "repeated row": lambda x: x[2].expand(9, -1),
    "repeated column": lambda x: x[:, :1].expand(-1, 33),
    "sliding window": lambda x: x[0].unfold(0, 17, 1),
}


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32, *COMPLEX], ids=str)
@pytest.mark.parametrize("view", VIEWS)
def test_views(device, view, dtype):
    data = sample(21, 45, dtype, device)
    before = data.clone()
    check(VIEWS[view](data))
    assert torch.equal(data, before)


def test_wide_views(device):
    check(sample(WIDE, 3, device=device).T)
    check(sample(2, 2 * WIDE, device=device)[:, 1::2])


def test_lazy_conjugate_and_negative_views(device):
    data = torch.tensor([[3j, 4], [1 + 3j, 1 + 4j]], device=device)
    assert_close(qdp.encode(data.conj()[0]), [-0.6j, 0.8])
    negative = data.conj().imag
    assert negative.is_neg()
    assert_close(qdp.encode(negative), [[-1, 0], [-0.6, -0.8]])


def test_reversed_arrays_and_read_only_memory_maps(device, tmp_path):
    rows = sample(7, 19)
    np.save(tmp_path / "rows.npy", rows.numpy())
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    assert_close(qdp.encode(mapped, device=device), exact(rows, 32))
    assert_close(qdp.encode(mapped[::-1], device=device), exact(rows.flip(0), 32))
    assert_close(qdp.encode(mapped[:, ::-1], device=device), exact(rows.flip(1), 32))


@pytest.mark.parametrize("strides", [(2**30 + 1, 1), (1, 2**30 + 1)])
def test_vast_offsets(device, strides):
    """Host pages that are never touched take no memory."""
    rows = torch.empty_strided((3, 3), strides, dtype=torch.uint8, device=device)
    check(rows.copy_(sample(3, 3, torch.uint8)))


@pytest.mark.parametrize("features", [2, 3, 784, WIDE])
@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
def test_out_may_start_at_any_element_and_nothing_around_it_changes(device, dtype, features):
    rows = sample(3, features, dtype.to_real(), device)
    size = 1 << (features - 1).bit_length()
    memory = torch.full((3 * size + 2,), 7, dtype=dtype, device=device)
    out = memory[1:-1].view(3, size)
    assert qdp.encode(rows, out=out) is out
    assert_close(out, exact(rows, size))
    assert memory[0] == memory[-1] == 7


@pytest.mark.parametrize("features", [3, 784, WIDE])
def test_the_same_input_gives_the_same_bits(device, features):
    rows = sample(3, features, torch.float64, device)
    first = qdp.encode(rows)
    assert all(torch.equal(qdp.encode(rows), first) for _ in range(3))


# Bad rows.


@pytest.mark.parametrize("dtype", [*FLOATS, *COMPLEX], ids=str)
@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ([0, 0], "is all zeros"),
        ([-0.0, 0], "is all zeros"),
        ([NAN, 1], "holds NaN in column 0"),
        ([0, NAN], "holds NaN in column 1"),
        ([INF, 1], "holds infinity in column 0"),
        ([1, -INF], "holds infinity in column 1"),
    ],
)
def test_a_bad_row_is_named(device, dtype, row, problem):
    with pytest.raises(ValueError, match=f"^row 1 {problem}"):
        qdp.encode(torch.tensor([[3, 4], row], dtype=dtype, device=device))


@pytest.mark.parametrize("value", [NAN, INF])
@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
def test_a_bad_imaginary_part_is_found(device, dtype, value):
    rows = torch.tensor([[3, 4], [1, complex(0, value)]], dtype=dtype, device=device)
    with pytest.raises(ValueError, match=r"^row 1 holds .* in column 1"):
        qdp.encode(rows)


@pytest.mark.parametrize(("batch", "features"), [(3000, 3), (200, 784), (6, WIDE)])
def test_the_first_of_many_bad_rows_is_named(device, batch, features):
    rows = sample(batch, features, device=device)
    rows[batch // 3 :, -1] = NAN
    rows[batch // 2] = 0
    with pytest.raises(ValueError, match=f"^row {batch // 3} holds NaN in column {features - 1}"):
        qdp.encode(rows)


@pytest.mark.parametrize("features", [1, 3, 784, WIDE])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, torch.complex128], ids=str)
def test_zero_rows_can_be_grounded(device, dtype, features):
    rows = sample(4, features, dtype, device)
    rows[0] = rows[2] = 0
    states = qdp.encode(rows, on_zero="ground")
    assert (states[::2, 0] == 1).all()
    assert not states[::2, 1:].any()
    assert_close(states[1::2], exact(rows[1::2], states.shape[1]))


@pytest.mark.parametrize("value", [NAN, INF])
def test_grounding_does_not_excuse_other_bad_rows(device, value):
    with pytest.raises(ValueError, match=r"^row 1 holds"):
        qdp.encode(torch.tensor([[0, 0], [0, value]], device=device), on_zero="ground")


@pytest.mark.parametrize("features", [3, 784, WIDE])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_unvalidated_bad_rows_are_all_nan_and_spoil_no_others(device, dtype, features):
    rows = sample(6, features, dtype, device)
    rows[1], rows[3, -1], rows[5, 0] = 0, NAN, INF
    states = qdp.encode(rows, validate=False)
    assert states[1::2].isnan().all()
    assert_close(states[::2], exact(rows[::2], states.shape[1]))


# Other implementations.


@pytest.mark.parametrize("seed", range(40))
def test_random_calls_agree_with_the_twin(device, seed):
    draw = random.Random(seed)
    dtype = draw.choice([torch.uint8, torch.int32, *FLOATS, *COMPLEX])
    batch, features, step = draw.randint(1, 40), int(2 ** draw.uniform(0, 11)), draw.randint(1, 3)
    data = sample(batch, features * step, dtype, seed=seed)
    if dtype in (torch.float64, torch.complex128):
        data *= 10 ** draw.uniform(-300, 300)
    data[draw.randrange(batch)] = 0
    if draw.random() < 0.3:
        data = data.T.contiguous().T
    qubits = max(1, (features - 1).bit_length()) + draw.randint(0, 2)
    pad_with = draw.choice([0, 0, draw.gauss(), complex(draw.gauss(), draw.gauss())])
    precision = draw.choice(["float32", "float64"])
    states = qdp.encode(
        data.to(device)[:, ::step], qubits, precision=precision, pad_with=pad_with, on_zero="ground"
    )
    assert_close(states, twin(data[:, ::step], 1 << qubits, torch.complex128, pad_with, True))


def test_the_twin_is_exact():
    rows = sample(3, 19, torch.complex128) * torch.tensor([[1e-300], [1], [1e300]], dtype=float)
    for pad_with in (0, 1 - 2j):
        assert_close(twin(rows, 32, torch.complex128, pad_with), exact(rows, 32, pad_with))


@pytest.mark.parametrize(
    ("dtype", "pad_with"), [(torch.float64, 0.0), (torch.float64, 0.25), (torch.complex128, 1j)]
)
def test_states_and_gradients_are_default_qubits(device, dtype, pad_with):
    qml = pytest.importorskip("pennylane")

    @qml.qnode(qml.device("default.qubit", wires=4))
    def circuit(features):
        qml.AmplitudeEmbedding(features, wires=range(4), pad_with=pad_with)
        return qml.state()

    theirs = sample(5, 11, dtype).requires_grad_()
    ours = theirs.detach().to(device).requires_grad_()
    expected, states = circuit(theirs), qdp.encode(ours, pad_with=pad_with)
    assert_close(states.detach(), expected.detach())
    cotangent = sample(5, 16, torch.complex128, seed=1)
    expected.backward(cotangent)
    states.backward(cotangent.to(device))
    torch.testing.assert_close(ours.grad.cpu(), theirs.grad, rtol=0, atol=1e-13)


# Gradients.


@pytest.mark.parametrize(
    ("scale", "expected"),
    [(1, [0.128, 0.256, -0.064, -0.128]), (0.2, [0.64, 1.28, -0.32, -0.64])],
    ids=["any norm", "unit norm"],
)
def test_the_gradient_goes_through_the_norm(device, scale, expected):
    row = (scale * torch.tensor([1.0, 2, 2, 4], device=device)).requires_grad_()
    signs = torch.tensor([1, 1, -1, -1], device=device)
    (qdp.encode(row).abs().square() * signs).sum().backward()
    torch.testing.assert_close(row.grad.cpu(), torch.tensor(expected))


@pytest.mark.parametrize("pad_with", [0, 0.5, 0.5 - 1j])
@pytest.mark.parametrize("features", [3, 4])
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
def test_first_and_second_derivatives(device, dtype, features, pad_with):
    def encode(rows):
        return qdp.encode(rows, pad_with=pad_with)

    rows = sample(2, features, dtype, device).requires_grad_()
    assert torch.autograd.gradcheck(encode, rows)
    assert torch.autograd.gradgradcheck(encode, rows, fast_mode=True)


@each_precision
@pytest.mark.parametrize(
    ("dtype", "scale", "tolerance"),
    [
        (torch.float16, 1, 2e-3),
        (torch.bfloat16, 1, 2e-2),
        *[(torch.float32, scale, 1e-5) for scale in (1e-30, 1, 1e30)],
        *[(torch.complex64, scale, 1e-5) for scale in (1e-30, 1e30)],
        *[(torch.float64, scale, 1e-5) for scale in (1e-200, 1e200)],
    ],
    ids=str,
)
def test_gradients_match_the_twin_at_any_scale(device, dtype, scale, tolerance, precision):
    data = sample(4, 38, dtype) * scale
    data[2] = 0
    ours, theirs = data.to(device, copy=True).requires_grad_(), data.requires_grad_()
    states = qdp.encode(ours[:, ::2], precision=precision, on_zero="ground")
    cotangent = sample(4, 32, states.dtype, seed=1)
    states.backward(cotangent.to(device))
    twin(theirs[:, ::2], 32, states.dtype, ground_zero_rows=True).backward(cotangent)
    assert not ours.grad[2].any()
    torch.testing.assert_close(ours.grad.cpu() * scale, theirs.grad * scale, rtol=0, atol=tolerance)


# How the CUDA backend divides the work.


@pytest.mark.parametrize(("batch", "qubits"), [(1, 1), (128, 10), (3, 14)])
def test_a_batch_is_one_launch(cuda_host, batch, qubits):
    check(sample(batch, 2), qubits)
    assert len(cuda_host.launches) == 1


def test_a_wide_row_is_split_only_until_the_gpu_is_full(cuda_host):
    cuda_host.multiprocessors = 1
    for batch, blocks in [(1, [8, 8]), (3, [6, 6]), (8, [8])]:
        cuda_host.launches.clear()
        check(sample(batch, WIDE), 17)
        assert [launch.grid[0] for launch in cuda_host.launches] == blocks


def test_a_row_with_more_parts_than_a_block_has_threads(cuda_host):
    states = qdp.encode(torch.ones(1, 1).expand(1, 2**22))
    assert cuda_host.launches[0].grid[0] == 512
    assert (states == 2**-11).all()


def test_long_sums_within_one_thread_stay_accurate(cuda_host):
    cuda_host.multiprocessors = 0  # As when the batch alone fills the GPU: no row is split.
    rows = torch.full((1, 2**19), 0.7 * 2**-26, dtype=torch.float64)
    rows[0, :256] = 1
    check(rows)
    assert [launch.grid[0] for launch in cuda_host.launches] == [1]


# What only a GPU can show.


def keep_busy():
    """Hold the current stream for long enough that work on another would overtake it."""
    torch.cuda._sleep(200_000_000)


@pytest.mark.gpu
@pytest.mark.parametrize("features", [784, WIDE])
def test_kernels_run_on_the_current_stream(features):
    source = sample(4, features, device="cuda")
    rows = torch.zeros_like(source)
    qdp.encode(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        keep_busy()
        rows.copy_(source)
        states = qdp.encode(rows, validate=False)
    torch.cuda.synchronize()
    assert_close(states, exact(source, states.shape[1]))


@pytest.mark.gpu
@pytest.mark.parametrize("features", [784, WIDE])
def test_without_validation_the_host_does_not_wait(features):
    rows = sample(4, features, device="cuda").requires_grad_()
    cotangent = torch.ones_like(qdp.encode(rows))

    def step():
        torch.autograd.grad(qdp.encode(rows, validate=False), rows, cotangent)

    step()
    keep_busy()
    busy = torch.cuda.current_stream().record_event()
    step()
    assert not busy.query()


@pytest.mark.gpu
@pytest.mark.parametrize("features", [784, WIDE])
def test_a_graph_captures_the_encoder(features):
    rows = sample(4, features, device="cuda")
    qdp.encode(rows)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        states = qdp.encode(rows, validate=False)
    rows.copy_(sample(4, features, seed=1))
    graph.replay()
    assert_close(states, exact(rows, states.shape[1]))


@pytest.mark.gpu
def test_cupy_arrays_go_in_and_come_out_on_the_gpu():
    import cupy

    rows = sample(5, 19)
    with cupy.cuda.Stream(non_blocking=True):
        array = cupy.asarray(rows.numpy())
        states, backwards = qdp.encode(array), qdp.encode(array[::-1])
    assert_close(states, exact(rows, 32))
    assert_close(backwards, exact(rows.flip(0), 32))
    assert cupy.from_dlpack(states).data.ptr == states.data_ptr()


@pytest.mark.gpu
def test_a_new_thread_can_encode():
    rows = sample(5, 19, device="cuda")
    with ThreadPoolExecutor(1) as pool:
        assert_close(pool.submit(qdp.encode, rows).result(), exact(rows, 32))


@pytest.mark.gpu
def test_data_is_encoded_on_its_own_gpu():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs a second GPU")
    for index in (0, 1, 0):
        states = check(sample(3, WIDE, device=f"cuda:{index}"))
        assert states.device.index == index
        assert torch.cuda.current_device() == 0


@pytest.mark.gpu
def test_vast_states_of_30_qubits():
    if torch.cuda.mem_get_info()[0] < 20 << 30:
        pytest.skip("needs 20 GiB of free GPU memory")
    rows = torch.tensor([[1.0], [-1.0]], device="cuda").expand(2, 2**30)
    for state, sign in zip(qdp.encode(rows), (1, -1), strict=True):
        assert (state == sign * 2**-15).all()
