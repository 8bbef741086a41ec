"""Deciding rows of any model: which searches suit it, and in what order."""

import math
import time
from dataclasses import replace

import numpy as np

from robusta_cli.black_box.cheapest import Polisher
from robusta_cli.black_box.enumeration import enumeration, is_enumerable
from robusta_cli.black_box.evolution import evolution
from robusta_cli.export.network import SavedNetwork
from robusta_cli.progress import SILENT, Progress
from robusta_cli.readers.model import Model
from robusta_cli.settings.base import defaults
from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.threats.region import Region
from robusta_cli.threats.verdicts import Effort, Search, Verdicts, run_searches
from robusta_cli.trees import search as tree_search
from robusta_cli.trees.forest import Forest

STRONG = AttackSettings.read(defaults("attack/strong"))
QUICK = AttackSettings()
QUERIES = (100, 400, 1600)  # for each row that still stands, in turn
QUERIES_PER_STEP = 5  # for an attack that names no queries of its own
FEW_VARIANTS = 300  # of one row
LEAST_SECONDS = 2.0  # for thinning and rounding evasions, even when no time is left


def decide(
    model: Model,
    region: Region,
    attack: AttackSettings = STRONG,
    effort: Effort = "exact",
    *,
    deadline: float = math.inf,
    proof_seconds: float = math.inf,
    seed: int = 0,
    progress: Progress = SILENT,
) -> Verdicts:
    """Attack the rows of `region`, and prove what `effort` and the time allow."""
    if isinstance(model.structure, Forest):
        searches = tree_search.forest_searches(
            model.structure, model.tolerance, effort, progress, model.predict
        )
        if effort == "exact":  # for what is left, as at a threshold on a power's very value
            searches.append(enumeration(model.scores))
    elif model.structure:
        searches = _network_searches(model, region, attack, effort, seed, progress)
    else:
        searches = _black_box_searches(model, region, attack, seed)
    verdicts = run_searches(searches, region, model.predict, deadline, proof_seconds, progress)
    verdicts.provable &= effort != "none" and not model.doubt
    return verdicts


def _network_searches(
    model: Model,
    region: Region,
    attack: AttackSettings,
    effort: Effort,
    seed: int,
    progress: Progress,
) -> list[Search]:
    from robusta_cli.evaluation.on_tables import network_searches  # it loads torch

    network = model.structure
    assert isinstance(network, SavedNetwork)
    threat = region.threat
    searches = network_searches(network, attack, effort, seed, progress)
    quick = [search for search in searches if not search.costly]
    costly = [search for search in searches if search.costly]
    has_attack = not all(search.proves for search in quick)
    if not has_attack or threat.ball or threat.relations or threat.derived or threat.spec.changes:
        queries = attack.queries or QUERIES_PER_STEP * attack.steps
        quick.append(evolution(network.scores, queries, seed)._replace(time_share=0.5))
    # Gradients misjudge a flip, which would flatter a network. So a few are always all tried.
    most_variants = {"exact": math.inf, "bounds": FEW_VARIANTS, "none": 0}[effort]
    if most_variants and is_enumerable(region, most_variants):
        quick.append(enumeration(model.scores))
    return quick + costly


def _black_box_searches(
    model: Model, region: Region, attack: AttackSettings, seed: int
) -> list[Search]:
    if attack is not STRONG:
        return [evolution(model.scores, QUERIES[1], seed)]
    searches = [evolution(model.scores, count, seed + turn) for turn, count in enumerate(QUERIES)]
    if is_enumerable(region):
        searches.insert(1, enumeration(model.scores)._replace(costly=False))
    return searches


def is_exact(model: Model) -> bool:
    """Whether every row can be decided, given the time."""
    return isinstance(model.structure, Forest) or bool(model.structure and model.structure.linear)


def method_in_words(model: Model, region: Region) -> str:
    if isinstance(model.structure, Forest):
        return "Exact: a branch and bound decides each row."
    if is_exact(model):
        return "Exact: a solver decides each row that a search and a bound leave open."
    if model.structure:
        return "Attacks, then bounds and a solver."
    if is_enumerable(region):
        return "Exact: every allowed row is tried on the model itself."
    return "A search without gradients. Nothing is proved, and a stronger attack may exist."


def cheapened(model: Model, region: Region, verdicts: Verdicts, seconds: float) -> Verdicts:
    """Return the verdicts with evasions as cheap as `seconds` allow, and plain even if those are
    none. The least cost is found for trees, and where every allowed row can be tried."""
    started = time.monotonic()
    verdicts = replace(verdicts, evasions=verdicts.evasions.copy(), floors=verdicts.floors.copy())
    rows = np.flatnonzero(verdicts.broken)
    part = region[rows]
    polisher = Polisher(model.predict, part, verdicts.evasions[rows])
    needs_thinning = np.ones(len(rows), bool)
    if isinstance(model.structure, Forest):
        search = tree_search.cheapest_search(model.structure, model.tolerance, SILENT)
    else:
        search = enumeration(model.scores, cheapest=True)
        if part.threat.ball:  # where each change adds to the cost
            polisher.thin(needs_thinning, started + 0.4 * seconds)
        polisher.shrink(started + 0.4 * seconds)

    least = run_searches([search], part, model.predict, started + 0.7 * seconds)
    costs = part.cost(polisher.evasions)
    cheaper = least.broken & (part.cost(least.evasions) <= costs * (1 + 1e-9))
    polisher.evasions[cheaper] = least.evasions[cheaper]
    if isinstance(model.structure, Forest):
        needs_thinning = ~cheaper
    verdicts.floors[rows] = np.minimum(np.nan_to_num(least.floors, posinf=0), costs)

    left = max(LEAST_SECONDS, started + seconds - time.monotonic())
    polisher.thin(needs_thinning, time.monotonic() + left / 2)
    polisher.shorten(time.monotonic() + left / 2)
    verdicts.evasions[rows] = polisher.evasions
    return verdicts
