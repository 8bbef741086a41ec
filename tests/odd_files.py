"""Random tables as people save them: odd spellings, booleans, blanks, infinities and codes.

ROBUSTA_TEST_SEEDS=10 makes so many of each.
"""

import os
from itertools import product

import numpy as np
import pandas as pd

SEEDS = range(int(os.environ.get("ROBUSTA_TEST_SEEDS", 1)))
SPELLINGS = [
    [" north", "south ", "east"],
    ["aB", "Ab", "a b"],
    ["x,y", 'say "hi"', "é"],
    ["007", "7a", "1.10"],
    ["True", "maybe", "false"],
]
CODE = 3  # for a blank; only `count` has it
THREAT = {
    "flips": 1,
    "columns": {"count": {"budget": 1, "min": 0, "max": 8}, "rate": "frozen"},
}


def odd_table(rng, rows=400, blank_levels=True, infinities=True):
    levels = np.array(SPELLINGS[rng.integers(len(SPELLINGS))], object)
    table = pd.DataFrame(
        {
            "count": rng.integers(0, 9, rows).astype(float),
            "rate": rng.integers(20, 60, rows) / 4,
            "place": levels[rng.integers(3, size=rows)],
            "member": rng.random(rows) < 0.5,
        }
    )
    score = table["count"] / 2 + table.rate + 2 * (table.place == levels[0]) + 2 * table.member
    score += 4 * (table["count"] == CODE) + rng.normal(size=rows)
    table.loc[rng.random(rows) < 0.05, "count"] = np.nan
    table.loc[(rng.random(rows) < 0.05) & blank_levels, "place"] = np.nan
    table.loc[(rng.random(rows) < 0.05) & infinities, "rate"] = np.inf
    return table.assign(label=(score > score.median()).astype(int))


def saved(table, name):
    """Save a table, and return it as pandas reads it back."""
    if name.endswith(".csv"):
        table.to_csv(name, index=False)
        return pd.read_csv(name)
    table.to_parquet(name, index=False)
    return pd.read_parquet(name)


def within_reach(rows, places, members):
    """Return all that `THREAT` lets the attacker make of each row, under the row's own index."""
    made = []
    for index, row in rows.iterrows():
        count = row["count"]
        is_blank = np.isnan(count)
        moves = [count] if is_blank else np.clip(count + np.arange(-1, 2), 0, 8)
        flips = [{"place": place} for place in places] + [{"member": m} for m in members]
        flips += [{"count": filled} for filled in range(9) if is_blank]
        for move, flip in product(moves, [{}, *flips]):
            made.append({**row, "count": move, **flip, "index": index})
    return pd.DataFrame(made).set_index("index")
