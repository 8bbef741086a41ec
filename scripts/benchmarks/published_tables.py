"""The tables of published work on robust trees, each with its split and its attacker."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from sklearn.model_selection import train_test_split

NAMES = """
length_url length_hostname ip nb_dots nb_hyphens nb_at nb_qm nb_and nb_or nb_eq nb_underscore
nb_tilde nb_percent nb_slash nb_star nb_colon nb_comma nb_semicolumn nb_dollar nb_space nb_www
nb_com nb_dslash http_in_path https_token ratio_digits_url ratio_digits_host punycode port
tld_in_path tld_in_subdomain abnormal_subdomain nb_subdomains prefix_suffix random_domain
shortening_service path_extension nb_redirection nb_external_redirection length_words_raw
char_repeat shortest_words_raw shortest_word_host shortest_word_path longest_words_raw
longest_word_host longest_word_path avg_words_raw avg_word_host avg_word_path phish_hints
domain_in_brand brand_in_subdomain brand_in_path suspecious_tld statistical_report
whois_registered_domain domain_registration_length domain_age web_traffic dns_record
google_index page_rank
"""
COLUMNS = NAMES.split()
SIGNS = COLUMNS[COLUMNS.index("nb_dots") : COLUMNS.index("nb_semicolumn") + 1]
RELATIONS = [
    "length_hostname <= length_url",
    " + ".join(SIGNS) + " + 3 * nb_space <= length_url",
    "3 * nb_www + 4 * nb_com + 2 * http_in_path <= length_url",
    "nb_external_redirection <= nb_redirection",
    "3 * nb_www <= length_url + 1",
    "4 * nb_com <= length_url + 1",
    "4 * ip <= length_url + 1",
    "2 * http_in_path <= length_url + 1",
]


class Case(NamedTuple):
    table: str  # NAME_train.csv and NAME_test.csv, or folds/NAME.csv; perhaps gzipped
    threat: dict | str | None  # its rules, a file beside the table, or TabularBench's
    keys: str = "target=label metric=accuracy"
    fillable: bool = True  # false adds that rule to the threat's file


def _box(eps: float, low: float | str = 0, high: float | str = 1) -> dict:
    return {"others": {"budget": eps, "min": low, "max": high, "integer": False}}


FOLDS = {
    "banknote": 0.1,
    "breast-cancer": 0.3,
    "ionosphere": 0.2,
    "spambase": 0.05,
    "parkinsons": 0.1,
    "diabetes": 0.05,
}
FRAUD = {
    "hmeq": Case("hmeq", "hmeq.yaml", "target=BAD fpr=0.05"),
    "hmeq-blanks-stay": Case("hmeq", "hmeq.yaml", "target=BAD fpr=0.05", fillable=False),
    "kick": Case("kick", "kick.yaml", "target=IsBadBuy fpr=0.05"),
}
CASES = {
    "cod-rna": Case("cod-rna", _box(0.025)),
    "shoes": Case("shoes", _box(25.5, high=255)),
    "wisconsin": Case("wisconsin", _box(0.3, "-inf", "inf")),
    "diabetes": Case("diabetes", _box(0.05, "-inf", "inf")),
    **{f"folds/{name}": Case(f"folds/{name}", _box(eps)) for name, eps in FOLDS.items()},
    **{name: Case(name, f"{name}.yaml") for name in ("wine", "credit", "census")},
    "url": Case("url", None, "target=status metric=accuracy"),
    "url-priced": Case("url", "url-prices.yaml", "target=status metric=accuracy fpr=0.05"),
    **FRAUD,
}
PUBLISHED = {
    "cod-rna": "93.1 / 78.7",
    "shoes": "96.4 / 92.0",
    "wisconsin": "99.3 / 93.4",
    "diabetes": "72.7 / 64.3",
    **{
        f"folds/{name}": f"– / {proved}"
        for name, proved in zip(FOLDS, (65.0, 86.8, 79.8, 74.3, 77.4, 66.7), strict=True)
    },
    "folds": "84.1 / 75.0",
    "wine": "72.8 / 72.8",
    "credit": "80.9 / 80.9",
    "census": "84.7 / 84.2",
    "url": "86.2 / 90.0, attacked only",
    "url-priced": "",
}


def splits(case: Case, data: Path, scratch: Path) -> Iterator[list[str]]:
    """Yield the arguments of `select` for each split of a case, or none if `data` lacks it."""
    pairs = zip(
        *(data.glob(f"{case.table}_{part}.csv*") for part in ("train", "test")), strict=False
    )
    files = list(pairs)[:1]
    for path in data.glob(f"{case.table}.csv*"):
        whole = pd.read_csv(path, dtype=str)
        fold = whole.pop("fold")
        for number in sorted(set(fold)):
            files.append((scratch / f"train{number}.csv", scratch / f"test{number}.csv"))
            whole[fold != number].to_csv(files[-1][0], index=False)
            whole[fold == number].to_csv(files[-1][1], index=False)
    for train, test in files:
        keys = case.keys.split()
        if isinstance(case.threat, dict):  # or a column of zeros and ones would flip, not move
            keys.append(f"numeric={','.join(pd.read_csv(train, nrows=0).columns[:-1])}")
        if isinstance(case.threat, str):
            rules = (data / case.threat).read_text()
        else:
            rules = json.dumps(case.threat or _url_threat(pd.read_csv(train), pd.read_csv(test)))
        threat = scratch / "threat.yaml"
        threat.write_text(rules if case.fillable else f"{rules}\nfillable: false\n")
        yield [str(train), f"test={test}", f"threat={threat}", *keys]


def _url_threat(train: pd.DataFrame, test: pd.DataFrame) -> dict:
    """The benchmark's ranges span both parts, so they are spelt out where training's fall short."""
    both, columns = pd.concat([train, test]), {}
    for name in COLUMNS:
        low, high = float(both[name].min()), float(both[name].max())
        if (low, high) != (train[name].min(), train[name].max()) and (low, high) != (0, 1):
            columns[name] = {"min": low, "max": high, "cost": f"1/{high - low:.12g}"}
    return {
        "attackers": ["phishing"],
        "ball": {"norm": "l2", "radius": 0.5},
        "others": {"min": "seen", "max": "seen"},
        "columns": columns,
        "relations": RELATIONS,
    }


def rebuild(name: str, paths: list[Path], data: Path) -> None:
    """Write a table's two parts from its publisher's file, which may come in several pieces."""
    if name == "url":
        table = pd.concat(map(pd.read_csv, paths))[[*COLUMNS, "status"]]
        parts = train_test_split(table, test_size=0.2, stratify=table.status, random_state=42)
    else:
        whole = pd.concat([pd.read_csv(path, header=None, dtype=str) for path in paths])
        x = whole.iloc[:, :-1].apply(pd.to_numeric, errors="coerce")
        complete = x.notna().all(axis=1).to_numpy()  # a header goes too
        x, size = x[complete], int(0.8 * complete.sum())
        x = (x - x[:size].min()) / (x[:size].max() - x[:size].min())
        table = x.add_prefix("x").assign(label=whole.iloc[complete, -1].to_numpy())
        parts = table[:size], table[size:]
    data.mkdir(parents=True, exist_ok=True)
    for part, rows in zip(("train", "test"), parts, strict=True):
        rows.to_csv(data / f"{name}_{part}.csv", index=False)
