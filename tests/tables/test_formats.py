"""Each format but CSV, against what its own tools write."""

import bz2
import gzip
import io
import json

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
import xlwt
from sklearn.datasets import dump_svmlight_file

from robusta_cli.errors import DataError
from robusta_cli.tables.prepare import prepare
from robusta_cli.tables.read.options import TableOptions

MAIL = {"size": [1234.5, -2, None], "city": ["Zürich", "Bonn", "Bonn"], "label": ["a", "b", "b"]}
WORDS = ["plain", "two words", "a, b", "it's", 'say "hi" now', "50%", "{x}", "back\\slash", "été"]
ZEEK = (
    "#separator \\x09\n#set_separator\t,\n#empty_field\t(empty)\n#unset_field\t-\n#path\tconn\n"
    "#fields\tid.resp_p\tservice\tbytes\tparents\tlabel\tdetail\n"
    "#types\tport\tstring\tcount\tset[string]\tstring\tstring\n"
    '53\t"dns\t-\t(empty)\tBenign\t-\n80\t-\t12\tC1,C2\tMalicious\tC&C\n#close\t2024-01-01\n'
)
ZEEK_CELLS = {
    "id.resp_p": [53, 80],
    "service": ['"dns', None],
    "bytes": [None, 12],
    "parents": [None, "C1,C2"],
    "label": ["Benign", "Malicious"],
    "detail": [None, "C&C"],
}


def cells(frame):
    return {name: [None if pd.isna(x) else x for x in column] for name, column in frame.items()}


def written(write, *arguments, **keywords):
    buffer = io.BytesIO()
    write(buffer, *arguments, **keywords)
    return buffer.getvalue()


def random_table(rng):
    rows = int(rng.integers(2, 30))
    numbers = (rng.normal(size=rows) * 10.0 ** rng.integers(-6, 7)).tolist()
    return {
        "x": [None if rng.random() < 0.2 else 0.0 if rng.random() < 0.3 else x for x in numbers],
        str(rng.choice(WORDS)): rng.choice(WORDS, rows).tolist(),
        "class": rng.choice(["no", "yes"], rows).tolist(),
    }


@pytest.mark.parametrize("seed", range(30))
def test_random_arff_round_trips(read, seed):
    rng = np.random.default_rng(seed)
    table = random_table(rng)

    def spell(cell):
        if not isinstance(cell, str):
            return "?" if cell is None else repr(cell)
        quote = rng.choice(["'", '"', ""] if cell.isalpha() else ["'", '"'])
        escaped = cell.replace("\\", "\\\\").replace("'", "\\'").replace('"', '\\"')
        return quote + escaped + quote

    kinds = ["NUMERIC", "{" + ", ".join(map(spell, WORDS)) + "}", "{no,yes} % the label"]
    lines = ["% made up", "@RELATION r"]
    lines += [f"@attribute\t{spell(name)} {kind}" for name, kind in zip(table, kinds, strict=True)]
    lines += ["", "@data"]
    for row in zip(*table.values(), strict=True):
        if rng.random() < 0.3:
            said = [f"{i} {spell(x)}" for i, x in enumerate(row) if x not in (0, WORDS[0], "no")]
            line = "{" + ", ".join(said) + "}"
        else:
            line = rng.choice([",", ", ", "\t", " "]).join(map(spell, row))
        lines.append(line + rng.choice(["", "", ", {0.5}", " % it's, checked", "\n%", ","]))
    content = rng.choice(["\n", "\r\n"]).join(lines).encode()
    assert cells(read(gzip.compress(content) if seed % 2 else content)) == table


def test_arff_declares_categories_and_says_what_became_of_weights(read):
    frame = read(
        "@relation r\n@attribute flag {-1,\n 1}\n@attribute city string\n@attribute x real\n"
        "@data\n1,New York,1.234\n-1,50%,2\n1,Bonn,3,{2}\n"
    )
    assert cells(frame) == {
        "flag": ["1", "-1", "1"],
        "city": ["New York", "50%", "Bonn"],
        "x": [1.234, 2, 3],
    }
    assert isinstance(frame["flag"].dtype, pd.CategoricalDtype)
    assert "weights, such as that on line 9" in frame.attrs["notes"][0]


