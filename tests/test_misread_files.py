"""Files that could be misread in silence give their right values, or a message with the remedy."""

import decimal
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from data_files import raw, sample
from pyarrow import feather

from qdp.data import StateLoader

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:Feather V1")

TABLE_WRITERS = {
    "t.csv": lambda frame, path: frame.to_csv(path, index=False),
    "t.parquet": lambda frame, path: frame.to_parquet(path),
    "t.feather": lambda frame, path: frame.to_feather(path),
    "t.npz": lambda frame, path: np.savez(path, **{name: frame[name] for name in frame}),
}


@pytest.fixture
def text(tmp_path):
    def save(content, name="t.csv"):
        (tmp_path / name).write_text(content, encoding="utf-8")
        return tmp_path / name

    return save


@pytest.fixture
def arrow(tmp_path):
    def save(**columns):
        table = pa.table(columns)
        with pa.ipc.new_file(tmp_path / "t.arrow", table.schema) as writer:
            writer.write_table(table)
        return tmp_path / "t.arrow"

    return save


class TestRowNumbers:
    @pytest.mark.parametrize("file", TABLE_WRITERS)
    @pytest.mark.parametrize(
        "name", ["Id", "Unnamed: 0", "index", "PassengerId", "user_id", "S.No"]
    )
    def test_by_name(self, name, file, tmp_path):
        frame = pd.DataFrame({name: [1, 7], "x": [3, 3], "y": [4, 4]})
        TABLE_WRITERS[file](frame, tmp_path / file)
        with pytest.raises(ValueError, match=f"'{name}'.*row index.*features="):
            StateLoader(tmp_path / file)
        assert raw(tmp_path / file, features="1:").tolist() == [[3, 4]] * 2
        assert raw(tmp_path / file, label=name)[0].tolist() == [[3, 4]] * 2
        assert raw(tmp_path / file, features=":").tolist() == [[1, 3, 4], [7, 3, 4]]

    @pytest.mark.parametrize("shuffle", [False, True])
    @pytest.mark.parametrize("file", TABLE_WRITERS)
    def test_by_counting_under_any_name(self, file, shuffle, tmp_path):
        TABLE_WRITERS[file](pd.DataFrame({"x": 3, "Nummer": range(5, 25)}), tmp_path / file)
        with pytest.raises(ValueError, match=r"'Nummer' counts 5, 6, ….*features="):
            raw(tmp_path / file, shuffle=shuffle)

    def test_by_counting_with_no_header(self, text):
        with pytest.raises(ValueError, match=r"column 0 counts 1, 2, ….*features="):
            raw(text("".join(f"{row},3,4\n" for row in range(1, 20))))

    def test_features_that_only_look_alike(self, text):
        rows = "".join(f"{row % 12},2,3,4,5\n" for row in range(20))
        assert raw(text("hour,acid,refractive index,NO,RAPID\n" + rows)).shape == (20, 5)


class TestHeadersOfNumbers:
    @pytest.mark.parametrize(
        ("header", "body", "label"),
        [
            ("400.5,410.5,kind", "1,2,a\n4,5,b\n", -1),
            ("400.5,410.5,kind", "1,2,0\n4,5,1\n", -1),
            ("variety,3,2", "a,1,2\nb,4,5\n" * 6, 0),
            ("400,410,420", "1,2,3\n4,5,5\n" * 6, None),
            ("0,1,kind", "1,2,a\n4,5,b\n", -1),
        ],
    )
    def test_one_is_questioned(self, header, body, label, text):
        path = text(f"{header}\n{body}")
        with pytest.raises(ValueError, match=r"the first row.*header=True.*header=False"):
            StateLoader(path, label=label)
        for is_header in (True, False):
            rows = raw(path, features=[1], header=is_header)
            assert len(rows) == body.count("\n") + (not is_header)

    @pytest.mark.parametrize("content", ["1,2,c\n1,2,a\n4,5,b\n", "3,4,a\n" + "1,2,a\n4,5,b\n" * 9])
    def test_a_first_row_like_the_others_is_data(self, content, text):
        assert len(raw(text(content), label=-1)[0]) == content.count("\n")


