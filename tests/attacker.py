"""An attacker who tries everything, worked out from the words of the manual alone.

The table has the counts `a`, `b` and `c`, the real number `size`, the category `colour`, the flag
`flag`, and `share`, which is a / (b + 1). Nothing here comes from Robusta.
"""

from dataclasses import dataclass, field
from operator import contains

import numpy as np
import pandas as pd

COUNTS, CATEGORIES = ["a", "b", "c"], ["colour", "flag"]
NUMBERS = [*COUNTS, "size"]
COLOURS = ["007", "1.1", "1.10", "7", "café"]
ROUNDING = 1e-6  # an evasion is handed back in the rows' own type, which may be float32
# Each has its columns, whether it applies, and by how much each of its alternatives is broken.
RELATIONS = {
    "a + b <= c + 8": ("abc", lambda t: True, lambda t: [t.a + t.b - t.c - 8]),
    "2 * flag - a <= 0": (["a", "flag"], lambda t: True, lambda t: [2 * t.flag - t.a]),
}
CONDITIONS = {
    "if a >= 4 then c >= 3": ("ac", lambda t: t.a >= 4, lambda t: [3 - t.c]),
    "b <= 2 or c <= 4": ("bc", lambda t: True, lambda t: [t.b - 2, t.c - 4]),
}


class Cells(dict):
    __getattr__ = dict.__getitem__


@dataclass
class Attacker:
    moves: dict = field(default_factory=dict)  # of numbers: (down, up), each an amount or "50%"
    most: dict = field(default_factory=dict)
    flips: int = 0
    fillable: bool = False  # a blank, where the number moves, from 0 to its `most`
    becomes: list | dict | None = None  # of the colour
    deletions: int = 0
    deleted: dict = field(default_factory=dict)
    ball: tuple | None = None  # norm, radius
    costs: dict = field(default_factory=dict)  # (down, up)
    relations: tuple = ()
    changes: int | None = None
    derived: bool = False
    attackers: list | None = None

    def spec(self, names):
        """Write the threat file for a table that has these columns."""
        columns = {name: {} for name in names if name != "share"}
        for name, rule in columns.items():
            if name in NUMBERS:
                down, up = self.moves.get(name, (0, 0))
                rule |= {"down": down, "up": up, "min": 0, "integer": name in COUNTS}
            rule |= {"max": self.most[name]} if name in self.most else {}
            rule |= {"deleted_value": self.deleted[name]} if name in self.deleted else {}
            rule |= {"becomes": self.becomes} if name == "colour" and self.becomes else {}
            if self.ball:
                down, up = self.costs[name]
                rule["cost"] = up if down == up else {"down": down, "up": up}
        spec = {
            "columns": columns,
            "flips": self.flips,
            "fillable": self.fillable,
            "deletions": self.deletions,
            "relations": list(self.relations),
            "ball": self.ball and {"norm": f"l{self.ball[0]}", "radius": self.ball[1]},
            "changes": self.changes,
            "attackers": self.attackers,
            **({"derived": {"share": "a / (b + 1)"}} if self.derived else {"frozen": ["share"]}),
        }
        return {key: value for key, value in spec.items() if value is not None}

    def attacks(self, labels):
        return np.isin(labels.astype(str), self.attackers or ["0", "1", "2"])

    def tries(self, rows):
        """Return all that may be made of `rows`, with `size` on a grid, under their own index."""
        found = []
        for index, row in rows.iterrows():
            options = {name: [row[name]] for name in rows}
            for name, budgets in self.moves.items():
                down, up = (_amount(each, row[name]) for each in budgets)
                steps = np.arange(-3, 4) if name in COUNTS else np.arange(-4, 5) / 8
                options[name] += list(row[name] + steps[(-down <= steps) & (steps <= up)])
                if self.fillable and pd.isna(row[name]):
                    options[name] += list(np.arange(0, self.most[name] + 0.01, 1 / 8))
            for name in rows.columns.intersection(CATEGORIES) if self.flips else ():
                options[name] += [0.0, 1.0] if name == "flag" else [*COLOURS, "unseen"]
            for name in rows.columns.drop("share"):
                if self.deletions or (self.flips and name in CATEGORIES):
                    options[name].append(self.deleted.get(name, np.nan))
            distinct = [
                pd.unique(np.array(v, object if n == "colour" else float))
                for n, v in options.items()
            ]
            found.append([each.ravel() for each in np.meshgrid(index, *distinct)])
        index, *columns = map(np.concatenate, zip(*found, strict=True))
        tried = pd.DataFrame(dict(zip(rows, columns, strict=True)), index).astype(rows.dtypes)
        if self.derived:
            tried["share"] = tried.a / (tried.b + 1)
        return tried[self.allows(rows.loc[tried.index], tried)]

    @np.errstate(all="ignore")
    def allows(self, before, after):
        """Say for each row of `after` whether the attacker can make it of that row of `before`."""
        names = before.columns.drop("share")
        before, after = (Cells(**{n: t[n].to_numpy() for n in t}) for t in (before, after))
        same = {
            n: (before[n] == after[n]) | (pd.isna(before[n]) & pd.isna(after[n])) for n in names
        }
        follows = after.a / (after.b + 1) if self.derived else before.share
        allowed = np.isclose(after.share, follows, ROUNDING, equal_nan=True)
        if self.changes is not None:
            allowed &= sum(~each for each in same.values()) <= self.changes
        # A cell may have been deleted, or may have got there in another way.
        ways = [()] + [(name,) for name in names if self.deletions]
        assert self.deletions <= 1
        return allowed & np.any([self._with(gone, before, after, same) for gone in ways], 0)

    def _with(self, gone, before, after, same):
        allowed, flips, spent = True, 0, 0
        for name, stays in same.items():
            old, new = before[name], after[name]
            if name in gone:
                allowed &= new == self.deleted[name] if name in self.deleted else pd.isna(new)
                continue
            if name in CATEGORIES:
                flips, step = flips + ~stays, 1.0 * ~stays
                if name == "colour" and self.becomes:
                    by_level = isinstance(self.becomes, dict)
                    ends = (
                        self.becomes.get(each, ()) if by_level else self.becomes for each in old
                    )
                    allowed &= stays | np.fromiter(map(contains, ends, new), bool)
            else:
                down, up = (_amount(each, old) for each in self.moves.get(name, (0, 0)))
                within = (new >= np.maximum(old - down - ROUNDING, 0)) & (
                    new <= old + up + ROUNDING
                )
                within &= (new <= np.maximum(old, self.most.get(name, np.inf))) & (
                    name == "size" or new % 1 == 0
                )
                if self.fillable and name in self.moves:
                    filled = np.isnan(old) & (new >= 0) & (new <= self.most[name])
                    filled &= name == "size" or new % 1 == 0
                    within |= filled
                    flips = flips + filled
                    spent = spent + filled
                allowed, step = allowed & (stays | within), np.nan_to_num(new - old)
            if self.ball:
                spent = spent + (abs(step) * np.where(step < 0, *self.costs[name])) ** self.ball[0]
        if self.ball:
            allowed &= spent ** (1 / self.ball[0]) <= self.ball[1] + ROUNDING
        for text in self.relations:
            names, applies, excess = (RELATIONS | CONDITIONS)[text]
            broken = applies(before) & (np.min(excess(before), 0) > 0)  # then no further, at least
            holds = (np.array(excess(after)) <= np.where(broken, excess(before), 0)).any(0)
            blank = np.isnan(sum(after[name] for name in names))
            allowed &= holds | blank | np.logical_not(applies(after))
        return allowed & (flips <= self.flips)


