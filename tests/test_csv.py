"""Tables as people and spreadsheets save them."""

import numpy as np
import pytest
from data_files import gather, raw
from numpy.testing import assert_allclose

from qdp.data import StateLoader

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def csv(tmp_path):
    def save(text):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "t.csv"

    return save


@pytest.mark.parametrize(
    "text",
    [
        "x,y,kind\n1.5,2,b\n3,4.25,a\n",
        "x;y;kind\n1.5;2;b\n3;4.25;a",
        "x;y;kind\n1,5;2;b\n3;4,25;a\n",
        'x,y,kind\n"1,5",2,b\n3,"4,25",a\n',
        "x\ty\tkind\n1,5\t2\tb\n3\t4,25\ta\n",
        "x|y|kind\n1.5|2|b\n3|4.25|a\n",
        "\ufeffx,y,kind\r\n1.5,2,b\r\n3,4.25,a\r\n",
        "x,y,kind\r1.5,2,b\r3,4.25,a\r",
        "x,y,kind\r\n1.5,2,b\n3,4.25,a\r\n",
        "\n\nx,y,kind\n\n1.5,2,b\n,,\n  \n3,4.25,a\n\n",
        "Results\n\nx,y,kind\n1.5,2,b\n3,4.25,a\n",
        "Results,,\nExported,2024,\n,,\nx,y,kind\n1.5,2,b\n3,4.25,a\n",
        "Results, final, checked, 2024\nx;y;kind\n1,5;2;b\n3;4,25;a\n",
        "sep=;\nx;y;kind\n1.5;2;b\n3;4.25;a\n",
        "X , Y, KIND\n 1.5 , +2, b\n3, 425E-2 ,a \n",
        '"x","y","kind"\n"1.5","2","b"\n"3","4.25","a"\n',
        "x,y,kind,,\n1.5,2,b,,\n3,4.25,a,,\n",
        "# x,y,kind\n1.5,2,b\n3,4.25,a\n",
        'x, y, kind\n1.5, "2" , "b" \n3,\t4.25,a\n',
        "x y kind\n1.5 2 b\n3 4.25 a\n",
        "   x     y  kind\r\n 1.5     2     b \r\n\r\n   3  4.25     a\r\n",
        "# x y kind\n1.5 2 b\n3 4.25 a\n",
        '"x" "y" "kind"\n1.5 2 "b"\n3 4.25 "a"\n',
        "Results of run 7, final\n\nx y kind\n1.5 2 b\n3 4.25 a\n",
        "# made by hand\n# x y kind\n1.5 2 b\n3 4.25 a\n",
    ],
)
def test_same_table(csv, text):
    for choice in ({"features": ["x", "y"], "label": "kind"}, {"label": -1}):
        rows, labels = raw(csv(text), **choice)
        assert (rows.tolist(), labels.tolist()) == ([[1.5, 2], [3, 4.25]], [1, 0])


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("3,4\n5,12\n", [[3, 4], [5, 12]]),
        ("3,4", [[3, 4]]),
        ("0,2\n2,3\n", [[0, 2], [2, 3]]),
        ("4.4 2.9 -1\n5.9 3.2 1\n", [[4.4, 2.9, -1], [5.9, 3.2, 1]]),
        ("Two flowers\n4.4 2.9 -1\n5.9 3.2 1\n", [[4.4, 2.9, -1], [5.9, 3.2, 1]]),
        ("# 7 8\n3 4\n", [[3, 4]]),
        ("my value\n3\n4\n", [[3], [4]]),
        ("My data\n3.5,4\n", [[3.5, 4]]),
        ("3,4,\n5,12,\n", [[3, 4], [5, 12]]),
        ("1,5;2,0\n3,5;4,0\n", [[1.5, 2], [3.5, 4]]),
        ("a;b\n1,5;2,0\n", [[1.5, 2]]),
        ("x\n1\n\n2\n", [[1], [2]]),
        ("True,False\n2,TRUE\n", [[1, 0], [2, 1]]),
        ("Na,Mg\n1,2\n", [[1, 2]]),
    ],
)
def test_first_row_is_kept(csv, text, rows):
    assert raw(csv(text)).tolist() == rows


