"""A wrapper search for small subsets: add, swap and drop features, scored by a real attack."""

from collections.abc import Callable, Sequence

from robusta_cli.evaluation.validation import Validator
from robusta_cli.problem import Problem
from robusta_cli.progress import Context
from robusta_cli.selection.evaluators import OrderedSubset, WarmStarts
from robusta_cli.settings.selection import SearchSettings

VALIDATION_ROWS = 1000
ATTACK_STEPS = 3
PATIENCE = 3  # additions that bring no new best
QUICK_FIT = SearchSettings(hidden=32, steps=24, batch=128, rate=0.02)
Scores = Callable[[list[OrderedSubset]], list[float]]  # of subsets of one size


def quick_scores(
    problem: Problem, objective: Callable[[float, float], float], defended: bool, seed: int
) -> Scores:
    """Score subsets by the clean and attacked accuracy of small, warm-started networks."""
    classifiers_of = WarmStarts(problem, QUICK_FIT, seed, defended)
    validator = Validator(problem, most=VALIDATION_ROWS, steps=ATTACK_STEPS)
    return lambda paths: [objective(*both) for both in map(validator, paths, classifiers_of(paths))]


def wrapper_subsets(
    scores: Scores,
    pool: Sequence[int],
    keep: OrderedSubset,
    most: int,
    context: Context,
) -> list[OrderedSubset]:
    """Return the best subset found of each size up to `most`, the best first.

    After each addition it tries dropping every other feature, as floating selection does. A
    drop that beats the best subset of its size, and the next addition, make a swap.
    """
    best: dict[int, tuple[float, OrderedSubset]] = {}

    def improves(candidates: list[OrderedSubset]) -> bool:
        value, path = max(
            zip(scores(candidates), candidates, strict=True), key=lambda pair: pair[0]
        )
        better = len(path) not in best or value > best[len(path)][0]
        if better:
            best[len(path)] = (value, path)
        return better

    path, swaps_left = keep, most // 2
    while len(path) < most and not context.out_of_time:
        context.progress.step("Building small subsets", len(path), most)
        additions = [(*path, feature) for feature in pool if feature not in path]
        if not additions:
            break
        improves(additions)
        path = best[len(path) + 1][1]
        if len(path) - len(max(best.values())[1]) >= PATIENCE:
            break
        drops = [path[:i] + path[i + 1 :] for i in range(len(keep), len(path) - 1)]
        if len(path) > 2 and drops and swaps_left and improves(drops):
            path, swaps_left = best[len(path) - 1][1], swaps_left - 1
    context.progress.step("Building small subsets", most, most)
    return [path for _, path in sorted(best.values(), reverse=True)]
