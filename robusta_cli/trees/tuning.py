"""LightGBM's parameters for one table: the user's own, and the rest as held-out rows choose."""

import math

import lightgbm
import numpy as np

from robusta_cli.errors import RobustaError
from robusta_cli.progress import State
from robusta_cli.settings.classifier import LightGBMParameters
from robusta_cli.tables.read.names import suggest
from robusta_cli.threads import allowed_threads
from robusta_cli.threats.region import Region

QUICK_RATE = 0.3  # of trees that are only compared with others
LEAST_ROUNDS = 16  # these three are at that rate
MOST_ROUNDS = 100
PATIENCE = 16
SLOWEST = 4  # the model to ship learns up to this many times slower and longer,
MOST_VISITS = 6e7  # while its rounds × cells stay under this
MOST_TREES = 1000  # each round grows a tree for each class
LEAST_HELD_OUT = 300  # fewer rows would choose by chance
COLUMNS_PER_TREE = 120
CELLS_PER_THREAD = 200_000

FIXED = {
    "max_delta_step": 5,  # a rare class has hardly any curvature
    "min_data_in_bin": 1,
    "feature_pre_filter": False,
    "deterministic": True,
    "verbose": -1,
}
USUAL = {
    "learning_rate": QUICK_RATE,
    "num_iterations": 32,
    "num_leaves": 31,
    "lambda_l2": 5,
    "min_data_in_leaf": 10,
    "cat_l2": 10,
    "cat_smooth": 10,
    "min_data_per_group": 10,
}
# Each is kept if it lowers the loss: for crisp labels, for noisy ones, and for noisy levels.
CRISP = {"num_leaves": 31, "lambda_l2": 0.5}
NOISY = {"num_leaves": 8, "lambda_l2": 10}
NOISY_LEVELS = {"cat_l2": 200, "cat_smooth": 100, "min_data_per_group": 200}
# What the user may set. The rest would change how trees are read, or is ours to set.
ALLOWED = """
    learning_rate num_iterations num_leaves max_depth min_data_in_leaf min_sum_hessian_in_leaf
    min_gain_to_split lambda_l1 lambda_l2 max_delta_step path_smooth extra_trees feature_fraction
    feature_fraction_bynode bagging_fraction bagging_freq cat_l2 cat_smooth min_data_per_group
    max_cat_threshold max_cat_to_onehot max_bin
""".split()  # noqa: SIM905
ALIASES = {
    "n_estimators": "num_iterations",
    "num_boost_round": "num_iterations",
    "min_child_samples": "min_data_in_leaf",
    "min_child_weight": "min_sum_hessian_in_leaf",
    "min_split_gain": "min_gain_to_split",
    "reg_alpha": "lambda_l1",
    "reg_lambda": "lambda_l2",
    "colsample_bytree": "feature_fraction",
    "subsample": "bagging_fraction",
    "subsample_freq": "bagging_freq",
}


def given(parameters: LightGBMParameters) -> State:
    """Return `model.lightgbm.*` under LightGBM's own names."""
    named = {ALIASES.get(name, name): value for name, value in parameters}
    for name, value in named.items():
        key = f"model.lightgbm.{name}"
        if name not in ALLOWED:
            raise RobustaError(f"{key} cannot be set. {suggest(name, [*ALLOWED, *ALIASES])}")
        if name != "extra_trees":
            try:
                number = float(value)
            except (TypeError, ValueError):
                number = math.nan
            if not abs(number) < 1e9 or (name == "num_iterations" and not 1 <= number <= 10_000):
                raise RobustaError(f"{key}={value} should be a number in LightGBM's range.")
            named[name] = int(number) if number % 1 == 0 else number
    try:
        lightgbm.Dataset(np.zeros((2, 1)), params=FIXED | named).construct()
    except lightgbm.basic.LightGBMError as error:
        reason = str(error).partition(" at /")[0].strip()
        raise RobustaError(f"model.lightgbm: LightGBM refuses it. {reason}") from None
    return named


