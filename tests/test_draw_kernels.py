"""The kernels that draw shots, against their twin and against the distributions. No PennyLane."""

import numpy as np
import pytest
import torch
from scipy import stats

from qdp.backends.draws import BITS, COUNTS, FREQUENCIES, MEAN, VALUES
from qdp.backends.executable import RESULTS, Array, Result
from qdp.backends.reference import draws as twin
from qdp.engine.draws import Draw, Draws, Tally
from qdp.frameworks.torch.adapter import torch_on

KEY = 5, 0, 2**31 - 1
DOUBLE = np.dtype(float)


def drawn(draws, chances, numbers=None, key=KEY, dtype=DOUBLE):
    key = torch.tensor(key, dtype=torch.int32, device=chances.device)
    draw = Draw(draws, (len(chances),), dtype, True)
    return torch_on(chances.device).apply(draw, (chances, key, numbers))[0].cpu()


def assert_matches_twin(seed, device, real):
    rng, kinds = np.random.default_rng(seed), [MEAN, FREQUENCIES, COUNTS]
    group_bits, tallies = tuple(rng.choice(9, 3, False).tolist()), []
    for group, bits in enumerate(group_bits):
        for kind in [MEAN, *rng.choice(kinds + [BITS, VALUES] * (group == 1), 4).tolist()]:
            own = tuple(rng.permutation(bits)[: rng.integers(bits + 1)].tolist())
            tallies.append(Tally(kind, group, own, 3))
    tallies = tuple(tallies[n] for n in rng.permutation(len(tallies)))
    draws = Draws(group_bits, tallies, (1, 301, 5000), 1e-3, (1e-4, None)[seed % 2], seed % 4 == 1)
    parts = [torch.tensor(rng.random((2, 1 << bits)) ** 9) for bits in group_bits]
    chances = torch.cat([part / part.sum(1, True) for part in parts], 1).to(real) * (1 + seed % 2)
    numbers = torch.tensor(rng.normal(size=300))
    expected = twin.draw(draws.table(), chances, KEY, numbers, draws.width)
    dtype = np.dtype("f4") if real == torch.float32 and seed % 3 == 2 else DOUBLE
    actual = drawn(draws, chances.to(device), numbers.to(device), dtype=dtype)
    torch.testing.assert_close(actual, expected.to(actual))


def written_words(value, device):
    xp = torch_on(device)
    writer, result = xp.backend.Writer(xp.machine(0)), Result((2,), np.dtype(np.int32))
    writer.write_words(value, Array.dense(RESULTS[0], result.dtype, (1, 2)))
    return xp.execute(writer.finish([result, None, None]), [None] * 6, "")[0][0].tolist()


@pytest.mark.parametrize("real", [torch.float32, torch.float64])
@pytest.mark.parametrize("seed", range(6))
def test_against_the_twin(seed, real, device):
    assert_matches_twin(seed, device, real)


@pytest.mark.parametrize(("bits", "shots"), [(8, 64), (9, 257), (17, 1), (17, 301)])
def test_means_are_the_parities_of_the_same_shots(bits, shots, device):
    every = tuple(range(bits))
    words = [*((bit,) for bit in every), every[::3], every, ()]
    tallies = (*(Tally(MEAN, 0, word) for word in words), Tally(BITS, 0, every))
    chances = torch.tensor(np.random.default_rng(bits).dirichlet(np.ones(1 << bits), 2))
    draws = Draws((bits,), tallies, (shots,), 0.0, 1e-4)
    found = drawn(draws, chances.to(device))
    torch.testing.assert_close(found, twin.draw(draws.table(), chances, KEY, None, draws.width))
    signs = 1 - 2 * found[:, len(words) :].reshape(2, shots, bits)
    expected = torch.stack([signs[..., word].prod(-1).mean(1) for word in map(list, words)], 1)
    torch.testing.assert_close(found[:, : len(words)], expected)


def test_a_count_is_written_as_two_words(device):
    assert written_words(5 << 32 | 7, device) == [7, 5]


