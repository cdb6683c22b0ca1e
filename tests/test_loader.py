"""StateLoader: batches, shuffling, ranks, errors and what it leaves behind."""

import gc
import os
import subprocess
import sys
import tempfile
import threading

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from data_files import READABLE, gather, raw, sample, unit, use_small_blocks, write
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import qdp
from qdp.data import StateLoader
from qdp.data.batching import count_batches, exactly, share, whole_batches
from qdp.data.prefetch import prefetched
from qdp.data.row_block import RowBlock


@pytest.fixture
def path(tmp_path):
    return write(tmp_path, "list.parquet", *sample())


@pytest.mark.parametrize(
    ("size", "drop_last", "sizes"),
    [
        (30, False, [30, 30, 30, 10]),
        (30, True, [30] * 3),
        (50, True, [50] * 2),
        (101, False, [100]),
    ],
)
def test_batch_sizes(path, monkeypatch, size, drop_last, sizes):
    use_small_blocks(monkeypatch)
    loader = StateLoader(path, features="x", batch_size=size, drop_last=drop_last)
    assert [len(batch) for batch in loader] == sizes
    assert len(loader) == len(sizes)


def test_mahout_engine_takes_a_path(tmp_path):
    pq.write_table(pa.table({"x": [[3, 4], [5, 12]]}), tmp_path / "t.parquet")
    states = qdp.mahout.QdpEngine().encode(str(tmp_path / "t.parquet"), 1)
    assert_allclose(states.cpu(), [[0.6, 0.8], [5 / 13, 12 / 13]], atol=1e-6)


def test_csv_has_no_len(tmp_path):
    with pytest.raises(TypeError, match="state no row count"):
        len(StateLoader(write(tmp_path, "table.csv", *sample())))


def test_keywords_reach_encode(tmp_path, device):
    np.save(tmp_path / "t.npy", np.array([[1, 1], [0, 0]], np.uint8))
    options = {"pad_with": 1, "precision": "float64", "device": device}
    (states,) = StateLoader(tmp_path / "t.npy", 2, **options)
    assert (states.dtype, states.device) == (torch.complex128, device)
    assert_allclose(states.cpu(), [[0.5] * 4, [0, 0, 0.5**0.5, 0.5**0.5]])


def test_other_methods(path):
    found = gather(StateLoader(path, features="x", method="angle", rotation="Y"))
    assert_allclose(found, qdp.encode(sample()[0], method="angle", rotation="Y"), atol=1e-6)


def test_a_kept_batch_is_never_overwritten(path, monkeypatch):
    use_small_blocks(monkeypatch)
    kept = {}
    for index, states in enumerate(StateLoader(path, features="x", batch_size=10)):
        if index in (0, 4):
            kept[index] = states.numpy()[1:]
    for index, states in kept.items():
        assert_allclose(states, unit(sample()[0], 4)[10 * index + 1 :][:9], atol=1e-6)


