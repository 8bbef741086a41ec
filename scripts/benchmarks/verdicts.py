"""Audit fixed models, and compare their verdicts with results/benchmarks/verdicts.json.

DATA is a folder of the tables that results/benchmarks/README.md lists. No case leaves a row
undecided, so a difference is a change in what is proved or broken, never one of speed. Only the
public API is used, so that PYTHONPATH can name any release.
"""

import argparse
import os

os.environ["OMP_NUM_THREADS"] = "1"

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import yaml
from lightgbm import LGBMClassifier
from measuring import CHECKOUT
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

from robusta_cli import audit

RESULTS = CHECKOUT / "results" / "benchmarks"
RECORD = RESULTS / "verdicts.json"
TEST_ROWS = 800
TARGETS = {"url": "status", "hmeq": "BAD", "kick": "IsBadBuy"}  # the others have `label`
BOX = {"others": {"budget": 0.05, "min": "-inf", "max": "inf", "integer": False}}
DELETIONS = {"eps": 0.05, "flips": 1, "deletions": 1, "frozen": ["DEBTINC", "VALUE"]}


def lightgbm() -> LGBMClassifier:
    return LGBMClassifier(
        n_estimators=40,
        num_leaves=12,
        class_weight="balanced",  # or a skewed table has few alarms to attack
        deterministic=True,
        force_row_wise=True,
        random_state=0,
        n_jobs=1,
        verbose=-1,
    )


def xgboost() -> XGBClassifier:
    return XGBClassifier(
        n_estimators=30, max_depth=4, enable_categorical=True, random_state=0, n_jobs=1
    )


def encoder() -> ColumnTransformer:
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    levels = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (levels, make_column_selector(dtype_exclude="number")),
    )


def forest() -> Pipeline:
    trees = RandomForestClassifier(20, max_depth=6, class_weight="balanced", random_state=0)
    return make_pipeline(encoder(), trees)


def logistic() -> Pipeline:
    return make_pipeline(encoder(), LogisticRegression(class_weight="balanced", max_iter=1000))


class Case(NamedTuple):
    table: str
    model: Callable[[], Any]
    threat: str | Path | dict  # a name is that of a file in DATA


CASES = {
    "wine": Case("wine", lightgbm, "wine.yaml"),
    "wine-logistic": Case("wine", logistic, "wine.yaml"),
    "credit": Case("credit", lightgbm, "credit.yaml"),
    "census": Case("census", lightgbm, "census.yaml"),
    "census-xgboost": Case("census", xgboost, "census.yaml"),
    "census-forest": Case("census", forest, "census.yaml"),
    "url": Case("url", lightgbm, RESULTS / "url-threat.yaml"),
    "url-priced": Case("url", lightgbm, "url-prices.yaml"),
    "diabetes": Case("diabetes", lightgbm, BOX),
    # The tables from here on have blank numbers.
    "hmeq": Case("hmeq", lightgbm, "hmeq.yaml"),
    "hmeq-deletions": Case("hmeq", lightgbm, DELETIONS),
    "hmeq-xgboost": Case("hmeq", xgboost, "hmeq.yaml"),
    "hmeq-forest": Case("hmeq", forest, "hmeq.yaml"),
    "hmeq-logistic": Case("hmeq", logistic, "hmeq.yaml"),
    "kick": Case("kick", lightgbm, "kick.yaml"),
}


def read_split(data: Path, table: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the training rows and a sample of the test rows, with text as categories."""
    parts = {}
    for part in ("train", "test"):
        path = next(data.glob(f"{table}_{part}.csv*"), None)
        if path is None:
            raise SystemExit(f"{data} has no {table}_{part}.csv.")
        parts[part] = pd.read_csv(path)
    # Both parts are typed together, so that they number their levels alike.
    rows = pd.concat(parts).drop(columns="PurchDate", errors="ignore")
    text_columns = rows.select_dtypes(exclude="number").columns
    rows = rows.astype(dict.fromkeys(text_columns, "category"))
    test = rows.loc["test"]
    return rows.loc["train"], test.sample(min(TEST_ROWS, len(test)), random_state=0)


def verdicts(case: Case, data: Path) -> dict:
    """Return the audit's figures, and a hash of the broken rows' positions in the test file."""
    train, test = read_split(data, case.table)
    target = TARGETS.get(case.table, "label")
    train_labels = train.pop(target)
    test_labels = test.pop(target)
    model = case.model()
    if isinstance(model, XGBClassifier):  # it takes no labels but 0 and 1
        train_labels = train_labels.eq(1).astype(int)
        test_labels = test_labels.eq(1).astype(int)
    model.fit(train, train_labels)
    threat = data / case.threat if isinstance(case.threat, str) else case.threat
    if isinstance(threat, Path):
        threat = yaml.safe_load(threat.read_bytes())
    threat = threat | {"fillable": False}  # as when the verdicts were pinned
    result = audit(model, test, test_labels, threat, train=train)
    broken = sorted(result.evasions.index.tolist())
    return {
        "clean": round(result.clean, 3),
        "attacked": round(result.white_box, 3),
        "proved": round(result.certified, 3),
        "undecided": result.undecided,
        "broken": len(broken),
        "broken_hash": hashlib.sha256(json.dumps(broken).encode()).hexdigest()[:12],
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--record", action="store_true", help="write the verdicts to the file")
    options = parser.parse_intermixed_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {', '.join(unknown)}")
    recorded = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    exit_code = 0
    for name in options.cases or CASES:
        now = verdicts(CASES[name], options.data)
        if options.record:
            recorded[name] = now
            RECORD.write_text(json.dumps(recorded, indent=1) + "\n")
            outcome = "recorded"
        elif now == recorded.get(name):
            outcome = "same"
        else:
            outcome = f"DIFFERS from {recorded.get(name)}"
            exit_code = 1
        figures = ", ".join(f"{key} {value}" for key, value in now.items())
        print(f"{name:<15} {figures}: {outcome}", flush=True)
    return exit_code


if __name__ == "__main__":
    raise SystemExit(main())