def test_keel_is_arff_with_ranges_roles_and_null(read):
    frame = read(
        "@relation r\n@attribute Size real[1.0,9.0]\n@attribute Holes integer [0, 9]\n"
        "@attribute Class{positive, negative}\n@inputs Size, Holes\n@output Class\n@data\n"
        "7.5, <null>, positive\n<null>, 0, negative\n"
    )
    expected = {"Size": [7.5, None], "Holes": [None, 0], "Class": ["positive", "negative"]}
    assert cells(frame) == expected


@pytest.mark.parametrize("seed", range(10))
def test_random_logs_round_trip(read, seed):
    table = random_table(np.random.default_rng(seed))
    rows = list(zip(*table.values(), strict=True))
    header = [["#fields", *table], ["#types", "double", "string", "enum"]]
    lines = ["|".join("unset" if x is None else str(x) for x in row) for row in header + rows]
    assert cells(read("#separator \\x7c\n#unset_field|unset\n" + "\n".join(lines))) == table
    records = [{k: x for k, x in zip(table, row, strict=True) if x is not None} for row in rows]
    assert cells(read("\n".join(map(json.dumps, records)))) == table


def test_zeek_logs_may_be_joined_or_labelled_as_in_iot23(read):
    assert cells(read(ZEEK)) == ZEEK_CELLS
    assert cells(read(ZEEK * 2)) == {name: column * 2 for name, column in ZEEK_CELLS.items()}
    lines = ZEEK.splitlines()
    lines[5:9] = ["   ".join(line.rsplit("\t", 2)) for line in lines[5:9]]
    assert cells(read("\n".join(lines))) == ZEEK_CELLS


def test_json_lines_are_flattened_and_may_gain_keys(read, monkeypatch):
    monkeypatch.setattr("robusta_cli.tables.read.line_formats.CHUNK_CELLS", 1)
    frame = read('{"id": {"p": 53}, "ok": true}\n{"ok": false, "ttls": [1, 5], "id": {"p": null}}')
    assert cells(frame) == {"id.p": [53, None], "ok": ["true", "false"], "ttls": [None, "[1,5]"]}


def test_last_is_the_key_that_ends_a_json_line(saved):
    lines = [{**({"a": i / 2} if i else {}), "label": "xy"[i % 2]} for i in range(40)]
    path = saved("// made up\n" + "\n".join(map(json.dumps, lines)))
    assert prepare(path, TableOptions(target="last")).classes == {"x": 20, "y": 20}


def test_times_of_day_are_not_taken_for_libsvm(read):
    frame = read("n,when\n1,2024-01-01 12:30\n2,2024-01-02 13:30\n3,2024-01-02 14:30\n")
    assert list(frame) == ["n", "when"]


@pytest.mark.parametrize("seed", range(8))
def test_random_libsvm_round_trips(read, monkeypatch, seed):
    monkeypatch.setattr("robusta_cli.tables.read.line_formats._LINES_AT_ONCE", 7)
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(30, 6)).round(4) * (rng.random((30, 6)) < 0.4)
    x[-1] = 1
    y, first = rng.choice([-1, 1], 30), seed % 2
    queries = {"query_id": np.arange(30) // 5} if seed & 2 else {}
    buffer = io.BytesIO()
    dump_svmlight_file(x, y, buffer, zero_based=not first, comment="made up", **queries)
    content = buffer.getvalue().replace(b"\n", b" # a remark\r\n" if seed & 4 else b"\n")
    frame = read(bz2.compress(content))
    features = [f"f{index + first}" for index in range(6)]
    assert list(frame) == ["label", *["qid"] * len(queries), *features]
    np.testing.assert_allclose(frame[["label", *features]], np.c_[y, x])


def test_libsvm_indices_that_first_occur_far_down_are_zero_above(read, monkeypatch):
    monkeypatch.setattr("robusta_cli.tables.read.line_formats._LINES_AT_ONCE", 2)
    frame = read("1 1:5\n-1 1:6\n1 0:7 2:8\n")
    assert cells(frame) == {"label": [1, -1, 1], "f0": [0, 0, 7], "f1": [5, 6, 0], "f2": [0, 0, 8]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1 1:2\n-1 2:1\n1 3:1 2:1\n", "Line 3 is not LIBSVM.*omit=3"),
        ("1,2 1:2 2:1\n3 2:1\n", "Line 1 is not LIBSVM's one numeric label"),
        (ZEEK + "1\t2\n", "Line 11 has 2 fields.*omit=11"),
        (ZEEK + "#fields\tother\n", "Line 11 starts a log with other fields"),
        ('{"a": 1}\n{"a": \n', "Line 2 is no JSON object"),
        ("@relation r\n@attribute a relational\n@data\n", "Line 2 is neither"),
        ("@relation r\n@attribute a {x,y\n@data\nx\n", "Line 2 opens a list"),
        ("@relation r\n@attribute a real\n", "@data"),
        ("@relation r\n@attribute a real\n@data\n1,2\n", "Line 4 has 2 values"),
        ("@relation r\n@attribute a real\n@data\n{1 2}\n", "Line 4 is not a valid sparse row"),
    ],
    ids=range(10),
)
def test_a_faulty_line_is_named(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content)