def test_raw_rows_are_the_callers_own(tmp_path):
    np.save(tmp_path / "t.npy", np.array([[3, 4]], np.uint8))
    loader = StateLoader(tmp_path / "t.npy", encode=False)
    assert next(iter(loader)).zero_().dtype is torch.uint8
    assert gather(loader).tolist() == [[3, 4]]
    assert raw(tmp_path / "t.npy", precision="float32").dtype == np.float32


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"batch_size": 2.5}, "batch_size must be a whole number"),
        ({"seed": -1}, "seed must be at least 0"),
        ({"nulls": "drop"}, "nulls must be"),
        ({"format": "xlsx"}, "format must be one of"),
        ({"separator": r"\s+"}, 'separator must be .*"whitespace"'),
        ({"header": 0}, "header must be True, False or None"),
        ({"separator": ";"}, "is not text, so has no separator"),
        ({"header": False}, "is not text, so has no header"),
        ({"num_qubits": 1}, "3 features need 2 qubits"),
        ({"shufle": True}, "shufle"),
        ({"out": torch.empty(1)}, "out= cannot be used"),
        ({"encode": False, "on_zero": "ground"}, "on_zero has no meaning"),
        ({"rank": 0}, "Pass both"),
        ({"rank": 2, "world_size": 2}, "rank must be below world_size"),
        ({"label": 1.0}, "label must give a column's name or position"),
    ],
)
def test_bad_arguments_are_refused_at_once(path, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        StateLoader(path, features="x", **options)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("name", ["array.npy", "columns.parquet", "table.csv"])
@pytest.mark.parametrize(("value", "problem"), [(0, "is all zeros"), (np.nan, "holds NaN")])
def test_a_bad_row_is_named_by_its_file(tmp_path, monkeypatch, name, shuffle, value, problem):
    use_small_blocks(monkeypatch)
    rows, labels = sample()
    first = write(tmp_path, name, rows, labels).rename(tmp_path / f"first-{name}")
    rows[83] = value
    second = write(tmp_path, name, rows, labels)
    loader = StateLoader([first, second], features=[2, 1], batch_size=5, shuffle=shuffle)
    with pytest.raises(ValueError) as caught:
        list(loader)
    assert str(caught.value).startswith(f"{second}: row 83 {problem}")
    if value:
        assert ("column 2." if name == "array.npy" else "column 'x2'.") in str(caught.value)


class TestShuffle:
    def test_order_follows_seed_and_epoch(self, path):
        def order(seed, epoch):
            loader = StateLoader(path, label="y", shuffle=True, seed=seed)
            loader.set_epoch(epoch)
            return tuple(gather(loader)[1])

        assert order(1, 2) == order(1, 2)
        assert len({order(0, 0), order(0, 1), order(1, 0), order(1, 1)}) == 4

    @pytest.mark.parametrize("name", ["array.npy", "fixed.parquet", "TABLE.TSV.GZ"])
    def test_mixes_sorted_files_far_larger_than_the_window(self, tmp_path, monkeypatch, name):
        monkeypatch.setattr("qdp.data.shuffle.WINDOW_BYTES", 40_000)
        monkeypatch.setattr("qdp.data.shuffle._RUNS_PER_WINDOW", 256)
        rows, numbers = sample(20_001)
        for index, part in enumerate([slice(7001), slice(7001, None)]):
            write(tmp_path, name, rows[part], numbers[part]).rename(tmp_path / f"{index}-{name}")
        values, order = raw(tmp_path, label=-1, shuffle=True)
        assert_array_equal(np.sort(order), numbers)
        assert_array_equal(values, rows[order.astype(int)])
        shares = (order[:20_000] < 10_000).reshape(-1, 250).mean(axis=1)
        assert shares.min() > 0.3 and shares.max() < 0.7
        assert (np.diff(order) == 1).mean() < 0.01


class TestRanks:
    @given(
        st.lists(st.integers(0, 30), min_size=1, max_size=6),
        st.integers(1, 7),
        st.integers(1, 5),
        st.booleans(),
    )
    def test_equal_counts_of_disjoint_batches(self, lengths, size, world, drop_last):
        lengths[-1] += world
        ends = np.cumsum(lengths)
        blocks = [
            RowBlock(np.arange(end - n, end)[:, None], None, range(end - n, end))
            for n, end in zip(lengths, ends, strict=True)
        ]
        total = int(ends[-1])
        count = count_batches(total, size, world, drop_last)
        seen = []
        for rank in range(world):
            own = whole_batches(share(blocks, rank, world), size, drop_last)
            own = list(exactly(count, own, size))
            batches = [b.rows[i : i + size, 0] for b in own for i in range(0, len(b), size)]
            assert len(batches) == count
            assert not drop_last or all(len(batch) == size for batch in batches)
            assert all((b.rows[:, 0] == b.origin_array()).all() for b in own)
            seen += [row for batch in batches for row in batch]
        kept = count * size * world if drop_last or size == 1 else total
        assert sorted(seen) == list(range(kept))

    @pytest.mark.parametrize("name", ["array.npy", "list.parquet", "table.csv"])
    def test_ranks_together_hold_the_larger_batch(self, tmp_path, monkeypatch, name):
        use_small_blocks(monkeypatch)
        path = write(tmp_path, name, *sample())

        def labels(**options):
            loader = StateLoader(path, label=-1, shuffle=True, **options)
            return [batch.tolist() for _, batch in loader]

        ranks = [labels(batch_size=8, rank=rank, world_size=3) for rank in range(3)]
        together = [sorted(a + b + c) for a, b, c in zip(*ranks, strict=True)]
        assert together == [sorted(batch) for batch in labels(batch_size=24)]

    def test_rows_that_cannot_be_shared_are_reported(self, path):
        with pytest.warns(UserWarning, match=r"1 row\(s\) are left out"):
            assert len(raw(path, features="x", batch_size=1, rank=0, world_size=3)) == 33
        with pytest.raises(ValueError, match="cannot be shared among 101 ranks"):
            raw(path, features="x", rank=0, world_size=101)


class TestBackground:
    def test_reads_ahead_but_only_so_far(self):
        made, is_ahead = [], threading.Event()

        def produce(_):
            for item in range(100):
                made.append(item)
                if item == 3:
                    is_ahead.set()
                yield item

        items = prefetched(produce, 3)
        assert next(items) == 0
        assert is_ahead.wait(30)
        items.close()
        assert made == [0, 1, 2, 3]

    def test_an_error_comes_after_the_rows_before_it(self, tmp_path):
        table = pa.table({"x": [[3, 4]] * 4})
        pq.write_table(table, tmp_path / "a.parquet")
        pq.write_table(table, tmp_path / "b.parquet")
        loader = StateLoader(tmp_path, batch_size=4)
        (tmp_path / "b.parquet").write_bytes(b"cut short")
        batches = iter(loader)
        assert_allclose(next(batches), unit([[3, 4]] * 4, 2), atol=1e-6)
        with pytest.raises(ValueError, match=r"b\.parquet is truncated"):
            next(batches)

    def test_a_mapped_file_that_shrank(self, tmp_path):
        loader = StateLoader(write(tmp_path, "array.npy", *sample(5000)))
        os.truncate(tmp_path / "array.npy", 200)
        with pytest.raises(ValueError, match="truncated"):
            list(loader)

    @pytest.mark.skipif(not hasattr(psutil.Process, "num_fds"), reason="needs POSIX")
    @pytest.mark.parametrize("shuffle", [False, True])
    @pytest.mark.parametrize("name", READABLE)
    def test_leaving_early_leaves_nothing(self, tmp_path, monkeypatch, request, name, shuffle):
        gc.disable()  # Nothing may wait for the collector.
        request.addfinalizer(gc.enable)
        use_small_blocks(monkeypatch)
        path = write(tmp_path, name, *sample(300))
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
        loader = StateLoader(path, label=-1, batch_size=2, shuffle=shuffle, encode=False)
        threads = set(threading.enumerate())
        list(loader)  # Whatever a library opens once, it has now opened.
        descriptors = psutil.Process().num_fds()
        for _batch in loader:
            assert set(threading.enumerate()) > threads
            break
        assert set(threading.enumerate()) <= threads
        assert psutil.Process().num_fds() <= descriptors
        assert list(tmp_path.iterdir()) == [path]


_MEASURE = """
import re, sys, numpy, qdp, qdp.data

def status(key):
    return int(re.search(key + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) >> 10

qdp.encode(numpy.ones((2, 2), "f4"))
for path, qubits, shuffle in zip(*[iter(sys.argv[1:])] * 3):
    with open("/proc/self/clear_refs", "w") as peak:
        peak.write("5")
    before = status("VmRSS")
    rows = sum(map(len, qdp.data.StateLoader(path, int(qubits), shuffle=bool(shuffle))))
    print(rows, status("VmHWM") - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.slow
def test_memory_stays_far_below_the_data(tmp_path):
    rows = np.random.default_rng(0).random((100_000, 1024), np.float32)  # 391 MiB
    table = pa.table({"x": pa.FixedSizeListArray.from_arrays(rows.ravel(), 1024)})
    np.save(tmp_path / "t.npy", rows)
    np.save(tmp_path / "narrow.npy", rows[:, :2])
    pq.write_table(table, tmp_path / "t.parquet", compression="none", use_dictionary=False)
    with pa.ipc.new_file(tmp_path / "t.arrow", table.schema) as writer:
        writer.write_table(table)
    jobs = [(name, "10", "") for name in ("narrow.npy", "t.npy", "t.arrow", "t.parquet")]
    arguments = [word for job in [*jobs, ("t.npy", "10", "shuffle")] for word in job]
    command = [sys.executable, "-c", _MEASURE, *arguments]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    for file in tmp_path.iterdir():
        file.unlink()
    assert output.returncode == 0, output.stderr
    counts, peaks = np.array(output.stdout.split(), int).reshape(-1, 2).T
    assert counts.tolist() == [100_000] * 5
    assert peaks.max() < 250, peaks


def test_on_a_gpu_only_the_reading_thread_waits_for_bad_rows(tmp_path, mocker, monkeypatch):
    """The streams are mocks, and the rows stay on the host."""
    for name in ("set_device", "Stream", "stream", "current_stream"):
        mocker.patch.object(torch.cuda, name)
    mocker.patch.object(torch.Tensor, "record_stream")
    monkeypatch.setattr("qdp.data.loader.checked_device", torch.device)
    monkeypatch.setattr("qdp.data.transfer.Sender._upload", lambda _, array: torch.tensor(array))
    rows, calls = np.ones((1000, 4), np.float32), set()
    np.save(tmp_path / "x.npy", rows)
    loader = StateLoader(tmp_path / "x.npy", device="cuda:0")

    caller = threading.current_thread()

    def encode(*args, validate=True):
        calls.add((threading.current_thread() is caller, validate))
        return qdp.encode(*args, validate=validate)

    monkeypatch.setattr("qdp.data.encoder.encode", encode)
    assert torch.equal(torch.cat(list(loader)), torch.full((1000, 4), 0.5 + 0j))
    assert calls == {(True, False), (False, True)}
    rows[777] = 0
    np.save(tmp_path / "y.npy", rows)
    with pytest.raises(ValueError, match=r"y\.npy.* 777"):
        list(StateLoader(tmp_path / "y.npy", device="cuda:0"))
