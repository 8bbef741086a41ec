"""A region against an attacker who is worked out from the manual alone."""

import numpy as np
import pandas as pd
import pytest
from attacker import COLOURS, attackers

from robusta_cli import ThreatSpec
from robusta_cli.tables.schema import Feature, Native, Schema, same
from robusta_cli.threats.region import Region
from robusta_cli.threats.threat import Scope, resolve_threat

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({name: RNG.integers(0, 7, 40) * 1.0 for name in "abc"})
ROWS = ROWS.assign(size=RNG.integers(0, 20, 40) / 8, colour=RNG.choice(COLOURS, 40).astype(object))
ROWS = ROWS.assign(flag=RNG.integers(0, 2, 40) * 1.0, share=ROWS.a / (ROWS.b + 1))
ROWS.loc[[1, 3], "size"] = np.nan
LEVELS = (*COLOURS, "unseen")
SCHEMA = Schema.fit(ROWS)
SCHEMA.features[4] = Feature("colour", "category", LEVELS, native=Native("colour", object, LEVELS))
ATTACKERS = attackers(RNG)
TRIES = {kind: attacker.tries(ROWS[:4]) for kind, attacker in ATTACKERS.items()}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ATTACKERS)
def test_it_holds_just_what_the_attacker_allows_of_what_any_attacker_tries(kind):
    attacker = ATTACKERS[kind]
    threat = resolve_threat(ThreatSpec(**attacker.spec(ROWS)), Scope(SCHEMA.features, ["0", "1"]))
    after = pd.concat([tried for other, tried in TRIES.items() if other != "derived"])
    if attacker.derived:
        after = pd.concat([TRIES[kind], after.assign(share=after.a / (after.b + 1))])
    before = ROWS.loc[after.index]
    region = Region.around(threat, SCHEMA.values(before), np.ones(len(before), int))
    point = SCHEMA.values(after)
    allowed = attacker.allows(before, after)
    assert 0 < allowed.mean() < 1 and (region.contains(point) == allowed).all()

    projected = region.project(point)
    assert region.contains(projected).all() and same(projected, point)[allowed].all()
    assert not same(projected, region.x)[~allowed].all()
