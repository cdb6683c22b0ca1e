"""Every format gives the rows that were saved, or says why not."""

import gzip
import ntpath
import os
import pickle
import uuid
from pathlib import Path
from types import SimpleNamespace

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from data_files import (
    READABLE,
    WRITERS,
    content,
    gather,
    raw,
    sample,
    unit,
    use_small_blocks,
    write,
)
from numpy.testing import assert_allclose, assert_array_equal

from qdp.data import StateLoader
from qdp.data.file_set import read_rows

SHARED = Path(__file__).parents[2] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared/data is absent")


@pytest.fixture
def parquet(tmp_path):
    def save(columns, name="t.parquet", **options):
        pq.write_table(pa.table(columns), tmp_path / name, **options)
        return tmp_path / name

    return save


@pytest.fixture
def bucket():
    url = f"memory://{uuid.uuid4().hex}"
    yield url
    fsspec.filesystem("memory").rm(url, recursive=True)


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("name", READABLE)
def test_rows_and_labels(tmp_path, monkeypatch, name, is_large):
    if is_large:
        use_small_blocks(monkeypatch)
    rows, labels = sample()
    path = write(tmp_path, name, rows, labels)
    states, found = gather(StateLoader(path, label=-1, batch_size=7))
    assert_allclose(states, unit(rows, 4), atol=1e-6)
    assert_array_equal(found, labels)
    values, order = raw(path, label=-1, shuffle=True)
    assert_array_equal(values, rows[order.astype(int)])
    assert sorted(order) == list(labels) != list(order)