def test_types_come_from_every_row(csv):
    path = csv("x,y,t\n" + "3,4,1\n" * 50_000 + "0.3,0.4,0.5\n")
    states, labels = gather(StateLoader(path, label="t", batch_size=10_000))
    assert_allclose(states[-1], [0.6, 0.8])
    assert (len(states), labels[-1]) == (50_001, 0.5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n#N/A,4\n3,4\n", r"row 0 \(line 2\) has the null '#N/A' in column 'x'"),
        ("x,y\n1,2\n\n3,\n", r"row 1 \(line 4\) has an empty cell in column 'y'"),
        ("x,y\n1,2\n1,2\n1,2,3\n1,2,3\n1,2,3\n", r"row 2 \(line 4\) has 3 cell.*header has 2"),
        ("1,2\n1,2\n1,2,3\n1,2,3\n1,2,3\n", r"row 2 \(line 3\) has 3 cell.*first row has 2"),
        ("x,y\n1,2,3\n1,2,3\n", r"row 0 \(line 2\) has 3 cell"),
        ("1,2,3\n1,2,3\n1", r"row 2 \(line 3\) has 1 cell"),
        ("x,y\n" + "1,2\n" * 300 + "1,2,,,5\n", r"row 300 \(line 302\) has 5 cell"),
        ("abc,4\n3,4\n", r"row 0 \(line 1\) holds 'abc' in column 0"),
        ("#DIV/0!,#DIV/0!\n3,4\n", r"row 0 \(line 1\) holds '#DIV/0!'"),
        ("x,y\nfoo,bar\n3,4\n", r"row 0 \(line 2\) holds 'foo' in column 'x'"),
        ("x,y\n3,4\nx,y\n3,4\n", r"row 1 \(line 3\) holds 'x'"),
        ("x,y\n1,cat\n2,dog\n", "column 'y' holds text"),
        ("x;y\n1,500;2\n", "'1,500' in column 'x', which may have a decimal comma"),
        ("x;y\n1,5;1.200\n", "'1.200' in column 'y', in a file with decimal commas"),
        ("x\n1,5\n2,5\n", "decimal comma"),
        (",x,y\n0,3,4\n", "column 0 has no name, so it may be a saved row index"),
        ('x,y\n1,2\n3,"4\n5,6\n', "quote at or after line 3"),
        ("1\t2\t3\n4\t\t5\t6\n", 'row 1 .* has 4 cell.*separator="whitespace"'),
        ("1\t\t2\n4\t\t5\n", 'an empty cell.*separator="whitespace"'),
        ("x\t\ty\n4\t\t5\n", 'has no name.*separator="whitespace"'),
        ("1 500\n2 300\n", 'thousands separator.*separator="whitespace"'),
        ("1,5 2,5\n3,5 4,5\n", 'separator="whitespace"'),
        ("1:2\n3:4\n", "separator="),
        ('"x" "y" "z"\n"1" 3 4 5\n"2" 6 7 8\n', "has 4 cell"),
        ("cat 1\ndog 1 2\ncow 3 4\n", "row 1 .* has 3 cell|holds text"),
        ("age,slope\n28,?\n", r"the null '\?' in column 'slope'"),
        ("x;y\n1,5;.\n", r"holds '\.'"),
        ("area,2020\n3,4\n", "pass header=True"),
        (",0,1\n0,3,4\n1,5,6\n", "header=True, and leave out the row index with features=; if not"),
        ('x,y,z\n1,2,"a\n3,4,"b"\n', "quote at or after line 2"),
        ("x,é\n1,2\n".encode("cp1252"), "Save it as UTF-8"),
        ("x,y\n1,2\n".encode("utf-16"), "Save it as UTF-8"),
        ("x,y\n", "holds no rows"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_message(csv, text, message):
    with pytest.raises(ValueError, match=rf"t\.csv.*{message}"):
        raw(csv(text))


def test_nulls_are_filled_but_short_rows_and_bad_cells_are_not(csv):
    assert raw(csv("x,y\n,4\n3,NA\n"), nulls="zero").tolist() == [[0, 4], [3, 0]]
    assert raw(csv("NA,NA,cat\n3,4,dog\n"), nulls="zero", label=2)[0].tolist() == [[0, 0], [3, 4]]
    for text in ("x,y\n3,4\n3\n", "x,y\n3,4\n3,oops\n"):
        with pytest.raises(ValueError, match="row 1"):
            raw(csv(text), nulls="zero")


def test_quoted_lines_and_row_numbers_across_sheets(csv, monkeypatch):
    monkeypatch.setattr("qdp.data.formats.csv.SHEET_CHARACTERS", 20)
    text = "x,note\n" + "".join(f'{i},"one, ""two""\nthree"\n\n' for i in range(9))
    assert raw(csv(text), features="x").ravel().tolist() == list(range(9))
    with pytest.raises(ValueError, match=r"row 9 \(line 29\) holds 'oops'"):
        raw(csv(text + "oops,\n"), features="x")


def test_whole_labels_are_integers(csv):
    labels = raw(csv("3,1.0\n4,-1e0\n"), label=1)[1]
    assert (labels.tolist(), labels.dtype) == ([1, -1], np.int64)


def test_header_of_numbers(csv):
    assert raw(csv("0,1,target\n0.5,2,7\n"), label="target")[0].tolist() == [[0.5, 2]]
    for text in ("0,1\n0.5,2\n", "0,1,2\n3,4,5\n", "0\n3\n"):
        with pytest.raises(ValueError, match=r"pandas' default header.*header=True"):
            raw(csv(text))
        assert len(raw(csv(text), header=False)) == 2


@pytest.mark.parametrize(
    ("text", "options", "rows"),
    [
        ("0,1,2\n3,4,5\n", {"header": True}, [[3, 4, 5]]),
        ("0,1,2\n3,4,5\n", {"header": False}, [[0, 1, 2], [3, 4, 5]]),
        ("Title\n\n0,1\n3,4\n", {"header": True}, [[3, 4]]),
        (",0,1\n0,3,4\n", {"header": True, "features": "1:"}, [[3, 4]]),
        ("area,2020\n3,4\n", {"header": True, "features": "2020"}, [[4]]),
        ("x\n1,5\n", {"header": False}, [[1, 5]]),
        ("x\n1,5\n", {"separator": ";"}, [[1.5]]),
        ("1:2\n", {"separator": ":"}, [[1, 2]]),
        ("1\t2\n", {"separator": "tab"}, [[1, 2]]),
        ("1\t2\t3\n4\t\t5\t6\n", {"separator": "whitespace"}, [[1, 2, 3], [4, 5, 6]]),
        ("1,5 \t2,5\n", {"separator": "whitespace"}, [[1.5, 2.5]]),
        ("1 500\n", {"separator": " "}, [[1, 500]]),
        ("age,slope\n28,?\n", {"nulls": "zero"}, [[28, 0]]),
        ("?, ?\n28, 1\n", {"nulls": "zero"}, [[0, 0], [28, 1]]),
    ],
)
def test_options_settle_it(csv, text, options, rows):
    assert raw(csv(text), **options).tolist() == rows


@pytest.mark.parametrize("name", ["t.txt", "t.dat", "t.DATA", "t.data.gz"])
@pytest.mark.parametrize("options", [{}, {"fmt": "%9.3f"}, {"header": "a b c"}, {"header": "run"}])
def test_what_savetxt_writes(tmp_path, name, options):
    rows = np.arange(-5, 7).reshape(4, 3) / 8
    np.savetxt(tmp_path / name, rows, **options)
    assert raw(tmp_path / name).tolist() == rows.tolist()


def test_very_wide_rows_and_very_long_cells(csv):
    assert raw(csv("1," * 20_000 + "1\n")).shape == (1, 20_001)
    assert raw(csv(f'x,note\n3,"{"word " * 50_000}"\n'), features="x").tolist() == [[3]]


def test_a_question_mark_as_a_label_is_a_class(csv):
    with pytest.warns(UserWarning, match="among numbers"):
        assert StateLoader(csv("x,y\n3,0\n4,?\n"), label="y").classes == ["0", "?"]


def test_a_word_among_numeric_labels_is_reported(csv):
    with pytest.warns(UserWarning, match="row 1 .* the label 'l' among numbers"):
        assert StateLoader(csv("x,y\n3,0\n4,l\n"), label="y").classes == ["0", "l"]