class TestLostRows:
    @pytest.mark.parametrize("has_header", [True, False])
    @pytest.mark.parametrize("row", [0, 1, 2])
    def test_a_missing_value_in_a_lone_column(self, row, has_header, tmp_path):
        values = [None if index == row else 7.0 for index in range(3)]
        pd.DataFrame({"x": values}).to_csv(tmp_path / "t.csv", index=False, header=has_header)
        with pytest.raises(ValueError, match=f"row {row} .*an empty cell"):
            raw(tmp_path / "t.csv")
        assert raw(tmp_path / "t.csv", nulls="zero")[:, 0].tolist() == [v or 0 for v in values]

    def test_blank_rows_are_still_skipped(self, text):
        assert raw(text("x\n\n3\n  \n4\n")).tolist() == [[3], [4]]
        assert raw(text('x,y\n""\n3,4\n,\n"",""\n5,6\n')).tolist() == [[3, 4], [5, 6]]

    @pytest.mark.parametrize("mark", "\t,")
    def test_a_quote_that_closes_on_a_later_row(self, mark, text):
        path = text('x|y|note\n1|2|"big\n3|4|fair\n5|6|6"\n7|8|small\n'.replace("|", mark))
        with pytest.raises(ValueError, match="opens on line 2 and closes only on line 4"):
            raw(path, features=["x", "y"])

    def test_a_cell_of_several_lines_is_one_cell(self, text):
        path = text('x,y,note\n1,2,"big,\nand round"\n7,8,small\n')
        assert raw(path, features=["x", "y"]).tolist() == [[1, 2], [7, 8]]


class TestLayouts:
    @pytest.mark.parametrize(("shape", "order"), [((3, 2), (1, 0)), ((2, 3, 4), (2, 0, 1))])
    def test_a_tensor_with_a_permutation(self, shape, order, arrow):
        stored = np.arange(1, 1 + np.prod(shape))
        kind = pa.fixed_shape_tensor(pa.int64(), shape, permutation=order)
        column = pa.ExtensionArray.from_storage(kind, pa.array([stored] * 2, kind.storage_type))
        expected = stored.reshape(shape).transpose(order).ravel().tolist()
        assert raw(arrow(x=column)).tolist() == [expected] * 2
        assert len(shape) > 2 or expected == [1, 3, 5, 2, 4, 6]

    @pytest.mark.parametrize("source", ["", "/*/*", "/k=*"])
    @pytest.mark.parametrize("keys", [[10, 9], ["b/c", "a"]])
    def test_a_column_in_the_names_of_folders(self, keys, source, tmp_path):
        table = pa.table({"x": [3, 5], "y": [4, 6], "k": keys})
        pq.write_to_dataset(table, tmp_path / "run=1", partition_cols=["k"])
        loader = StateLoader(f"{tmp_path}/run=1{source}", label="k", encode=False)
        ((rows, labels),) = loader
        names = [loader.classes[i] if loader.classes else i for i in labels.tolist()]
        assert dict(zip(names, rows.tolist(), strict=True)) == {keys[0]: [3, 4], keys[1]: [5, 6]}

    def test_such_a_column_is_a_feature_too_and_also_beside_text_files(self, tmp_path):
        for name in "t.csv", "t.parquet":
            for k in 1, 2.5:
                (folder := tmp_path / name[2:] / f"k={k}").mkdir(parents=True)
                TABLE_WRITERS[name](pd.DataFrame({"x": [3], "y": [4]}), folder / name)
            assert raw(tmp_path / name[2:]).tolist() == [[3, 4, 1], [3, 4, 2.5]]

    def test_a_list_of_vectors(self, tmp_path):
        rows = [torch.tensor([1.0, 2, 3]), torch.tensor([4.0, 5, 6])]
        torch.save(rows, tmp_path / "t.pt")
        np.savez(tmp_path / "t.npz", *rows)
        for name in "t.pt", "t.npz":
            with pytest.raises(ValueError, match=r"rows or columns.*stack.*features="):
                StateLoader(tmp_path / name)
            assert raw(tmp_path / name, features=":").tolist() == [[1, 4], [2, 5], [3, 6]]