@pytest.mark.parametrize("name", READABLE)
def test_fsspec_url(bucket, monkeypatch, name):
    use_small_blocks(monkeypatch)
    rows, labels = sample()
    for part in "ab":
        fsspec.filesystem("memory").pipe(f"{bucket}/{part}-{name}", content(name, rows, labels))
    for source, copies in [(f"{bucket}/a-{name}", 1), (bucket, 2), (f"{bucket}/*-*", 2)]:
        assert_array_equal(raw(source, label=-1)[0], np.tile(rows, (copies, 1)))


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "table.csv"])
def test_truncated_file(tmp_path, name):
    whole = content(name, *sample())
    for size in (0, 5, len(whole) // 2 + 3, len(whole) - 13):
        (tmp_path / name).write_bytes(whole[:size])
        with pytest.raises(ValueError, match=f"{name}.*(truncated|corrupt|no rows)"):
            raw(tmp_path / name, label=-1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", WRITERS)
def test_corrupt_bytes_give_rows_or_a_message_naming_the_file(tmp_path, name):
    whole = np.frombuffer(content(name, *sample(20)), np.uint8)
    rng = np.random.default_rng(0)
    for _ in range(int(os.environ.get("QDP_CORRUPTIONS", 15))):
        damaged = whole.copy()
        damaged[rng.integers(len(whole), size=2)] ^= rng.integers(1, 256, 2, np.uint8)
        (tmp_path / name).write_bytes(damaged.tobytes())
        try:
            raw(tmp_path / name, label=-1)
        except (ValueError, MemoryError) as error:
            assert name in str(error)


def test_a_legacy_file_that_torch_refuses_has_its_remedy(tmp_path):
    torch.save(range(3), tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    torch.save(range(3), tmp_path / "new.pt")
    with pytest.raises(ValueError, match=r"legacy format.*save it again"):
        raw(tmp_path / "old.pt")
    with pytest.raises(ValueError, match=r"a dict of tensors\.$"):
        raw(tmp_path / "new.pt")


def test_gzip_checksum_is_verified(tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"3,4\n")[:-8] + bytes(8))
    with pytest.raises(ValueError, match=r"t\.csv\.gz is truncated, corrupt"):
        raw(tmp_path / "t.csv.gz")


class TestSources:
    def test_list_glob_and_folder(self, tmp_path):
        (tmp_path / "sub").mkdir()
        for name, value in [("b.npy", 2), ("a.npy", 1), ("sub/c.npy", 3), (".hidden.npy", 9)]:
            np.save(tmp_path / name, [[value, 0]])
        for name in ("_SUCCESS", "README.txt"):
            (tmp_path / name).write_text("not data")
        assert read_rows(tmp_path)[:, 0].tolist() == [1, 2, 3]
        assert read_rows(tmp_path / "*.npy")[:, 0].tolist() == [1, 2]
        assert read_rows([tmp_path / "b.npy", str(tmp_path / "a.npy")])[:, 0].tolist() == [2, 1]
        (tmp_path / "more.xlsx").touch()
        with pytest.warns(UserWarning, match="skipped 'more.xlsx'"):
            read_rows(tmp_path)

    @pytest.mark.parametrize("name", ["a[1].csv", "a*.csv", "it's; --.csv", "a::b é.csv"])
    def test_a_name_stays_text(self, tmp_path, name):
        if os.name == "nt" and {"*", ":"} & set(name):
            pytest.skip("Windows allows no such name")
        (tmp_path / "a1.csv").write_text("9,9\n")
        (tmp_path / name).write_text("3,4\n")
        assert read_rows(tmp_path / name).tolist() == [[3, 4]]

    def test_a_vague_name_counts_in_a_folder_only_alone(self, tmp_path):
        (tmp_path / "wdbc.data").write_text("7,M,3,4\n")
        (tmp_path / "wdbc.names").write_text("1. Title: a data set\n")
        assert raw(tmp_path, features="2:").tolist() == [[3, 4]]
        (tmp_path / "t.csv").write_text("5,12\n")
        with pytest.warns(UserWarning, match="skipped 'wdbc.data'"):
            assert raw(tmp_path).tolist() == [[5, 12]]

    @pytest.mark.parametrize(
        ("name", "format"),
        [
            ("table.csv", "CSV"),
            ("list.parquet", "parquet"),
            ("list.arrow", "arrow"),
            ("array.npy", ".npy"),
            ("named.npz", "npz"),
            ("dict.pt", "pt"),
            ("rows-idx2-float", "idx"),
        ],
    )
    def test_format_overrides_the_name(self, tmp_path, name, format):
        rows, labels = sample()
        for other in ("digits.tra", "wrong.pq"):
            (tmp_path / other).write_bytes(content(name, rows, labels))
            assert_array_equal(raw(tmp_path / other, label=-1, format=format)[0], rows)
        assert len(raw(tmp_path, label=-1, format=format)[0]) == 2 * len(rows)

    def test_only_names_below_the_folder_hide_a_file(self, tmp_path, monkeypatch):
        folder = tmp_path / ".cache" / "_mnist"
        (folder / ".git").mkdir(parents=True)
        np.save(folder / "a.npy", [[3, 4]])
        np.save(folder / ".git" / "b.npy", [[9, 9]])
        assert read_rows(folder).tolist() == read_rows(folder / "*").tolist() == [[3, 4]]
        windows = SimpleNamespace(**{**vars(os), "sep": "\\"})
        windows.path = SimpleNamespace(abspath=ntpath.normpath, expanduser=ntpath.expanduser)
        monkeypatch.setattr("qdp.data.files.os", windows)
        assert read_rows(str(folder).replace("/", "\\")).tolist() == [[3, 4]]

    def test_bad_sources(self, tmp_path):
        for source in (tmp_path / "gone.csv", tmp_path / "*.csv", tmp_path, ""):
            with pytest.raises(FileNotFoundError, match="Check the path"):
                StateLoader(source)
        (tmp_path / "t.tra").touch()
        with pytest.raises(ValueError, match=r"t\.tra has no known extension.*format="):
            StateLoader(tmp_path / "t.tra")
        with pytest.raises(TypeError, match=r"use qdp\.encode"):
            StateLoader(np.ones((2, 2)))

    def test_files_line_up_by_column_name(self, parquet, tmp_path):
        parquet({"a": [1], "b": [2]}, "1.parquet")
        parquet({"B": [4.5], "a": [3.0]}, "2.parquet")
        parquet({"a": pa.array([], "int8")}, "3.parquet")
        assert read_rows(tmp_path).tolist() == [[1, 2], [3, 4.5]]
        parquet({"a": [1], "c": [2]}, "4.parquet")
        with pytest.raises(ValueError, match=r"4\.parquet and .*1\.parquet differ in .*'b', 'c'"):
            read_rows(tmp_path)

    def test_files_of_two_widths(self, tmp_path):
        np.save(tmp_path / "a.npy", np.ones((1, 2)))
        np.save(tmp_path / "b.npy", np.ones((1, 3)))
        with pytest.raises(ValueError, match=r"b\.npy has 3 features a row, but .*a\.npy has 2"):
            StateLoader(tmp_path)


class TestColumns:
    @pytest.mark.parametrize(
        ("features", "expected"),
        [
            (["c", "a"], [3, 1]),
            (" B", [2]),
            ([0, -1], [1, 4]),
            (slice(1, 3), [2, 3]),
            (np.array([2, 0]), [3, 1]),
            ("a,2:", [1, 3, 4]),
            ("0", [4]),
        ],
    )
    def test_choice(self, parquet, features, expected):
        path = parquet({"a": [1], "b": [2], "c": [3], "0": [4]})
        assert raw(path, features=features).tolist() == [expected]

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({}, "column 'name' holds text"),
            ({"label": "nome"}, "no column 'nome'. Choose from 'a', 'name'"),
            ({"features": [2]}, "no column 2. Give a position from 0 to 1"),
            ({"features": "a", "label": 0}, "also among the features"),
            ({"features": []}, "none is left as a feature"),
        ],
    )
    def test_bad_choice(self, parquet, options, message):
        with pytest.raises(ValueError, match=message):
            StateLoader(parquet({"a": [1], "name": ["x"]}), **options)

    def test_a_list_beside_other_columns_needs_a_choice(self, parquet):
        path = parquet({"x": [[3, 4]], "id": [7]})
        with pytest.raises(ValueError, match="Say which to encode"):
            StateLoader(path)
        assert raw(path, features=["x", "id"]).tolist() == [[3, 4, 7]]

    def test_pandas_index_is_no_feature(self, tmp_path):
        pd.DataFrame({"a": [3, 5, 8]}, index=[10, 2, 30]).to_parquet(tmp_path / "t.parquet")
        assert read_rows(tmp_path / "t.parquet").tolist() == [[3], [5], [8]]

    def test_classes_are_sorted_over_all_files(self, parquet, tmp_path):
        parquet({"x": [1, 2], "y": pa.array(["pear", "fig"]).dictionary_encode()}, "a.parquet")
        (tmp_path / "b.csv").write_text("x,y\n3,apple\n")
        np.savez(tmp_path / "c.npz", x=[4], y=["fig"])
        loader = StateLoader(tmp_path, label="y")
        assert loader.classes == ["apple", "fig", "pear"]
        labels = gather(loader)[1]
        assert (labels.tolist(), labels.dtype) == ([2, 1, 0, 1], np.int64)

    @pytest.mark.parametrize("twin", ["CAFÉ", "cafe\u0301", "café.", "café "])
    def test_lookalike_classes_are_reported(self, parquet, twin):
        with pytest.warns(UserWarning, match="are read as two classes"):
            StateLoader(parquet({"x": [1, 2], "y": ["café", twin]}), label="y")

    @pytest.mark.parametrize("labels", [["a", None], [1, None], [0.5, np.nan]])
    def test_a_missing_label_is_never_filled(self, parquet, labels):
        with pytest.raises(ValueError, match=r"t\.parquet: row 1 .*Give the row a label"):
            raw(parquet({"x": [1, 2], "y": labels}), label="y", nulls="zero")

    def test_vector_labels(self, parquet):
        path = parquet({"x": [1, 2], "y": [[0, 1], [1, 0]]})
        assert raw(path, label="y")[1].tolist() == [[0, 1], [1, 0]]


