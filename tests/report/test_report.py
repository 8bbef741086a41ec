"""What a reviewer reads: costs, the fix, the gates, and both pages in a real browser."""

import hashlib
import json
import os
import re
import shutil
from itertools import combinations
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from robusta_cli import audit
from robusta_cli.report.findings import percent
from robusta_cli.report.scores import GateOptions

SCRIPT, LABEL = "<script>document.title='run'</script>", "<img src=x onerror=alert(1)>"
PRICES = {"a": 1, "b": 2, "c": 3}
THREAT = {
    "attackers": [LABEL],
    "ball": {"norm": "l1", "radius": 5},
    "columns": {name: {"cost": cost, "min": 0, "max": 9} for name, cost in PRICES.items()},
    "others": "frozen",
}
GRID = pd.DataFrame(np.mgrid[:10, :10, :10].reshape(3, -1).T, columns=list(PRICES))


def table(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(10, size=(rows, 4)), columns=[*PRICES, SCRIPT])
    fraud = X @ [1, 1.5, 0.3, 0.5] + rng.normal(size=rows) > 19
    return X, np.where(fraud, LABEL, "ok")


X, Y = table(150, 1)
TRAIN, LABELS = table(800, 0)
MODEL = lightgbm.train(
    {"objective": "binary", "num_leaves": 6, "verbose": -1},
    lightgbm.Dataset(TRAIN.to_numpy(), LABELS == LABEL),
    20,
)
KEYS = {"classes": ["ok", LABEL], "positive": LABEL, "threshold": 0.2}


def least_costs(frozen=()):
    """By trying every row. Infinite where there is no evasion, and 0 where none is needed."""
    costs = {}
    for index, row in X[Y == LABEL].iterrows():
        moves = (GRID - row[list(PRICES)]).abs()
        cost = (moves @ pd.Series(PRICES)).where(moves[list(frozen)].sum(axis=1) == 0, np.inf)
        evades = MODEL.predict(GRID.assign(d=row[SCRIPT]).to_numpy()) < 0.2
        costs[index] = cost[evades & (cost <= 5)].to_numpy(float).min(initial=np.inf)
    return pd.Series(costs)


def files():
    MODEL.save_model("model.txt")
    X.assign(label=Y).to_csv("rows.csv", index=False)
    Path("threat.yaml").write_text(json.dumps(THREAT))
    return "target=label", "threat=threat.yaml", f"positive={LABEL}"


def test_costs_scores_and_the_curve_equal_brute_force():
    found, truth = audit(MODEL, X, Y, THREAT, out="out", **KEYS), least_costs()
    evaded = truth[(truth > 0) & (truth < np.inf)]
    assert found.costs.to_dict() == pytest.approx(evaded.to_dict()) and len(set(evaded)) > 2
    assert found.costs.index.equals(found.evasions.index) and list(found.evasions) == list(X)

    saved = pd.read_csv("out/evasions.csv", index_col="source_row")
    before, after = X.loc[saved.index], saved[list(X)]
    assert saved.cost.tolist() == pytest.approx(evaded.tolist())
    assert saved.score_before.tolist() == pytest.approx(MODEL.predict(before.to_numpy()))
    assert saved.score_after.tolist() == pytest.approx(MODEL.predict(after.to_numpy()))
    assert saved.changed.tolist() == ["; ".join(X.columns[row]) for row in (before != after).values]
    for point in json.loads(Path("out/findings.json").read_text())["curve"][:5]:
        stands = 100 * (truth > 5 * point["factor"]).mean()
        assert (point["white_box"], point["certified"]) == pytest.approx((stands, stands), abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("restore", [60, 80, 95])
def test_the_fix_restores_the_recall_and_needs_each_of_its_columns(restore):
    def recall(frozen):
        return 100 * (least_costs(frozen) == np.inf).mean()

    fix = audit(MODEL, X, Y, THREAT, restore=restore, **KEYS).fix
    assert fix.attacked == fix.certified == pytest.approx(recall(fix.columns))
    assert fix.attacked >= restore
    fewer = combinations(fix.columns, len(fix.columns) - 1) if fix.columns else ()
    assert all(recall(each) < restore for each in fewer)


@pytest.mark.slow
def test_the_gates_say_what_they_rest_on():
    def chances(rows):
        return MODEL.predict(rows.to_numpy())

    bar = GateOptions(fail_under=5)
    proved = audit(MODEL, X, Y, THREAT, fail_under=99, **KEYS)
    assert proved.failures()[0].startswith("Broken")
    assert not proved.failures(5, 5) and not proved.gate(bar).remarks
    attacked = audit(chances, X.astype(float) + 0.5, Y, "linf", eps=0.01, **KEYS)
    assert not attacked.failures(5) and "on an attack alone" in attacked.gate(bar).remarks[0]
    assert attacked.failures(None, 5)[0].startswith("Not proved")


def test_a_share_is_never_rounded_to_none_or_all():
    shares = (0, 0.004, 4.26, 70.4, 99.96, 100)
    assert list(map(percent, shares)) == ["0%", "0.004%", "4.3%", "70%", "99.96%", "100%"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")) and not os.environ.get("CI"):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.mark.slow
@pytest.mark.parametrize("verb", ["audit", "select"])
def test_the_page_in_a_browser(robusta, browser, verb):
    words = {
        "audit": ["model.txt", "rows.csv", "threshold=0.2", f"classes=ok,{LABEL}"],
        "select": ["rows.csv", "model=boosting", "method=all"],
    }
    terminal = robusta(verb, *words[verb], *files(), "out=out")
    found, page, asked = json.loads(Path("out/findings.json").read_text()), browser.new_page(), []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(url := Path("out/report.html").resolve().as_uri())

    opening, text = page.inner_text(".opening"), page.inner_text("body")
    assert (
        opening in terminal.replace("\n", " ")
        and "accuracy" not in opening
        and "with 5 to spend" in opening
    )
    assert opening.startswith(f"At a threshold of {found['threshold']:.4g} the model catches")
    caught = float(re.search(r"catches ([\d.]+)%", opening)[1])
    assert caught == pytest.approx(found["recall"][LABEL]["clean"], abs=0.5)
    for name in (
        "rows.csv",
        "threat.yaml",
        "model.txt" if verb == "audit" else "out/manifest.json",
    ):
        assert hashlib.sha256(Path(name).read_bytes()).hexdigest() in text
    assert f"robusta {verb} " in page.inner_text("#origin") and "PGD" not in text

    assert LABEL in opening and (SCRIPT in text or verb == "audit")
    assert asked == [url] and page.title() != "run" and not page.query_selector("script, [onerror]")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 100)")
    for media, width in (("screen", 390), ("print", 680)):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.is_visible(".signature")
