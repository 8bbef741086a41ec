"""`audit` against brute force through the library's own predict, for every model and threat.

ROBUSTA_TEST_SEEDS=10 runs each pair on so many tables, with other types, classes and thresholds.
"""

import os
import zlib
from collections import Counter
from functools import cache

import numpy as np
import pandas as pd
import pytest
from attacker import attackers
from zoo import MODELS, OF_TWO_CLASSES, OPAQUE, TREES, Flavour, table

from robusta_cli import audit
from robusta_cli.auditing import checks
from robusta_cli.auditing.decide import STRONG, decide
from robusta_cli.readers import any_model

SEEDS, ROWS = range(int(os.environ.get("ROBUSTA_TEST_SEEDS", 1))), 10
pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.slow]


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """A short attack on a network leaves more to the proofs."""

    def with_short_attack(model, region, **keys):
        short = STRONG.updated(name="pgd", steps=2, queries=2)
        return decide(model, region, short if model.structure else STRONG, **keys)

    monkeypatch.setattr("robusta_cli.auditing.audit.decide", with_short_attack)
    monkeypatch.setattr(checks, "FEWEST_POINTS", 100)
    monkeypatch.setattr(any_model, "_try", lambda kind, path: None)


@cache
def world(seed):
    """Return the attackers, and a place to keep what they make of rows, which models share."""
    return attackers(np.random.default_rng(seed)), {}


def operating_points(y, classes, rng):
    positive = int(rng.choice([each for each in range(classes) if (y != each).any()]))
    asked = {"fpr": 0.3} if rng.random() < 0.2 else {"threshold": rng.choice([0.2, 0.25, 0.6])}
    return [{}, asked | {"positive": positive}]


def decisions(fitted, rows, positive, threshold):
    if positive is None:
        return np.ravel(fitted.predict(fitted.typed(rows))).astype(int)
    found = fitted.predict_proba(fitted.typed(rows)).copy()
    flagged, found[:, positive] = found[:, positive] >= float(threshold), -1
    return np.where(flagged, positive, found.argmax(1))


def refuses_blanks(fitted, rows, name):
    try:
        fitted.predict(fitted.typed(rows.assign(**{name: np.nan})))
    except Exception:
        return True
    return False


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("seed", SEEDS)
def test_an_audit_equals_brute_force(name, seed, tmp_path):
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    classes = 2 if name in OF_TWO_CLASSES else int(rng.choice([2, 2, 3]))
    rows, labels = table(300, classes, np.random.default_rng(seed))
    flavour = Flavour(rows, labels, rng.choice(["float32", "float64"]), tmp_path, rng)
    fitted, tally = MODELS[name](flavour), Counter()
    names = list(fitted.typed(flavour.rows))
    X, y = flavour.rows[names][:ROWS], labels[:ROWS]
    refused = [each for each in names if refuses_blanks(fitted, X, each)]
    points, (threats, known) = operating_points(y, classes, rng), world(seed)

    for kind, attacker in threats.items():
        keys = points[rng.integers(2)]
        found = audit(fitted.model, fitted.typed(X), y, attacker.spec(names), **keys, **fitted.keys)
        where = f"{kind}, {classes} classes, {flavour.dtype}, {keys}: {found.notes}"
        evasions = found.evasions.astype({n: object if n == "colour" else float for n in names})

        if (key := (kind, X.to_csv())) not in known:
            known[key] = attacker.tries(X)
        tried = known[key].dropna(subset=refused)
        tried = tried[attacker.attacks(y[tried.index])]
        every = pd.concat([X, evasions, tried])
        right = decisions(fitted, every, keys.get("positive"), found.threshold) == y[every.index]
        clean, holds = right[:ROWS], np.bincount(every.index, ~right) == 0
        standing = clean & ~X.index.isin(evasions.index)
        safe = found.verdicts.certified

        assert not (safe & ~holds).any(), f"A false certificate: {where}"
        assert not right[ROWS : ROWS + len(evasions)].any(), f"A false evasion: {where}"
        allowed = attacker.allows(X.loc[evasions.index], evasions)
        allowed |= "export" in name and bool(attacker.becomes)  # which reads 1.10 as 1.1
        assert (allowed & attacker.attacks(y[evasions.index])).all(), f"{where}\n{evasions}"
        figures = [found.clean, found.white_box, found.certified or 0]
        assert figures == pytest.approx([100 * each.mean() for each in (clean, standing, safe)])
        assert keys.get("threshold", found.threshold) == found.threshold
        if name not in OPAQUE and (classes == 2 or not keys):
            assert found.certified is not None, where
            assert name not in TREES or (safe == standing).all(), f"Not exact: {where}"
        tally.update(safe=safe.sum(), broken=len(evasions), undecided=(standing & ~safe).sum())
    print(*(f"{what}: {count}" for what, count in tally.items()))
    assert tally["safe"] and tally["broken"]