class TestArrow:
    @pytest.mark.parametrize(
        ("column", "filled"),
        [
            ([[3, 4], None, [5, 12]], [[3, 4], [0, 0], [5, 12]]),
            ([[3, 4], [1, None], None], [[3, 4], [1, 0], [0, 0]]),
            ([[[3], [4]], [None, [1]], [[5], [12]]], [[3, 4], [0, 1], [5, 12]]),
            ([1.5, None, 2.5], [[1.5], [0], [2.5]]),
        ],
    )
    def test_null(self, parquet, column, filled):
        path = parquet({"x": column})
        with pytest.raises(ValueError, match=r"t\.parquet: row 1 has a null in column 'x'"):
            raw(path)
        assert raw(path, nulls="zero").tolist() == filled

    def test_nulls_before_the_first_list(self, parquet):
        path = parquet({"x": [None] * 9 + [[3, 4]]})
        assert raw(path, nulls="zero").tolist() == [[0, 0]] * 9 + [[3, 4]]

    @pytest.mark.parametrize("before", [1, 90])
    def test_ragged(self, parquet, monkeypatch, before):
        use_small_blocks(monkeypatch)
        path = parquet({"x": [[3, 4]] * before + [[1, 2, 2], [1]]})
        with pytest.raises(ValueError, match=rf"t\.parquet: row {before} has 3 values.* has 2"):
            raw(path, nulls="zero")

    def test_tensor_extension(self, parquet):
        images = np.arange(12.0).reshape(3, 2, 2)
        path = parquet({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(images)})
        assert_array_equal(raw(path), images.reshape(3, 4))

    def test_large_row_group_of_many_columns(self, parquet, monkeypatch):
        use_small_blocks(monkeypatch)
        monkeypatch.setattr("qdp.data.formats.parquet.LARGE_GROUP_BYTES", 1000)
        rows, _ = sample(11, 70)
        names = pa.array(list("abcabcabcab")).dictionary_encode()
        path = parquet({**{f"x{i}": c.copy() for i, c in enumerate(rows.T)}, "y": names})
        values, labels = raw(path, label="y")
        assert_array_equal(values, rows)
        assert_array_equal(labels, np.arange(11) % 3)


