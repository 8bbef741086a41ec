"""One answer for each row, and each cell read as in training."""

import csv
import errno
import io
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import polars as pl
import pytest

from robusta_cli import RobustaError, load_export
from robusta_cli.export.drift import histograms
from robusta_cli.export.export import Export
from robusta_cli.export.network import SavedNetwork
from robusta_cli.store.folder import writing_atomically
from robusta_cli.tables.encoding import Encoding
from robusta_cli.tables.prepare import prepare
from robusta_cli.tables.read.options import TableOptions

TESTS = Path(__file__).parents[1]


def trained(text, cut, positive=None, **options):
    """Save an export that reads as `select` would, and says "low" up to `cut` in column one."""
    Path("train.csv").write_text(text)
    prepared = prepare("train.csv", TableOptions(target="last", **options))
    steps = {"column": np.array([0]), "threshold": np.array([float(cut)])}
    layer = {"weight": np.array([[0.0], [2.0]]), "bias": np.array([0.0, -1.0])}
    form = {"kind": "network", "steps": steps, "layers": [layer]}
    schema = prepared.table.schema
    network = SavedNetwork(Encoding(schema), form)
    labels = ["low", prepared.table.labels[0]]
    Export(schema, network, labels, prepared.reading, {}, positive).save(Path("run"))
    return load_export("run")


def lines(header, cells, sep=",", high="high"):
    return "\n".join([header, *(f"{cells(i)}{sep}{high if i > 30 else 'low'}" for i in range(60))])


PLAIN = lines("a,b,label", lambda i: f"{i}.5,{i * 7 % 10}")


def predicted(robusta, text, *words):
    Path("new.csv").write_text(text)
    return robusta.json("predict run new.csv", *words)["predictions"]


def test_each_row_gets_an_answer_with_its_id_as_typed(robusta):
    trained(PLAIN, 45, positive="high")
    text = "key,a,b\n007,50,1\n,,\n+1e3,2,1\nNA,70,1\n"
    assert predicted(robusta, text) == ["high", "low", "low", "high"]
    header, *rows = csv.reader(io.StringIO(robusta("predict run new.csv id=key")))
    assert header == ["key", "prediction", "score", "probability"]
    assert [row[0] for row in rows] == ["007", "", "+1e3", "NA"]
    assert [float(row[3]) for row in rows[:2]] == pytest.approx([0.731059, 0.268941])
    assert robusta.json("predict run new.csv id=1")["ids"] == {"key": ["007", "", "+1e3", "NA"]}
    assert "id= names no column" in robusta.error("predict run new.csv id=kye")


@pytest.mark.slow
def test_a_long_file_streams_and_a_late_fault_leaves_no_output(robusta):
    trained(PLAIN, 45)
    text = "a,b,pad\n" + f"1,1,{'x' * 200}\n50,1,\n" * 60_000
    assert predicted(robusta, text) == ["low", "high"] * 60_000
    robusta("predict run new.csv out=labels.csv")
    assert pd.read_csv("labels.csv").prediction.tolist() == ["low", "high"] * 60_000
    Path("new.csv").write_text(text + "many,1,\n")
    assert "120001" in robusta.error("predict run new.csv out=late.csv").replace(",", "")
    assert not Path("late.csv").exists()


def test_the_decimal_mark_is_remembered(robusta):
    trained(lines("price;label", lambda i: f"{i},25" if i < 50 else f"1.0{i},25", ";"), 45)
    assert predicted(robusta, "price;tax\n4,900;3\n50,100;4\n") == ["low", "high"]
    assert predicted(robusta, "price\n4.900\n5.100\n") == ["high", "high"]


def test_units_and_marks_are_remembered_by_the_command_and_the_library(robusta):
    text = lines("weight,term,label", lambda i: f"{i * 7 % 60} kg,{i % 3 + 1}2 months")
    export = trained(text, 45, missing="999")
    labels = predicted(robusta, text)
    assert set(labels) == {"low", "high"}
    for frame in (pd.read_csv("train.csv"), pl.read_csv("train.csv")):
        assert export.predict(frame).tolist() == labels
    assert export.predict(np.array([[50, 12], [999, 12]])).tolist() == ["high", "low"]
    with pytest.raises(RobustaError, match="DataFrame"):
        export.predict(np.ones((3, 3)))
    Path("new.csv").write_text("weight,term\n2000 g,36 months\n")
    assert all(unit in robusta.error("predict run new.csv") for unit in ("g", "kg"))


def test_drift_is_noted(robusta):
    rows = [f"{i % 50}.5,s{i % 120},{'ab'[i % 2]},{'high' if i % 7 else 'low'}" for i in range(600)]
    trained("\n".join(["a,shop,kind,label", *rows]), 45)
    predicted(robusta, "a,shop,kind\n" + "3,s0,a\n" * 9 + "3,s0,z\n" + "3,s0,a\n" * 10)
    assert robusta.err == "kind: 1 row(s) hold a category not seen in training, taken as missing.\n"
    predicted(robusta, "a,shop,kind\n" + "5000,rare,\n" * 20)
    far, rare, blank = robusta.err.splitlines()
    assert "far outside" in far and "too rare" in rare and "blank" in blank
    assert all("may not hold" in note for note in (far, rare, blank))


