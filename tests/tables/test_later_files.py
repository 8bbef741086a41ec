"""Rows to predict or to test on are read as the training table was."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from robusta_cli.errors import DataError
from robusta_cli.tables.later_files import read_batches, read_rows, with_natives
from robusta_cli.tables.prepare import prepare
from robusta_cli.tables.read import options as limits
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.tables.schema import Feature, Schema

PLAIN = "a,b,label\n" + "".join(f"{i * 1.5},k{i % 3},{'xy'[i % 2]}\n" for i in range(40))
GERMAN = "a;flag;label\n" + "".join(
    f"{i + 1}.000,5 kg;{i % 3 % 2},0;{'xy'[i % 2]}\n" for i in range(40)
)


@pytest.fixture
def trained(saved):
    def trained(content, **options):
        return prepare(saved(content, "train"), TableOptions(**{"target": "label", **options}))

    return trained


@pytest.fixture
def later(saved):
    def later(prepared, content, features=(0,), ids=(), reading=None, **options):
        reading = json.loads(json.dumps(reading or prepared.reading))
        schema = prepared.table.schema.subset(features)
        batches = list(read_batches(schema, saved(content), reading, TableOptions(**options), ids))
        rows = pd.concat([pd.concat([each.frame, each.ids], axis=1) for each in batches])
        return [[None if pd.isna(x) else x for x in row] for row in rows.to_numpy(object)]

    return later


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("A,z\n,\n1,x\n\n,\n-,y\n,\n", [None, 1, None, None, None]),
        ('a,z\n , \n1,"x\ny"\n,\n', [None, 1, None]),
        ("a\tz\n1\tx\n\t\n2\ty\n", [1, None, 2]),
        ('a\n1\n\n2\n""\n\n', [1, None, 2, None]),
        ("a\r\r\n1\r\r\n2\r\r\n", [1, 2]),
        ("a,z\n,\n", [None]),
    ],
)
def test_every_row_gets_an_answer(trained, later, content, expected):
    assert later(trained(PLAIN), content) == [[value] for value in expected]


@pytest.mark.parametrize("seed", range(10))
def test_chunks_change_nothing_and_ids_stay_as_typed(trained, later, monkeypatch, seed):
    prepared = trained(PLAIN)
    monkeypatch.setattr("robusta_cli.tables.read.delimited.BLOCK_SIGNS", 1)
    monkeypatch.setattr(limits, "MAX_ROWS", 10)  # rows that are not kept need no limit
    rng = np.random.default_rng(seed)
    ids = rng.choice(["007", "1e3", "NA", "", "a, b", "1.50"], 3000).astype(object)
    ids[rng.integers(3000)] = "two\nlines" if seed % 2 else "x"
    values = [None if x < -1 else x for x in rng.normal(size=3000).tolist()]
    content = pd.DataFrame({"key": ids, "a": values}).to_csv(index=False)
    assert later(prepared, content, ids=["key"]) == list(map(list, zip(values, ids, strict=True)))
    with pytest.raises(DataError, match="'a', data row 3001: 'high' is not a number"):
        later(prepared, content + "x,high\n")


def test_the_decimal_mark_is_remembered(trained, later):
    german, plain = trained(GERMAN), trained(PLAIN)
    assert later(german, "a;flag\n4,900;1,0\n", (0, 1)) == [[4.9, 1]]
    assert later(german, "a\n4.900\n") == [[4900]]
    assert later(german, "a\n4.900\n", decimal="point") == [[4.9]]
    assert later(german, "a\n4.900\n1.5\n") == [[4.9], [1.5]]
    assert later(plain, "a;z\n4,5;1\n") == [[4.5]]
    for prepared, cell in ((plain, "4,900"), (trained(GERMAN.replace(".000", "")), "4.900")):
        with pytest.raises(DataError, match="decimal="):
            later(prepared, f"a;z\n{cell};1\n")


def test_units_are_remembered(trained, later, saved):
    prepared = trained(GERMAN)
    assert later(prepared, "a;z\n12 kg;1\n13;1\n14kg;1\n") == [[12], [13], [14]]
    assert later(prepared, f"a;z\n{prepared.table.given.notation.spell('a', 1.125)};1\n") == [
        [1.125]
    ]
    with pytest.raises(DataError, match=r"row 2: '2000 g' is in g, but .* in kg"):
        later(prepared, "a;z\n1 kg;1\n2000 g;1\n")
    with pytest.raises(DataError, match=r"is in kg, but .* without a unit"):
        later(trained(PLAIN), "a,z\n1 kg,1\n")
    with pytest.raises(DataError, match="is in g"):
        trained(GERMAN, test=saved(GERMAN.replace("kg", "g")))
    first_format = {"had_header": True, "missing": [], "not_missing": []}
    assert later(prepared, "a,z\n2000 g,1\n", reading=first_format) == [[2000]]


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_a_frames_cells_are_read_like_a_files(trained, make):
    prepared = trained(GERMAN, missing="-999,lost")
    frame = make({"flag": [1, None, -999], "a": ["1.200 kg", None, "lost"], "other": [1, 2, 3]})
    expected = [[1200, 1], [np.nan, np.nan], [np.nan, np.nan]]
    np.testing.assert_equal(
        read_rows(prepared.table.schema, frame, prepared.reading).to_numpy(), expected
    )
    with pytest.raises(DataError, match=r"in g, but .* in kg"):
        read_rows(prepared.table.schema, make({"a": ["5 g"], "flag": [0]}), prepared.reading)


def test_a_true_number_among_text_keeps_its_point(trained):
    prepared = trained(GERMAN)
    frame = pd.DataFrame({"a": [1.234, "1,5 kg"], "flag": 0})
    assert read_rows(prepared.table.schema, frame, prepared.reading)["a"].tolist() == [1.234, 1.5]


def test_source_rows_lead_back_to_the_cells_as_typed(trained, saved):
    content = PLAIN.replace("\n3.0,", "\n,,\n\n9,k0,\n3.00,")
    prepared = trained(content, test=saved("label,b,a\n,,\nx,K1,07\n"))
    assert prepared.source_rows[[0, 2, 40]].tolist() == [0, 4, 1]
    typed = prepared.table.given.as_typed([40, 2])
    assert typed.to_numpy().tolist() == [["07", "K1", "x"], ["3.00", "k2", "x"]]
    assert typed.index.tolist() == [1, 4]
    assert prepared.table.given.as_typed([]).shape == (0, 3)


def test_sparse_files_need_not_mention_every_column(trained, later):
    prepared = trained("".join(f"{i % 2} 1:{i / 3} 9:{i / 7}\n" for i in range(40)))
    assert later(prepared, "1 1:2\n0\n", (0, 1), ids=["label"]) == [[2, 0, "1"], [0, 0, "0"]]
    assert later(trained(PLAIN), '{"a": 2}\n', (0, 1)) == [[2, None]]


def test_a_later_file_without_a_header_lines_up_by_its_width(trained, later):
    prepared = trained(PLAIN.partition("\n")[2], target="2")
    for content in ("0.5,k1,x\n", "0.5,x\n", "0.5,,x\n"):
        assert later(prepared, content, (1, 0)) == [["x", 0.5]]
    with pytest.raises(DataError, match="unclear which are which"):
        later(prepared, "0.5\n", (1, 0))


def test_a_matrix_lines_up_by_position_and_its_labels_by_name(tmp_path):
    path = tmp_path / "table.npz"
    np.savez(path, X=np.random.default_rng(0).random((40, 2)), y=np.arange(40) % 2)
    prepared = prepare(path, TableOptions(target="y", test=path))
    assert prepared.table.y[prepared.test].tolist() == [0, 1] * 20


def test_levels_go_back_as_a_frame_writes_them():
    levels = {"kind": ("tcp", "udp"), "flag": ("false", "true"), "port": ("22", "80")}
    schema = Schema([Feature(name, "category", levels[name]) for name in levels])
    frame = pd.DataFrame({"kind": ["TCP", "new"], "flag": [True, True], "port": [80, 80]})
    schema = with_natives(schema, frame)
    np.testing.assert_equal(schema.values(frame), [[0, 1, 1], [np.nan, 1, 1]])
    expected = pd.DataFrame({"kind": ["TCP", "udp"], "flag": [False, True], "port": [22, 80]})
    pd.testing.assert_frame_equal(schema.frame(np.array([[0.0, 0, 0], [1, 1, 1]])), expected)
