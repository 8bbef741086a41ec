"""A small table of whole numbers and levels, and all that an attacker can make of its rows,
worked out from the words of the manual alone."""

from itertools import product

import numpy as np
import pandas as pd

LEVELS = ["blue", "green", "grey", "red"]
BOX = {"a": {"budget": 2}, "b": {"down": 1, "up": 2, "max": 9}, "c": {"budget": "30%"}}
PRICES = {"a": 0.5, "b": 0.4, "c": 0.7, "colour": 0.8, "flag": 1.0}
PRICED = {name: BOX.get(name, {}) | {"cost": cost} for name, cost in PRICES.items()}
RELATIONS = {
    "a + b <= c + 9": lambda t: t.a + t.b - t.c - 9,
    "2 * flag - a <= 0": lambda t: 2 * t.flag - t.a,
}
THREATS = {
    "box": {"columns": BOX | {"colour": {"becomes": ["red", "grey"]}}},
    "deletion": {"columns": BOX, "deletions": 1, "attackers": ["1", "2"]},
    "relations": {"columns": BOX, "relations": list(RELATIONS), "flips": 2},
    "l1": {"columns": PRICED, "ball": {"norm": "l1", "radius": 1.45}},
    "l2": {"columns": PRICED, "ball": {"radius": 1.15}, "relations": list(RELATIONS)},
}


def small_table(rows, seed, blanks=True):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.integers(0, 10, (rows, 3)).astype(float), columns=list("abc"))
    table["colour"] = pd.Categorical(rng.choice(LEVELS, rows), LEVELS)
    table["flag"] = rng.integers(0, 2, rows).astype(float)
    score = table.a - 0.7 * table.b + 0.5 * table.c + table.flag + rng.normal(size=rows)
    score += 2 * table.colour.isin(["blue", "grey"])
    for name in ("a", "colour") if blanks else ():
        table.loc[rng.random(rows) < 0.1, name] = np.nan
    return table, np.digitize(score, score.quantile([0.33, 0.66]))


_KNOWN = {}


def variants(row, threat):
    if (key := repr((row.tolist(), threat))) not in _KNOWN:
        _KNOWN[key] = _variants(row, threat)
    return _KNOWN[key]


def _variants(row, threat):
    """Return every row that `threat`, one of `THREATS`, allows in place of `row`."""
    reach = {"a": (2, 2, 99), "b": (1, 2, 9), "c": (int(0.3 * row.c + 1e-9),) * 2 + (99,)}
    options = [
        [row[name]]
        if pd.isna(row[name])
        else np.arange(max(0, row[name] - down), min(most, row[name] + up) + 1)
        for name, (down, up, most) in reach.items()
    ]
    colours = threat["columns"].get("colour", {}).get("becomes", [*LEVELS, np.nan])
    options += [[row.colour, *colours], [0.0, 1.0, np.nan]]
    found = pd.DataFrame(product(*options), columns=row.index)
    changed = (found != row) & ~(found.isna() & row.isna())
    allowed = changed[["colour", "flag"]].sum(axis=1) <= threat.get("flips", 1 + ("ball" in threat))
    if ball := threat.get("ball"):
        sizes = changed.astype(float)
        sizes[list("abc")] = (found[list("abc")] - row[list("abc")].astype(float)).fillna(0)
        norm = 1 if ball.get("norm") == "l1" else 2
        allowed &= np.linalg.norm(sizes * pd.Series(PRICES), norm, axis=1) <= ball["radius"]
    for excess in map(RELATIONS.get, threat.get("relations", ())):
        allowed &= ~(excess(found) > np.maximum(0, excess(row)))  # a blank voids it
    found = found[allowed]
    if threat.get("deletions"):
        found = pd.concat([found, *(found.assign(**{name: np.nan}) for name in found)])
    return found.assign(colour=pd.Categorical(found.colour, LEVELS)).drop_duplicates()


def stands(predict, table, labels, threat):
    """Return which rows `predict` gets right, whatever the attacker does."""
    attackers = [int(label) for label in threat.get("attackers", "012")]
    made = [
        variants(table.loc[index], threat) if label in attackers else table.loc[[index]]
        for index, label in zip(table.index, labels, strict=True)
    ]
    sizes = [len(each) for each in made]
    right = predict(pd.concat(made)) == np.repeat(labels, sizes)
    return np.array([each.all() for each in np.split(right, np.cumsum(sizes)[:-1])])
