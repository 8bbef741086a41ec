"""A small table of whole numbers and levels, and all that an attacker can make of its rows,
worked out from the words of the manual alone."""

from itertools import product

import numpy as np
import pandas as pd

LEVELS = ["blue", "green", "grey", "red"]
BOX = {
    "a": {"budget": 2, "min": 0, "max": 11},
    "b": {"down": 1, "up": 2, "max": 9},
    "c": {"budget": "30%"},
}
FILLS = {"a": range(12), "b": range(10), "c": range(10)}  # the bounds, or else the range seen
PRICES = {"a": 0.5, "b": 0.4, "c": 0.7, "colour": 0.8, "flag": 1.0}
PRICED = {name: BOX.get(name, {}) | {"cost": cost} for name, cost in PRICES.items()}
RELATIONS = {
    "a + b <= c + 9": lambda t: t.a + t.b - t.c - 9,
    "2 * flag - a <= 0": lambda t: 2 * t.flag - t.a,
}
# Of a row as changed, and as it was.
CONDITIONS = {
    "if a >= 5 then b >= 4": lambda t, was: (
        (t.a < 5) | (t.b >= (min(4, was.b) if was.a >= 5 else 4)) | t.a.isna() | t.b.isna()
    ),
    "c <= 3 or c >= 6": lambda t, was: (
        ~((t.c > 3) & (t.c < 6)) | (3 < was.c < 6)  # at 4 or 5, no move breaks both sides further
    ),
    "if flag == 1 and c > 2 then b <= 6": lambda t, was: (
        ~((t.flag == 1) & (t.c > 2) & (t.b > (max(6, was.b) if was.flag and was.c > 2 else 6)))
    ),
    "share <= 2": lambda t, was: ~(t.share > np.fmax(2, was.share)),
}
FORMULAS = {
    "share": ("a / (b + 1)", lambda t: t.a / (t.b + 1)),
    "mix": ("(c - 4) ** 2 * flag - share", lambda t: (t.c - 4) ** 2 * t.flag - t.share),
}
DERIVED = {name: text for name, (text, _) in FORMULAS.items()}
BY_LEVEL = {"blue": ["red"], "red": ["green", ""], "": ["grey"]}
TWO_WAYS = PRICED | {
    "a": BOX["a"] | {"cost": {"up": 0.3, "down": 1.2}},
    "b": BOX["b"] | {"cost": {"up": 1.1, "down": 0.2}},
    "flag": {"cost": {"up": 2.0, "down": 0.4}},
}
THREATS = {
    "box": {"columns": BOX | {"colour": {"becomes": ["red", "grey"]}}},
    "deletion": {"columns": BOX, "deletions": 1, "attackers": ["1", "2"]},
    "relations": {"columns": BOX, "relations": list(RELATIONS), "flips": 2},
    "l1": {"columns": PRICED, "ball": {"norm": "l1", "radius": 1.45}},
    "l2": {"columns": PRICED, "ball": {"radius": 1.15}, "relations": list(RELATIONS)},
}
RULES = {  # for a table with its `derived` columns
    "one change": {"columns": BOX, "changes": 1},
    "blanks stay": {"columns": BOX, "fillable": False},
    "two changes": {"columns": BOX, "changes": 2, "flips": 2, "deletions": 1},
    "conditions": {"columns": BOX, "relations": list(CONDITIONS)[:3]},
    "by level": {"columns": BOX | {"colour": {"becomes": BY_LEVEL}}, "flips": 2},
    "two costs": {"columns": TWO_WAYS, "ball": {"norm": "l1", "radius": 1.45}},
    "derived": {"columns": BOX, "derived": DERIVED},
    "derived and deleted": {"columns": BOX, "derived": DERIVED, "deletions": 1, "changes": 2},
    "all at once": {
        "columns": TWO_WAYS | {"colour": {"becomes": BY_LEVEL, "cost": 0.8}},
        "ball": {"radius": 1.3},
        "changes": 2,
        "deletions": 1,
        "derived": DERIVED,
        "relations": [*RELATIONS, *CONDITIONS],
    },
}
RULES = {
    name: keys | {"frozen": [] if "derived" in keys else [*DERIVED]} for name, keys in RULES.items()
}


