import bz2
import csv
import gzip
import io
import lzma
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pydantic import ValidationError

from robusta_cli.errors import DataError
from robusta_cli.tables.read import limits
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.tables.read.reading import read_table

CLEAN = "size,city,label\n1234.5,Zürich,spam\n-2,New York,ham\n,Zürich,ham\n0.25,Orléans,spam\n"
EXPECTED = {
    "size": [1234.5, -2, None, 0.25],
    "city": ["Zürich", "New York", "Zürich", "Orléans"],
    "label": ["spam", "ham", "ham", "spam"],
}
SEMICOLONS = CLEAN.replace(",", ";")


def cells(frame):
    return {name: [None if pd.isna(x) else x for x in column] for name, column in frame.items()}


def zipped(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("mail.csv", content)
        archive.writestr("__MACOSX/._mail.csv", "")
    return buffer.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "données (1).csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, TableOptions(**options))

    return read


ORDINARY = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal comma": SEMICOLONS.replace(".", ","),
    "thousands point": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "thousands comma": CLEAN.replace("1234.5", '"1,234.5"'),
    "separator hint": "sep=;\n" + SEMICOLONS,
    "spaces": CLEAN.replace(",", " , "),
    "single quotes": CLEAN.replace("spam", "'spam'"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": "Mail, as of May\n\n" + CLEAN,
    "padded title": "Mail report,,\n,,\n" + CLEAN,
    "blank rows": CLEAN.replace("ham\n", "ham\n\n  \n,,\n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in the header": CLEAN.replace("label", "label,"),
    "question mark": CLEAN.replace("\n,", "\n?,"),
    "spreadsheet error": CLEAN.replace("\n,", "\n#DIV/0!,"),
    "infinity": CLEAN.replace("\n,", "\nInfinity,"),
    "accountants' minus": CLEAN.replace("-2", "(2)"),
    "total": CLEAN + "1232.75,Total,\n",
    "two files joined": CLEAN.replace("ham\n,", "ham\nsize,city,label\n,"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308", 1),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")},
    **{module.__name__: module.compress(CLEAN.encode()) for module in (gzip, bz2, lzma)},
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped(CLEAN),
}


@pytest.mark.parametrize("variant", ORDINARY)
def test_an_ordinary_file_reads_as_its_clean_form(read, variant):
    assert cells(read(ORDINARY[variant])) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message", "options", "last_row"),
    [
        (
            "a,b\n1,2,3\n4,5,6\n",
            "line 1 has 2 names.*skip=1 header=no",
            {"skip": 1, "header": "no"},
            [4, 5, 6],
        ),
        ("a,b\n1,2\n\n3,4,5\n6,7\n", "Line 4 has 3 fields.*omit=4", {"omit": "4"}, [6, 7]),
        ("a,b\n1,2\n3\n6,7\n8,9\n", "Line 3 has 1 fields.*omit=3", {"omit": "3"}, [8, 9]),
        ("a,b\nkg,m\n1,2\n3,4\n", "Line 2 has words.*omit=2", {"omit": "2"}, [3, 4]),
        ('a,b\n1,"x\n2,"y\n3,z\n', "Line 2 opens a quote", {"omit": "2,3"}, [3, "z"]),
        ("a;b\n5;x\n1.234;y\n", "row 2: '1.234'.*decimal=", {"decimal": "comma"}, [1234, "y"]),
        ('a,b\n5,x\n"1,234",y\n', "row 2: '1,234'.*decimal=", {"decimal": "point"}, [1234, "y"]),
        ("2019,2020,y\n5,6,0\n7,8,1\n", "Line 1 could be.*header=", {"header": "yes"}, [7, 8, 1]),
        (
            "a,b;c\nd,e;f\n",
            "sep=comma or sep=semicolon",
            {"sep": ";", "header": "no"},
            ["d,e", "f"],
        ),
    ],
)
def test_an_ambiguous_file_is_refused_until_an_option_settles_it(
    read, content, message, options, last_row
):
    with pytest.raises(DataError, match=message):
        read(content)
    assert read(content, **options).iloc[-1].tolist() == last_row


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"\n\n", "no rows"),
        (b"a,b\n", "no rows below"),
        (b'[{"a": 1}]', "JSON"),
        (gzip.compress(CLEAN.encode())[:-12], "damaged"),
        (b"PK\x03\x04 cut short", "damaged"),
        (b"PAR1\x15 cut short", "damaged"),
        (bytes(range(256)), "neither text"),
    ],
    ids=range(8),
)
def test_a_broken_file_is_named(read, content, message):
    with pytest.raises(DataError, match=rf"données \(1\).csv: .*{message}"):
        read(content)


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(DataError, match="No such file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(DataError, match="folder"):
        read_table(tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        '"1.5","7"\n"2.5","3"\n',
        "  1.5   7\n  2.5\t3\n",
        "1,5;7\n2,5;3\n",
        "My data\n1.5,7,\n2.5,3,\n",
    ],
)
def test_a_file_without_a_header_keeps_its_first_row(read, content):
    assert cells(read(content)) == {"1": [1.5, 2.5], "2": [7, 3]}