def test_the_generator_is_philox():
    """These are the known answers of Random123, its authors' library."""
    ones, counter = 2**32 - 1, (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344)
    assert twin.philox([0] * 4, [0] * 2) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert twin.philox([ones] * 4, [ones] * 2) == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]
    expected = [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]
    assert twin.philox(counter, (0xA4093822, 0x299F31D0)) == expected


def counted(chances, shots, rows):
    bits = len(chances).bit_length() - 1
    draws = Draws((bits,), (Tally(COUNTS, 0, tuple(range(bits))),), (shots,), 0, 1e-9)
    digits = drawn(draws, torch.tensor(chances, dtype=torch.float64).expand(rows, -1)).long()
    return (digits[:, ::2] << 24 | digits[:, 1::2]).numpy()


@pytest.mark.parametrize(
    ("shots", "p"),
    [
        (7, 0.3),
        (32, 0.5),
        (40, 0.24),
        (40, 0.74),
        (1000, 0.01),
        (10**6, 0.4),
        (10**13, 0.5),
        (10**12, 3e-12),
    ],
)
def test_a_count_is_binomial(shots, p):
    ones = counted([1 - p, p], shots, 400_000)[:, 1]
    edges = np.unique(np.quantile(ones, stats.norm.cdf(np.linspace(-4, 3.5, 60))).astype(int))
    edges = edges[edges < shots]
    expected = np.diff([0, *stats.binom.cdf(edges, shots, p), 1]) * len(ones)
    found = np.bincount(np.searchsorted(edges, ones), minlength=len(expected))
    assert stats.chisquare(found, expected).pvalue > 1e-3


@pytest.mark.parametrize("shots", [20, 2000])
def test_counts_have_the_multinomials_covariance(shots):
    chances = np.array([0, 0.05, 0.3, 0, 0.15, 0.01, 0.49, 0])
    counts = counted(chances, shots, 200_000)
    assert (counts.sum(1) == shots).all() and not counts[:, chances == 0].any()
    np.testing.assert_allclose(counts.mean(0) / shots, chances, atol=1e-3)
    expected = np.diag(chances) - np.outer(chances, chances)
    np.testing.assert_allclose(np.cov(counts.T) / shots, expected, atol=3e-3)


def test_rows_groups_keys_and_numbers_of_shots_draw_apart():
    draws = Draws((1, 1), (Tally(MEAN, 0, (0,)), Tally(MEAN, 1, (0,))), (9, 9, 99, 99), 0, 1e-9)
    keys, even = [(1,), (2,), (1, 0), (0, 1)], torch.full((40_000, 4), 0.5)
    columns = torch.cat([drawn(draws, even, key=key) for key in keys], 1)
    columns = torch.cat([columns[1:], columns[:-1]], 1)
    assert (columns.T.corrcoef() - torch.eye(64)).abs().max() < 0.025


def test_the_draws_do_not_depend_on_the_threads(request):
    request.addfinalizer(lambda usual=torch.get_num_threads(): torch.set_num_threads(usual))  # noqa: B008
    found = []
    for threads in 1, 3:
        torch.set_num_threads(threads)
        found.append(counted([0.25] * 4, 50, 1001))
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize(
    ("kind", "bad", "message"),
    [
        (MEAN, 0.7, "row 2 .* sum to 1, but to 1.2"),
        (BITS, np.nan, "row 2 .* NaN"),
        (MEAN, np.inf, ""),
    ],
)
def test_bad_probabilities(kind, bad, message, device):
    chances = torch.full((4, 2), 0.5).index_put(
        (torch.tensor(2), torch.tensor(1)), torch.tensor(bad)
    )
    draws = Draws((1,), (Tally(kind, 0, (0,)),), (10,), 0, 1e-5)
    if not message:
        assert drawn(draws, chances.to(device)).isnan().tolist() == [
            [False],
            [False],
            [True],
            [False],
        ]
        return
    with pytest.raises(ValueError, match=message):
        drawn(draws, chances.to(device))


@pytest.mark.gpu
def test_a_cuda_graph_cannot_freeze_the_draws():
    xp = torch_on(torch.device("cuda", torch.cuda.current_device()))
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(ValueError, match="captured"):
        xp.unseeded_key(np.random.default_rng(0))