def small_table(rows, seed, blanks=True, derived=False):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.integers(0, 10, (rows, 3)).astype(float), columns=list("abc"))
    table["colour"] = pd.Categorical(rng.choice(LEVELS, rows), LEVELS)
    table["flag"] = rng.integers(0, 2, rows).astype(float)
    score = table.a - 0.7 * table.b + 0.5 * table.c + table.flag + rng.normal(size=rows)
    score += 2 * table.colour.isin(["blue", "grey"])
    for name in ("a", "colour") if blanks else ():
        table.loc[rng.random(rows) < 0.1, name] = np.nan
    for name, (_, compute) in FORMULAS.items() if derived else ():
        table[name] = compute(table)
    return table, np.digitize(score, score.quantile([0.33, 0.66]))


_KNOWN = {}


def variants(row, threat, code=None):
    """Return every row that `threat`, one of `THREATS` or `RULES`, allows in place of `row`.

    A number that becomes `code` is read as a blank.
    """
    if (key := repr((row.tolist(), threat, code))) not in _KNOWN:
        _KNOWN[key] = _variants(row, threat, code)
    return _KNOWN[key]


def _variants(row, threat, code):
    share = int(np.nan_to_num(0.3 * row.c) + 1e-9)
    reach = {"a": (2, 2, 11), "b": (1, 2, 9), "c": (share, share, 99)}
    blanks = [name for name in reach if pd.isna(row[name])]
    options = [
        [np.nan, *(FILLS[name] if threat.get("fillable", True) else ())]
        if name in blanks
        else np.arange(max(0, row[name] - down), min(most, row[name] + up) + 1)
        for name, (down, up, most) in reach.items()
    ]
    colours = threat["columns"].get("colour", {}).get("becomes", [*LEVELS, np.nan])
    if isinstance(colours, dict):
        colours = [
            to or np.nan for to in colours.get("" if pd.isna(row.colour) else row.colour, [])
        ]
    options += [[row.colour, *colours], [0.0, 1.0, np.nan]]
    found = pd.DataFrame(product(*options), columns=list(PRICES))
    changed = _changed(found, row)
    flips = changed[["colour", "flag", *blanks]].sum(axis=1)
    allowed = flips <= threat.get("flips", 5 if "ball" in threat else 1)
    if ball := threat.get("ball"):
        norm = 1 if ball.get("norm") == "l1" else 2
        allowed &= np.linalg.norm(lengths(found, row, threat), norm, axis=1) <= ball["radius"]
    found = found[allowed]
    if code is not None:
        found = found.replace(dict.fromkeys(reach, code), np.nan)
    if threat.get("deletions"):
        found = pd.concat([found, *(found.assign(**{name: np.nan}) for name in found)])
    found = found[_changed(found, row).sum(axis=1) <= threat.get("changes", 5)]
    for name in row.index.intersection(FORMULAS):
        found[name] = FORMULAS[name][1](found) if "derived" in threat else row[name]
    for text in threat.get("relations", ()):
        if excess := RELATIONS.get(text):
            found = found[~(excess(found) > np.fmax(0, excess(row)))]  # a blank voids it
        else:
            found = found[CONDITIONS[text](found, row)]
    return found.assign(colour=pd.Categorical(found.colour, LEVELS)).drop_duplicates()


def _changed(found, row):
    found, row = found[list(PRICES)].astype(object), row[list(PRICES)]
    return (found != row) & ~(found.isna() & row.isna())


def lengths(found, row, threat):
    """Return what each column's change costs, were none of them deleted."""
    sizes = _changed(found, row).astype(float)
    for name in PRICES:
        cost = threat["columns"][name]["cost"]
        move = 0 * sizes[name] if name == "colour" else (found[name] - row[name]).fillna(0)
        if isinstance(cost, dict):  # a flag goes blank the cheaper way
            cost = np.where(move > 0, cost["up"], cost["down"])
        if name in "abc" and pd.isna(row[name]):  # to fill a blank in costs 1
            continue
        sizes[name] = (move.abs() if name in "abc" else sizes[name]) * cost
    return sizes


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