@pytest.mark.parametrize("seed", range(5))
def test_damaged_text_is_read_or_refused_but_never_crashes(read, seed):
    rng = np.random.default_rng(seed)
    samples = [
        ZEEK,
        "@relation r\n@attribute a real\n@attribute b {x,'y z'}\n@data\n1,x\n{1 'y z'},{2}\n",
        "1 qid:1 1:2 3:4\n-1 qid:2 2:1 # c\n",
        '{"a": 1, "b": {"c": [1]}}\n{"a": "x"}\n',
        'a;b;c\n1,5;"x\ny";2 kg\n(3);z;0x1F\n',
    ]
    for sample in samples * 6:
        signs = list(sample)
        for place in rng.integers(len(signs), size=3):
            signs[place] = rng.choice(["", *"\n\t ,;:'\"{}%#@\\-1é"])
        try:
            assert len(read("".join(signs)))
        except DataError as error:
            assert "is damaged" not in str(error), "".join(signs)  # a library's words, not ours


X = np.array([[1.5, 0], [0, 4], [5, 6]])
X_CELLS = {"1": [1.5, 0, 5], "2": [0, 4, 6]}


@pytest.mark.parametrize(
    ("variables", "options"),
    [
        ({"X": X, "Y": [[1], [2], [1]]}, {}),
        ({"Y": np.uint8([1, 2, 1]), "X": scipy.sparse.csc_array(X)}, {"do_compression": True}),
        ({"fea": X.T, "Y": [1, 2, 1], "version": 2}, {}),
        ({"data": {"X": X, "Y": [1, 2, 1]}}, {}),
    ],
)
def test_a_matlab_file_holds_a_matrix_and_labels(read, variables, options):
    content = written(scipy.io.savemat, variables, **options)
    assert cells(read(content)) == {**X_CELLS, "Y": [1, 2, 1]}
    with pytest.raises(DataError, match="damaged"):
        read(content[:150])


def test_matlab_cells_give_names_and_labels(read):
    words = {
        "genes": np.array(["u", "vw"], object),
        "gnd": np.array(["ill", "well", "ill"], object),
    }
    frame = read(written(scipy.io.savemat, {"fea": X, **words}))
    assert cells(frame) == {"u": [1.5, 0, 5], "vw": [0, 4, 6], "gnd": ["ill", "well", "ill"]}


def test_one_of_several_matrices_is_chosen_by_name(read):
    content = written(scipy.io.savemat, {"Xtest": X[:2], "ytest": [7, 8], "X": X, "y": [1, 2, 1]})
    with pytest.raises(DataError, match="sheet="):
        read(content)
    assert cells(read(content, sheet="X")) == {**X_CELLS, "y": [1, 2, 1]}