class TestLongLabels:
    LABELS = (2**53, 2**53 + 1)

    def test_int64_is_exact(self, arrow):
        assert raw(arrow(x=[3, 4], y=self.LABELS), label="y")[1].tolist() == [*self.LABELS]

    def test_any_other_way_is_refused(self, text, arrow, tmp_path):
        def assert_refused(source):
            with pytest.raises(ValueError, match=r"row 0 .*too many digits"):
                raw(source, label="y")

        assert_refused(text("x,y\n3,{}\n4,{}\n".format(*self.LABELS)))
        assert_refused(arrow(x=[3, 4], y=list(map(decimal.Decimal, self.LABELS))))
        assert_refused(arrow(x=[3], y=pa.array([2**63], pa.uint64())))
        assert_refused([arrow(x=[3, 4], y=self.LABELS), text("x,y\n3,0.5\n")])

    def test_a_large_target_is_a_number(self, text):
        assert raw(text("x,y\n3,6e23\n4,1.5\n"), label="y")[1].tolist() == [6e23, 1.5]


class TestSoundFiles:
    def test_categories_as_polars_writes_them(self, arrow):
        names = pa.array(["pear", "fig"], pa.string_view())
        kinds = pa.DictionaryArray.from_arrays(pa.array([0, 1, 0], pa.uint32()), names)
        loader = StateLoader(arrow(x=[3, 4, 5], kind=kinds), label="kind")
        assert loader.classes == ["fig", "pear"] and next(iter(loader))[1].tolist() == [1, 0, 1]

    def test_run_ends(self, arrow, monkeypatch):
        monkeypatch.setattr("qdp.data.formats.arrow_table.rows_per_block", lambda _: 3)
        x, kind = (pa.compute.run_end_encode(v) for v in ([3, 3, 4, 4, 5], list("aabbb")))
        rows, labels = raw(arrow(x=x, kind=kind), label="kind")
        assert rows[:, 0].tolist() == [3, 3, 4, 4, 5] and labels.tolist() == [0, 0, 1, 1, 1]

    def test_feather_1(self, tmp_path):
        feather.write_feather(pa.table({"x": [3.0], "y": [4]}), tmp_path / "t.feather", version=1)
        assert raw(tmp_path / "t.feather").tolist() == [[3, 4]]

    @pytest.mark.parametrize("content", ["−15.5,2e−1\n3,4\n", "x;y\n−15,5;2e−1\n3;4\n"])
    def test_a_typeset_minus(self, content, text):
        assert raw(text(content)).tolist() == [[-15.5, 0.2], [3, 4]]


@pytest.mark.parametrize(
    ("name", "content", "remedy"),
    [
        ("t.mat", b"", "scipy.io.loadmat"),
        ("t.H5", b"", "h5py.File"),
        ("t.xlsx", b"", "save the sheet as CSV"),
        ("t.pkl.gz", b"", "never loaded.*numpy.save"),
        ("cats/1.png", b"", "an image.*PIL.Image.open"),
        ("t.npy", pickle.dumps([1]), "never loaded.*numpy.save"),
        ("t.dat", b"\x89HDF\r\n\x1a\n", "h5py.File"),
        *[(name, b"version https://git-lfs", "git lfs pull") for name in ("t.csv.gz", "t.pq")],
    ],
)
def test_a_file_of_another_kind_has_its_own_remedy(name, content, remedy, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(content)
    for source in tmp_path, tmp_path / name:
        with pytest.raises(ValueError, match=remedy):
            StateLoader(source)


def test_each_pass_has_a_new_order_that_all_ranks_share(tmp_path):
    rows, labels = sample(41)
    np.savez(tmp_path / "t.npz", x=rows, y=labels)
    settings = {"label": "y", "shuffle": True, "drop_last": True, "batch_size": 10}
    loaders = [StateLoader(tmp_path / "t.npz", rank=r, world_size=2, **settings) for r in (0, 1)]

    def one_pass():
        return [label for loader in loaders for _, some in loader for label in some.tolist()]

    passes = [one_pass() for _ in range(4)]
    assert all(len(set(each)) == 40 for each in passes) and len(set(map(tuple, passes))) == 4
    assert {label for each in passes for label in each} == set(labels)
    for loader in loaders:
        loader.set_epoch(1)
    assert one_pass() == passes[1]