def _amount(budget, value):
    return float(budget[:-1]) / 100 * abs(value) + 1e-9 if isinstance(budget, str) else budget


def attackers(rng):
    """Return one attacker of each kind."""

    def some(*names):
        return {name: tuple(rng.permutation([1, rng.integers(3)]).tolist()) for name in names}

    def priced(norm, **more):
        costs = {name: (cost := rng.integers(3, 10) / 10, cost) for name in NUMBERS + CATEGORIES}
        moves = dict.fromkeys("ab", (2, 2)) | {"c": (1, 1)}
        return Attacker(
            moves, flips=1, ball=(norm, 1.25), costs=costs | more.pop("costs", {}), **more
        )

    colours = rng.permutation(COLOURS).tolist()
    return {
        "box": Attacker(some("a", "b") | {"size": (0.25, 0.5), "c": ("50%", "50%")}, {"b": 5}),
        "flips": Attacker(flips=int(rng.integers(1, 3))),
        "one way": Attacker(
            {"a": (3, 0), "b": (0, 2)}, flips=1, becomes=colours[:2], attackers=["1"]
        ),
        "deletion": Attacker(some("a"), flips=1, deletions=1),
        "deleted value": Attacker(some("b"), deletions=1, deleted={"a": 0, "b": 3}),
        "l1": priced(1),
        "l2": priced(2, relations=("a + b <= c + 8",)),
        "relations": Attacker(some("a", "b", "c"), flips=1, relations=tuple(RELATIONS)),
        "deletion and relations": Attacker(some("a", "c"), deletions=1, relations=tuple(RELATIONS)),
        "conditions": Attacker(some("a", "b", "c"), relations=tuple(CONDITIONS)),
        "changes": Attacker(some("a", "b", "c"), flips=1, changes=int(rng.integers(1, 3))),
        "derived": Attacker(some("a", "b"), derived=True),
        "levels": Attacker(
            some("c"),
            flips=1,
            becomes={each: [colours[at - 1]] for at, each in enumerate(colours[:4])},
        ),
        "directions": priced(1, costs={"a": (0.2, 1.1), "b": (0.9, 0.3)}),
        "fills": Attacker({"size": (0.25, 0.5)}, {"size": 3.75}, flips=1, fillable=True),
    }