def test_names_stay_text_and_become_unique(read):
    frame = read("<script>,=1+1,${x},null,1,,null\n" + "7,6,5,4,3,2,1\n" * 3)
    assert list(frame) == ["<script>", "=1+1", "${x}", "null", "1", "6", "null (7)"]


def test_the_numbered_header_of_pandas_is_a_header(read):
    assert (
        read(pd.DataFrame(np.eye(8)).to_csv(index=False)).to_numpy().tolist() == np.eye(8).tolist()
    )


def test_marks_for_missing_values_can_be_added_and_removed(read):
    content = "a,b\n-999,NA\n1,None\n2,EU\n"
    assert cells(read(content)) == {"a": [-999, 1, 2], "b": [None, "None", "EU"]}
    changed = read(content, missing="-999", not_missing="NA")
    assert cells(changed) == {"a": [None, 1, 2], "b": ["NA", "None", "EU"]}


def test_addresses_are_not_numbers_with_thousands_points(read):
    frame = read("host\tseconds\n192.168.100.200\t 1.234\n172.217.100.101\t 2.345\n")
    assert cells(frame) == {
        "host": ["192.168.100.200", "172.217.100.101"],
        "seconds": [1.234, 2.345],
    }


def test_only_a_shared_unit_is_removed(read):
    frame = read("a,b\n5 kg,5 kg\n7 kg,700 g\n")
    assert cells(frame) == {"a": [5, 7], "b": ["5 kg", "700 g"]}
    assert "a (kg)" in frame.attrs["notes"][0]


def test_a_legacy_encoding_is_a_noted_guess_that_an_option_overrides(read):
    prose = "Это письмо пришло вчера вечером от неизвестного отправителя и было отмечено как спам"
    frame = read(f"n,text\n1,{prose}\n".encode("cp1251"))
    assert frame["text"][0] == prose
    assert "cp1251" in frame.attrs["notes"][0]
    polish = "n,text\n1,Łódź\n".encode("cp1250")
    assert read(polish, encoding="cp1250")["text"][0] == "Łódź"
    with pytest.raises(DataError, match=r"not all valid utf-8.*encoding="):
        read(polish, encoding="utf-8")


@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        *[(word, "utf-8") for word in ("−1−2", "é|±§", "😀≥", "aБcÅÄÖ", "迷惑")],
        *[(word, "cp1252") for word in ("São año", "12µm", "Web Attack – XSS", "côté")],
        ("это обычное письмо от банка", "cp1251"),
        ("迷惑メール", "cp932"),
        ("plain", "utf-16-le"),
        ("Zürich", "utf-32"),
    ],
)
def test_one_word_far_down_settles_the_encoding(read, word, encoding):
    content = "n,text\n" + ("1," + "ham" * 100 + "\n") * 4000 + f"2,{word}\n"
    assert read(content.encode(encoding))["text"].iloc[-1] == word


def test_surprises_far_below_the_first_rows_are_noticed(read):
    start = "a,b\n" + "1.5,x\n" * 1000
    assert read(start + "oops,y\n")["a"].iloc[[0, -1]].tolist() == ["1.5", "oops"]
    with pytest.raises(DataError, match="Line 1002 opens a quote"):
        read(start + '1,"x\n2,y\n')