@pytest.mark.parametrize("sparse", [False, True])
def test_matlab_7_3_is_hdf5_with_transposed_arrays(read, tmp_path, sparse):
    path = tmp_path / "table.mat"
    with h5py.File(path, "w", userblock_size=512) as file:
        if sparse:
            matrix = scipy.sparse.csc_array(X)
            file["X/data"], file["X/ir"] = matrix.data, matrix.indices.astype(np.uint64)
            file["X/jc"], file["X"].attrs["MATLAB_sparse"] = matrix.indptr.astype(np.uint64), 3
        else:
            file["X"] = X.T
        for word in ("ill", "well"):
            file[f"#refs#/{word}"] = np.uint16([[ord(letter)] for letter in word])
            file[f"#refs#/{word}"].attrs["MATLAB_class"] = np.bytes_("char")
        labels = [[file[f"#refs#/{word}"].ref for word in ("ill", "well", "ill")]]
        file.create_dataset("y", data=labels, dtype=h5py.ref_dtype)
    header = b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM"
    assert cells(read(header + path.read_bytes()[128:])) == {**X_CELLS, "y": ["ill", "well", "ill"]}


def test_npz_holds_a_matrix_and_vectors_but_no_pickle(read):
    content = written(np.savez, y=["a", "b"], X=[[1, 2], [3, 4]], feature_names=["u", "v"])
    assert cells(read(content)) == {"u": [1, 3], "v": [2, 4], "y": ["a", "b"]}
    with pytest.raises(DataError, match="one table"):
        read(written(np.savez, X=np.eye(2), y=[1, 2, 3]))
    with pytest.raises(DataError, match="pickle"):
        read(written(np.savez, X=np.eye(2), y=np.array(["a", None])))


def test_parquet_keeps_its_types_and_loses_a_nameless_index(read):
    source = pd.DataFrame({**MAIL, "ok": [True, False, True]}, index=[7, 3, 9])
    assert cells(read(source.to_parquet())) == {**MAIL, "ok": ["true", "false", "true"]}


def test_parquet_keeps_what_pandas_knew(saved):
    frame = pd.DataFrame(
        {
            "region": pd.Categorical(np.arange(40) % 4 * 10),
            "depth": np.float32([-999.9] * 5 + list(range(0, 70, 2))),
            "label": ["a", "b"] * 20,
        },
        index=pd.Index(np.arange(40) ** 2, name="sample"),
    )
    table = prepare(saved(frame.to_parquet()), TableOptions(target="last", missing="-999.9"))
    assert (table.target, list(table.ignored)) == ("label", ["sample"])
    assert table.table.schema.features[0].levels == ("0", "10", "20", "30")
    assert table.table.given.frame["depth"].isna().sum() == 5


def test_a_workbook_gives_its_one_table_and_asks_among_several(read):
    book = openpyxl.Workbook()
    book.active["A1"] = "Notes"
    sheet = book.create_sheet("May")
    for row in [["Mail in May"], [], list(MAIL), *zip(*MAIL.values(), strict=True)]:
        sheet.append([None, *row])
    assert cells(read(written(book.save))) == MAIL
    book.copy_worksheet(sheet)["B4"] = "99"
    with pytest.raises(DataError, match=r"'May', 'May Copy'.*sheet="):
        read(written(book.save))
    assert read(written(book.save), sheet="last")["size"][0] == 99
    sheet["XFD1000000"].number_format = "0.0"
    assert cells(read(written(book.save), sheet="May")) == MAIL
    sheet["XFD1000000"] = "stray"
    with pytest.raises(DataError, match="1,000,000 rows and 16,384 columns"):
        read(written(book.save))


def test_xls_and_ods_read_like_csv(read):
    book = xlwt.Workbook()
    sheet = book.add_sheet("May")
    for row, values in enumerate([["Mail"], [], list(MAIL), *zip(*MAIL.values(), strict=True)]):
        for column, value in enumerate(values):
            sheet.write(row, column, value)
    ods = written(pd.DataFrame(MAIL).to_excel, engine="odf", index=False, startrow=2, startcol=1)
    for content in (written(book.save), ods):
        assert cells(read(content)) == MAIL
        with pytest.raises(DataError, match="damaged"):
            read(content[: len(content) // 3])