def tuned(
    region: Region, weights: np.ndarray, held_out: np.ndarray, own: LightGBMParameters
) -> State:
    """Return the parameters for a model of these rows: the user's `own`, and the others as they
    do best on the rows `held_out`. Plain boosting stands in for the robust kind, as it is quick."""
    fixed = given(own)
    if fixed.keys() >= USUAL.keys():
        return fixed
    classes = len(region.threat.attackers)
    most_rounds = max(1, MOST_TREES // (classes if classes > 2 else 1))
    best = USUAL | {"min_data_in_leaf": max(1, min(10, len(region) // 10))}
    if held_out.sum() >= LEAST_HELD_OUT and classes > 1:
        best = _best_on_held_out(region, weights, held_out, fixed, min(MOST_ROUNDS, most_rounds))
    rounds = min(best["num_iterations"], most_rounds)

    slowness = min(SLOWEST, MOST_VISITS / (rounds * region.x.size), most_rounds / rounds)
    if "learning_rate" in fixed:
        slowness = min(QUICK_RATE / max(fixed["learning_rate"], 1e-9), most_rounds / rounds)
    elif "num_iterations" in fixed:
        slowness = max(1, fixed["num_iterations"] / rounds)
    elif slowness < 1 or held_out.sum() < LEAST_HELD_OUT:
        slowness = 1
    pace = {"learning_rate": QUICK_RATE / slowness, "num_iterations": math.ceil(rounds * slowness)}
    return best | pace | fixed


def _best_on_held_out(
    region: Region, weights: np.ndarray, held_out: np.ndarray, fixed: State, most_rounds: int
) -> State:
    """Return the regularisation with the least loss, and its rounds at the quick rate."""
    schema = region.threat.schema
    classes = len(region.threat.attackers)
    common = FIXED | {
        "objective": "multiclass" if classes > 2 else "binary",
        # The log loss would stop crisp trees early for being too sure, which calibration mends.
        "metric": "multi_logloss" if classes > 2 else "auc",
        "num_class": classes if classes > 2 else 1,
        "max_bin": 63,
        "feature_fraction": min(1, COLUMNS_PER_TREE / len(schema.features)),
        "force_col_wise": True,
        "num_threads": threads(region.x),
    }
    categories = np.flatnonzero(schema.is_category).tolist()
    rows = lightgbm.Dataset(
        region.x, region.labels, weight=weights, categorical_feature=categories, params=common
    )
    fitting = rows.subset(np.flatnonzero(~held_out).tolist())
    validation = rows.subset(np.flatnonzero(held_out).tolist())

    def trial(parameters: State) -> tuple[float, State]:
        pace = {"learning_rate": QUICK_RATE, "num_iterations": most_rounds, "max_bin": 63}
        booster = lightgbm.train(
            common | parameters | fixed | pace,
            fitting,
            valid_sets=[validation],
            callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
            keep_training_booster=True,
        )
        (score,) = booster.best_score["valid_0"].values()
        loss = score if classes > 2 else -score
        return loss, parameters | {"num_iterations": max(LEAST_ROUNDS, booster.best_iteration)}

    least, best = trial(USUAL | CRISP)
    for change in [NOISY, NOISY_LEVELS] if categories else [NOISY]:
        loss, parameters = trial(best | change)
        if loss < least:
            least = loss
            best = parameters
    return best


def quickened(parameters: State) -> State:
    """Return the parameters of a like model in fewer and larger steps."""
    slowness = QUICK_RATE / parameters["learning_rate"]
    if slowness <= 1:
        return parameters
    rounds = math.ceil(parameters["num_iterations"] / slowness)
    return parameters | {"learning_rate": QUICK_RATE, "num_iterations": rounds}


def threads(inputs: np.ndarray) -> int:
    return max(1, min(allowed_threads(), inputs.size // CELLS_PER_THREAD))
