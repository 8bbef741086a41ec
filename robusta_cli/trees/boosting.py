"""Growing the trees with LightGBM, and reading them back as a forest of the task's columns."""

import lightgbm
import numpy as np

from robusta_cli.threads import allowed_threads
from robusta_cli.trees.bins import Bins, sample_size
from robusta_cli.trees.boxes import Boxes
from robusta_cli.trees.forest import Forest, Tree
from robusta_cli.trees.objective import Objective

COLUMNS_PER_TREE = 120
CELLS_PER_THREAD = 200_000
NEVER = -1e6  # the score of a class without training rows
PARAMETERS = {
    "objective": "none",
    "learning_rate": 0.3,
    "num_leaves": 31,
    "max_depth": 8,
    "lambda_l2": 5,
    "max_delta_step": 5,  # a rare class has hardly any curvature
    "monotone_constraints_method": "intermediate",
    "min_data_in_bin": 1,
    "feature_pre_filter": False,
    "deterministic": True,
    "verbose": -1,
}


class Boosting:
    """The columns in which the `widest` boxes have any width are doubled."""

    def __init__(
        self, x: np.ndarray, labels: np.ndarray, weights: np.ndarray, classes: int, widest: Boxes
    ) -> None:
        present, self.labels = np.unique(labels, return_inverse=True)
        self.base = np.full(classes, NEVER)
        self.base[present] = np.log(np.bincount(self.labels, weights).clip(1e-30) / weights.sum())
        self.start = self.base[present] if len(present) > 2 else np.diff(self.base[present])
        self.outputs = np.eye(classes)[present if len(present) > 2 else present[1:]]
        self.bins = Bins.of(x, widest)
        self.clean, self.width = self.bins.ranks(x), x.shape[1]
        self.doubled = np.flatnonzero((widest.low < widest.high).any(0))
        self.columns = np.r_[np.arange(self.width), self.doubled]
        self.boosters: list[lightgbm.Booster] = []

    def train_on(self, boxes: Boxes) -> Objective:
        """Let the next trees see these boxes."""
        self.objective = Objective(self.clean, boxes, self.labels, self.bins, self.doubled)
        x, rising = self.objective.x, np.isin(range(self.width), self.doubled).astype(int)
        threads = max(1, min(allowed_threads(), x.size // CELLS_PER_THREAD))
        wide = len(self.columns) > 2 * COLUMNS_PER_TREE  # then a tree reads little of each row
        parameters = PARAMETERS | {
            "force_col_wise" if wide else "force_row_wise": True,
            "is_enable_sparse": not wide,
            "bin_construct_sample_cnt": sample_size(x),
            "num_class": len(self.outputs),
            "monotone_constraints": [*rising, *[-1] * len(self.doubled)],
            "feature_fraction": min(1, COLUMNS_PER_TREE / len(self.columns)),
            "min_data_in_leaf": max(1, min(10, len(self.clean) // 10)),
            "num_threads": threads,
        }
        earlier = (each.predict(x, num_threads=threads) for each in self.boosters)
        self.offsets = sum(earlier, self.start)
        self.boosters.append(lightgbm.Booster(parameters, lightgbm.Dataset(x, params=parameters)))
        return self.objective

    def grow(self, rounds: int, weights: np.ndarray) -> None:
        def derivatives(scores: np.ndarray, _: object) -> tuple[np.ndarray, np.ndarray]:
            return self.objective.derivatives(scores + self.offsets, weights)

        for _ in range(rounds):
            self.boosters[-1].update(fobj=derivatives)

    def gains(self) -> np.ndarray:
        gains = (each.feature_importance("gain") for each in self.boosters)
        return np.bincount(self.columns, sum(gains, np.zeros(len(self.columns))))

    def forest(self) -> Forest:
        trees = [
            self._tree(text, self.outputs[number % len(self.outputs)])
            for booster in self.boosters
            for number, text in enumerate(
                booster.model_to_string().split("\nend of trees")[0].split("\nTree=")[1:]
            )
        ]
        return Forest.join(trees, self.base, np.zeros((0, self.width), bool))

    def _tree(self, text: str, output: np.ndarray) -> Tree:
        """In LightGBM's text, splits are numbered from 0 up and leaves from -1 down."""
        lines = dict(line.split("=") for line in text.split("\n")[1:] if line)
        names = ("split_feature", "threshold", "left_child", "right_child", "leaf_value")
        feature, rank, left, right, value = (np.array(lines[n].split(), float) for n in names)
        column, leaves = self.columns[feature.astype(int)], np.zeros(len(value))
        left, right = (np.where(side < 0, len(column) - side - 1, side) for side in (left, right))
        return Tree(
            column=np.concatenate([column, leaves - 1]),
            threshold=np.concatenate([self.bins.edges[column, rank.astype(int)], leaves]),
            blank_left=np.zeros(len(column) + len(value)),
            left=np.concatenate([left, leaves]),
            right=np.concatenate([right, leaves]),
            value=np.outer(np.concatenate([0 * column, value]), output),
        )
