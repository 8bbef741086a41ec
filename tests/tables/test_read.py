import bz2
import csv
import gzip
import io
import lzma
import zipfile
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pydantic import ValidationError

from robusta_cli.errors import DataError
from robusta_cli.tables.read.inputs import as_table
from robusta_cli.tables.read.options import TableOptions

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
    "total with a missing sum": CLEAN + "NA,Total,\n",
    "two files joined": CLEAN.replace("ham\n,", "ham\nsize,city,label\n,"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308", 1),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")},
    **{module.__name__: module.compress(CLEAN.encode()) for module in (gzip, bz2, lzma)},
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped(CLEAN),
}


@pytest.mark.parametrize("variant", ORDINARY)
def test_an_ordinary_file_reads_as_its_clean_form(read, variant):
    assert cells(read(ORDINARY[variant], tidied=True)) == EXPECTED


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
        as_table(tmp_path / "absent.csv", TableOptions())
    with pytest.raises(DataError, match="folder"):
        as_table(tmp_path, TableOptions())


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


def test_a_bar_in_the_last_field_is_not_taken_for_the_separator(read):
    text = "".join(f"{row % 5},f,{row % 3},t,sick.|{row}\n" for row in range(20))
    with pytest.raises(DataError, match="sep=pipe or sep=comma"):
        read(text)
    assert read(text, sep=",").shape == (20, 5)


def test_a_name_that_a_wrong_encoding_hides_says_so(read):
    with pytest.raises(DataError, match=r"garbled.*encoding=cp1251"):
        read("n,класс\n1,a\n".encode("cp1251"), categorical="класс")


def test_a_legacy_encoding_is_a_noted_guess_that_an_option_overrides(read):
    russian = "n,text\n1,письмо\n".encode("cp1251")
    assert "read as cp1252; encoding=" in read(russian).attrs["notes"][0]
    assert read(russian, encoding="cp1251")["text"][0] == "письмо"
    polish = "n,text\n1,Łódź\n".encode("cp1250")
    assert read(polish, encoding="cp1250")["text"][0] == "Łódź"
    with pytest.raises(DataError, match=r"not all valid utf-8.*encoding="):
        read(polish, encoding="utf-8")


@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        *[(word, "utf-8") for word in ("−1−2", "é|±§", "😀≥", "aБcÅÄÖ", "迷惑")],
        *[(word, "cp1252") for word in ("São año", "12µm", "Web Attack – XSS", "côté")],
        *product(("plain", "é", "Łódź"), ("utf-16-le", "utf-16-be")),
        ("Zürich", "utf-32"),
    ],
)
def test_one_word_far_down_settles_the_encoding(read, word, encoding):
    content = "n,text\n" + ("1," + "ham" * 100 + "\n") * 4000 + f"2,{word}\n"
    assert read(content.encode(encoding))["text"].iloc[-1] == word


def test_a_decimal_comma_before_a_unit_is_no_separator(read):
    frame = read("weight;label\n" + "10,05 kg;no\n15,5 kg;yes\n" * 9)
    assert frame["weight"].tolist()[:2] == [10.05, 15.5]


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


def test_hexadecimal_cells_are_numbers_but_hashes_are_not(read):
    frame = read(f"port,hash\n80,0x{'ab' * 20}\n0x0303,0x{'cd' * 20}\n-,0x0\n0XfF,0x1\n")
    assert cells(frame)["port"] == [80, 771, None, 255]
    assert frame["hash"][3] == "0x1"


@pytest.mark.parametrize(
    ("rows", "names"),
    [
        ('"1" 2.5 "oak"\n"2" 6.5 "elm"\n', [1, 2]),
        ('"871" 2.5 "oak"\n"23" 6.5 "elm"\n', [871, 23]),
        ("2 2.5 oak\n1 6.5 elm\n", [2, 1]),
        ('"Mazda RX4" 2.5 "oak"\n"Fiat 128" 6.5 "elm"\n', ["Mazda RX4", "Fiat 128"]),
    ],
)
def test_a_header_from_r_has_no_name_for_the_row_names(read, rows, names):
    expected = {"row.names": names, "height": [2.5, 6.5], "kind": ["oak", "elm"]}
    assert cells(read('"height" "kind"\n' + rows)) == expected


@pytest.mark.parametrize(
    "content",
    [
        "a,b\n1.5,2,x\n2.5,3,y\n",
        "a,b\nu,2,x\nu,3,y\n",
        "id,b\n1,2,x\n2,3,y\n",
        "a,b\n17,2,x\n5,3,y\n",
    ],
)
def test_a_header_that_is_short_for_another_reason_is_refused(read, content):
    with pytest.raises(DataError, match="names, but the rows have 3 fields"):
        read(content)


@pytest.mark.parametrize(("corner", "name"), [("gene\t", "gene"), ("\t", "1"), ("", "row.names")])
def test_genes_in_rows_are_transposed_on_request(read, corner, name):
    content = f"{corner}S1\tS2\tS3\nclass\till\twell\till\nG1\t1.5\t2\t\nG2\t4\t5\t6\n"
    assert cells(read(content, transpose=True)) == {
        name: ["S1", "S2", "S3"],
        "class": ["ill", "well", "ill"],
        "G1": [1.5, 2, None],
        "G2": [4, 5, 6],
    }


def test_a_transposed_matrix_without_names_keeps_its_first_column(read):
    frame = read("1,2\n3,4\nill,well\n", transpose=True)
    assert cells(frame) == {"1": [1, 2], "2": [3, 4], "3": ["ill", "well"]}


def test_options_take_command_line_text():
    options = TableOptions(target=3, drop='a, "b,c"', sep="tab", header="no", omit="2,5")
    assert (options.target, options.drop, options.sep) == ("3", ("a", "b,c"), "\t")
    assert (options.header, options.omit) == (False, (2, 5))
    for bad in ({"sep": "ab"}, {"encoding": "zip"}, {"skip": "-1"}, {"taget": "y"}):
        with pytest.raises(ValidationError):
            TableOptions(**bad)


@pytest.mark.parametrize("last", ["3,c\n", '3,"two\nlines"\n'])
def test_text_stays_as_it_was_typed(read, last):
    assert read("n,plan\n1, basic\n2,True \n" + last)["plan"][:2].tolist() == [" basic", "True "]


@pytest.mark.parametrize("other", ["2.5", '"1,002.5"', "none"])
def test_infinity_can_be_kept_for_a_model_that_reads_it(saved, other):
    path = saved(f"a,b\n1.5,x\ninf,x\n-Infinity,y\n{other},y\n")
    kept = as_table(path, TableOptions(), keep_infinity=True).columns["a"]
    assert kept[:3].tolist() == [1.5, np.inf, -np.inf]
    assert as_table(path, TableOptions()).columns["a"][1:3].isna().all()