@pytest.mark.parametrize("seed", range(40))
def test_random_tables_round_trip(read, seed):
    rng = np.random.default_rng(seed)
    rows = int(rng.choice([8, 40, 400]))
    words = ["<script>", "=1+1", "${x}", "a, b", "c;d", 'say "hi" twice', "it's", "données", "x|y"]
    table = {"label": rng.choice(["ham", "spam"], rows).tolist()}
    for name in rng.permutation(words)[:3].tolist():
        numbers = (rng.normal(size=rows) * 10.0 ** rng.integers(-8, 9)).tolist()
        table[name] = [None if rng.random() < 0.1 else number for number in numbers]
    table["words"] = rng.choice(words[: rng.integers(2, 10)], rows).tolist()
    sep = rng.choice(list(",;\t|"))
    decimal = rng.choice([".", ","])
    mark = rng.choice(["", "?", "NA", "null"])

    def spell(cell):
        return repr(cell).replace(".", decimal) if isinstance(cell, float) else cell or mark

    text = io.StringIO()
    text.write(rng.choice(["", "\n\n", "Exported today\n\n"]))
    quoting = [csv.QUOTE_MINIMAL, csv.QUOTE_ALL][rng.integers(2)]
    writer = csv.writer(
        text, delimiter=sep, quoting=quoting, lineterminator=rng.choice(["\n", "\r\n"])
    )
    writer.writerows([list(table), *(map(spell, row) for row in zip(*table.values(), strict=True))])
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    assert cells(read(text.getvalue().encode(encoding))) == table


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_table_past_the_limit_is_refused_by_its_start(read, monkeypatch, pack):
    monkeypatch.setattr(limits, "MAX_CELLS", 3_000_000)
    rows = np.random.default_rng(0).integers(ord("0"), ord("2"), (200_000, 40), dtype=np.uint8)
    rows[:, 1::2], rows[:, -1] = ord(","), ord("\n")
    content = rows.tobytes() if pack is bytes else pack(rows.tobytes(), compresslevel=1)
    with pytest.raises(DataError, match="limit of 3,000,000 cells"):
        read(content)


def test_arff_keeps_nominals_as_categories_and_fills_sparse_rows(read):
    frame = read(
        "% a comment\n@RELATION mail\n@attribute 'word count' NUMERIC\n@attribute flag {-1,1}\n"
        "@attribute note string\n@data\n3,1,'it\\'s, fine'\n?,-1,?\n{2 'a, b'}\n"
    )
    assert cells(frame) == {
        "word count": [3, None, 0],
        "flag": ["1", "-1", "-1"],
        "note": ["it's, fine", None, "a, b"],
    }
    assert isinstance(frame["flag"].dtype, pd.CategoricalDtype)


def test_parquet_keeps_its_types_and_loses_the_index(read):
    source = pd.DataFrame({**EXPECTED, "ok": [True, False, True, True]}, index=[7, 3, 9, 1])
    flags = ["true", "false", "true", "true"]
    assert cells(read(source.to_parquet())) == {**EXPECTED, "ok": flags}


def test_npz_holds_a_matrix_and_vectors_but_no_pickle(tmp_path):
    path = tmp_path / "table.npz"
    np.savez(path, y=["a", "b"], X=[[1, 2], [3, 4]], feature_names=["u", "v"])
    assert cells(read_table(path)) == {"u": [1, 3], "v": [2, 4], "y": ["a", "b"]}
    np.savez(path, X=np.eye(2), y=[1, 2, 3])
    with pytest.raises(DataError, match="one table"):
        read_table(path)
    np.savez(path, X=np.eye(2), y=np.array(["a", None]))
    with pytest.raises(DataError, match="pickle"):
        read_table(path)


def test_a_workbook_gives_its_one_table_and_asks_among_several(tmp_path):
    path = tmp_path / "mail.xlsx"
    book = openpyxl.Workbook()
    book.active["A1"] = "Notes"
    sheet = book.create_sheet("May")
    for row in [["Mail in May"], [], list(EXPECTED), *zip(*EXPECTED.values(), strict=True)]:
        sheet.append([None, *row])
    book.save(path)
    assert cells(read_table(path)) == EXPECTED
    book.copy_worksheet(sheet)["B4"] = "99"
    book.save(path)
    with pytest.raises(DataError, match=r"'May', 'May Copy'.*sheet="):
        read_table(path)
    assert read_table(path, TableOptions(sheet="last"))["size"][0] == 99


def test_options_take_command_line_text():
    options = TableOptions(target=3, drop='a, "b,c"', sep="tab", header="no", omit="2,5")
    assert (options.target, options.drop, options.sep) == ("3", ("a", "b,c"), "\t")
    assert (options.header, options.omit) == (False, (2, 5))
    for bad in ({"sep": "ab"}, {"encoding": "zip"}, {"skip": "-1"}, {"taget": "y"}):
        with pytest.raises(ValidationError):
            TableOptions(**bad)