def test_columns_that_collapse_within_their_ranges_are_noted(robusta):
    rng = np.random.default_rng(0)

    def rows(count):
        columns = {"a": rng.normal(size=count), "b": rng.poisson(0.2, count)}
        return pd.DataFrame(columns | {"c": rng.choice([*"xyz"], count)})

    export = trained(rows(500).assign(label=np.arange(500) % 2).to_csv(index=False), 0)
    replace(export, histograms=histograms(export.schema, export.read(rows(500)))).save(Path("run"))
    predicted(robusta, rows(60).to_csv(index=False))
    assert not robusta.err
    predicted(robusta, rows(60).assign(a=export.schema.features[0].center, b=1, c="y").to_csv())
    assert robusta.err.count("spread otherwise") == 3


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_an_id_is_no_formula_and_keeps_its_line_breaks(robusta, end):
    trained(PLAIN, 45)
    ids = ["=1+1", "a\rb", "c\r\nd", "e\nf"]
    Path("new.csv").write_bytes(end.join(["key,a,b", *(f'"{each}",1,1' for each in ids)]).encode())
    assert robusta.json("predict run new.csv id=key")["ids"]["key"] == ids
    robusta("predict run new.csv id=key out=out.csv")
    assert pd.read_csv("out.csv").key.tolist() == ["'=1+1", *ids[1:]]


def test_a_killed_runs_partial_file_goes_and_a_failed_write_is_named(robusta, monkeypatch):
    trained(PLAIN, 45)
    killed = writing_atomically(Path("out[1].csv"))
    killed.__enter__()
    robusta("predict run train.csv out=other.csv")
    assert len(list(Path().glob(".*.partial"))) == 1
    robusta("predict run train.csv out=out[1].csv")
    assert not list(Path().glob(".*.partial"))
    monkeypatch.setattr(os, "fsync", Mock(side_effect=OSError(errno.EFBIG, "File too large")))
    assert "big.csv: File too large" in robusta.error("predict run train.csv out=big.csv")


def test_a_label_cannot_steer_a_terminal(robusta, monkeypatch):
    trained(lines("a,label", lambda i: f"{i}.5", high="\x1b[32mhigh"), 45)
    assert "\x1b[32mhigh" in robusta("predict run train.csv")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "\\x1b[32mhigh" in robusta("predict run train.csv") and "\x1b" not in robusta.out


def test_a_newer_export_is_refused(robusta):
    shutil.copytree(TESTS / "format1/export", "run")
    index = Path("run/manifest.json")
    index.write_text(index.read_text().replace('"format": 1', '"format": 99', 1))
    assert "newer Robusta" in robusta.error("predict run", TESTS / "format1/table.csv")


@pytest.mark.slow
def test_plain_predict_imports_neither_torch_nor_numba():
    program = (
        "import sys; from robusta_cli.cli.main import main; assert main(sys.argv[1:]) == 0; "
        "assert not {'torch', 'numba', 'onnx', 'lightgbm'} & sys.modules.keys()"
    )
    words = ["predict", TESTS / "format3/robust_trees", TESTS / "format3/table.csv"]
    subprocess.run([sys.executable, "-c", program, *words], check=True, capture_output=True)


STORED = sorted(
    path.parent.relative_to(TESTS).as_posix() for path in TESTS.glob("format[2-9]/*/manifest.json")
)


def stored(name):
    """Return a stored export's folder, its table, and what its own release said of that."""
    folder = TESTS / name
    answers = json.loads((folder.parent / "predicted.json").read_text())[folder.name]
    return folder, folder.parent / "table.csv", answers


@pytest.mark.parametrize("name", STORED)
def test_a_stored_export_predicts_as_it_did(robusta, name):
    """Never regenerate the folders of a format that has been released."""
    folder, table, expected = stored(name)
    answers = robusta.json("predict", folder, table)
    assert answers["predictions"] == expected["predictions"]
    for key, tolerance in {"scores": 2e-4, "probabilities": 2e-6}.items():
        if key in expected:
            assert answers[key] == pytest.approx(expected[key], abs=tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("name", STORED)
def test_a_stored_export_can_be_audited_and_proves_as_it_did(robusta, name):
    folder, table, expected = stored(name)
    if "certified" in expected:  # under the threat that it holds
        audited = robusta.json("audit target=last", folder, table)
        assert audited["certified"]["mean"] == expected["certified"]
    else:
        audited = robusta.json("audit target=last threat=linf rows=9", folder, table)
        assert 0 < audited["certified"]["mean"] <= audited["clean"]["mean"]
    if "proved" in expected:
        assert robusta.json("predict prove=true", folder, table)["proved"] == expected["proved"]