class TestArrays:
    @pytest.mark.parametrize("dtype", ["?", "u1", "u2", ">i4", "f2", ">f8", "g", "c8"])
    @pytest.mark.parametrize("order", "CF")
    def test_later_axes_are_flattened(self, tmp_path, monkeypatch, dtype, order):
        use_small_blocks(monkeypatch)
        images = (np.arange(240).reshape(40, 2, 3) % 7).astype(dtype, order=order)
        np.save(tmp_path / "t.npy", images)
        assert_array_equal(raw(tmp_path / "t.npy"), images.reshape(40, 6))

    def test_file_of_labels(self, tmp_path):
        np.save(tmp_path / "x.npy", [[3, 4], [5, 12]])
        np.save(tmp_path / "y.npy", ["dog", "cat"])
        assert raw(tmp_path / "x.npy", label=tmp_path / "y.npy")[1].tolist() == [1, 0]
        np.save(tmp_path / "y.npy", [1, 2, 3])
        with pytest.raises(ValueError, match=r"y\.npy has 3 rows, but .*x\.npy has 2"):
            StateLoader(tmp_path / "x.npy", label=tmp_path / "y.npy")

    def test_appended_arrays_are_not_lost(self, tmp_path):
        with open(tmp_path / "t.npy", "wb") as stream:
            np.save(stream, [[3, 4]])
            np.save(stream, [[5, 12]])
        with pytest.raises(ValueError, match="takes 16 bytes, not"):
            StateLoader(tmp_path / "t.npy")

    def test_bfloat16_tensor_with_a_gradient(self, tmp_path):
        torch.save(torch.tensor([[3.0, 4.0]]).bfloat16().requires_grad_(), tmp_path / "t.pt")
        assert read_rows(tmp_path / "t.pt").tolist() == [[3, 4]]

    @pytest.mark.parametrize("name", ["t.npy", "t.npz", "t.pt"])
    def test_objects_are_never_unpickled(self, tmp_path, name):
        class MakesAFolder:
            def __reduce__(self):
                return os.mkdir, (str(tmp_path / "unpickled"),)

        objects = np.array([MakesAFolder()])
        {"t.npy": np.save, "t.npz": np.savez, "t.pt": lambda f, x: torch.save(x[0], f)}[name](
            tmp_path / name, objects
        )
        with pytest.raises(ValueError, match="never loaded"):
            raw(tmp_path / name)
        assert not (tmp_path / "unpickled").exists()
        pickle.loads(pickle.dumps(objects))
        assert (tmp_path / "unpickled").exists()


@needs_shared
class TestRealFiles:
    @pytest.mark.parametrize(
        ("name", "message"),
        [
            ("alltypes_plain", "'id' is named as an id"),
            ("byte_stream_split.zstd", None),
            ("byte_stream_split_extended.gzip", "'flba5_plain' holds values of type fixed_size"),
            ("float16_nonzeros_and_nans", "row 0 has a null"),
            ("float16_zeros_and_nans", "row 0 has a null"),
            ("int32_with_null_pages", "row 4 has a null"),
            ("list_columns", "Say which to encode"),
            ("nested_lists.snappy", "Say which to encode"),
            ("null_list", "only null or empty lists"),
            ("nulls.snappy", "holds values of type struct"),
            ("old_list_structure", None),
            ("repeated_primitive_no_list", "Say which to encode"),
        ],
    )
    def test_parquet_conformance(self, name, message):
        path = SHARED / "parquet" / f"{name}.parquet"
        columns = pq.read_table(path).to_pydict()
        if message:
            with pytest.raises(ValueError, match=f"{name}.*{message}"):
                raw(path)
        else:
            assert len(raw(path)) == pq.read_metadata(path).num_rows
        for column, cells in columns.items():
            try:
                if any(isinstance(cell, bytes) for cell in cells):
                    raise TypeError
                expected = np.array([0 if cell is None else cell for cell in cells], float)
            except (TypeError, ValueError):
                expected = np.empty(0)
            if expected.size:
                found = raw(path, features=column, nulls="zero")
                assert_allclose(found, expected.reshape(len(cells), -1), rtol=1e-15)
            else:
                with pytest.raises(ValueError, match=f"{name}.*column '{column}'"):
                    raw(path, features=column, nulls="zero")

    def test_mnist(self):
        images = SHARED / "mnist" / "t10k-images-idx3-ubyte.gz"
        rows, labels = raw(images, label=SHARED / "mnist" / "t10k-labels-idx1-ubyte.gz")
        assert (rows.shape, rows.dtype) == ((10_000, 784), np.uint8)
        assert rows.tobytes() == gzip.decompress(images.read_bytes())[16:]
        assert np.bincount(labels)[:2].tolist() == [980, 1135]

    def test_mnist_principal_components(self):
        path = SHARED / "mnist-pca" / "mnist_3-5_10d_train.csv"
        assert_array_equal(np.column_stack(raw(path, label=-1)), np.loadtxt(path, delimiter=","))
