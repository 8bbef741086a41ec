"""Growing trees with LightGBM on doubled columns, and reading them back as a forest."""

import re
from dataclasses import dataclass, replace
from typing import Any

import lightgbm
import numpy as np

from robusta_cli.progress import State
from robusta_cli.tables.schema import Schema
from robusta_cli.tables.splits import sample_rows
from robusta_cli.trees.forest import Forest
from robusta_cli.trees.objective import Boxes, Objective
from robusta_cli.trees.tuning import COLUMNS_PER_TREE, FIXED, threads

MOST_EDGES = 100
SAMPLED_CELLS = 3_000_000  # that place the edges
LEAST_SAMPLED_ROWS = 2000
ROUNDING = 1e-6  # values closer than this share of a column's spread differ by rounding only
NEVER = -1e6  # the score of a class without training rows
CATEGORICAL = 1  # the bits of a split's decision_type
BLANK_LEFT = 2
KNOWS_BLANKS = 8


def edges_of(values: np.ndarray) -> np.ndarray:
    """Return the thresholds that the trees may use on a column, padded with infinity.

    They lie in the middle of gaps, so that a row's number type does not decide its side.
    """
    values = np.where(abs(values) < 1e-34, 0, values)  # as LightGBM reads them in model.txt
    ordered = np.sort(values[np.isfinite(values)])
    if not len(ordered):
        return np.full(MOST_EDGES + 1, np.inf)
    quarter = len(ordered) // 4
    gaps = np.flatnonzero(np.diff(ordered) > ROUNDING * (ordered[-1 - quarter] - ordered[quarter]))
    if len(gaps) > MOST_EDGES:  # half by rows, and half by different values
        shares = np.linspace(0, 1, MOST_EDGES // 2)
        by_rows = gaps.searchsorted(shares * gaps[-1])
        gaps = gaps[np.union1d(by_rows, (shares * (len(gaps) - 1)).astype(int))]
    middles = ordered[gaps] / 2 + ordered[gaps + 1] / 2
    return np.pad(middles, (0, MOST_EDGES + 1 - len(middles)), constant_values=np.inf)


@dataclass
class Corners:
    """The worst corners of some boxes. With many classes a box has two sides: the corner that
    scores highest, and the one that scores lowest."""

    rows: np.ndarray  # whose each box is
    inputs: np.ndarray  # (sides, boxes, inputs)
    added: Any = 0.0  # to their scores, by the boosters seen so far
    boosters_seen: int = 0


class Boosting:
    """LightGBM's *inputs* are a number's rank among its column's edges, and a level's code, with
    one more code for a blank. A number that moves in any of the `boxes` goes in twice."""

    def __init__(
        self, schema: Schema, x: np.ndarray, labels: np.ndarray, base: np.ndarray, boxes: Boxes
    ) -> None:
        """`base` has each class's log prior, which is -inf if it has no rows."""
        self.schema = schema
        width = len(schema.features)
        present, self.labels = np.unique(labels, return_inverse=True)
        self.base = np.maximum(base, NEVER)
        self.start = self.base[present]
        self.scored = present
        if len(present) <= 2:
            self.start = np.diff(self.start)
            self.scored = present[1:]
        self.sample_size = max(LEAST_SAMPLED_ROWS, SAMPLED_CELLS // width)
        ends = (x, boxes.low, boxes.high)
        sample = np.vstack([end[sample_rows(len(end), self.sample_size), :width] for end in ends])
        self.edges = np.array(list(map(edges_of, sample.T)))
        self.centers = np.array([feature.center for feature in schema.features])
        self.codes = np.arange(max(feature.width for feature in schema.features) + 1)
        self.doubled = np.flatnonzero((boxes.low < boxes.high)[:, :width].any(0))
        self.features = np.r_[np.arange(width), self.doubled]  # of each input
        self.has_blanks: np.ndarray = np.isnan(x).any(0)
        self.clean = Corners(np.arange(len(x)), self._ranks(x)[None, :, self.features])
        self.boosters: list[lightgbm.Booster] = []

    def _ranks(self, values: np.ndarray) -> np.ndarray:
        ranks = np.empty((len(self.edges), len(values)), np.float32)
        for index, feature in enumerate(self.schema.features):
            blank = np.isnan(values[:, index])
            if feature.levels:
                ranks[index] = np.where(blank, feature.width, values[:, index])
                continue
            ranks[index] = self.edges[index].searchsorted(
                np.where(blank, feature.center, values[:, index])
            )
            if self.has_blanks[index]:  # or else a deletion would only teach what was deleted
                ranks[index, blank] = np.nan
        return ranks.T

    def corners(self, boxes: Boxes) -> Corners:
        """Return the inputs at which each box does worst."""
        low = self._ranks(boxes.low)
        high = self._ranks(boxes.high)
        upper = np.hstack([high, low[:, self.doubled]])
        lower = np.hstack([low, high[:, self.doubled]])
        if len(self.scored) > 1:
            return Corners(boxes.rows, np.stack([upper, lower]))
        return Corners(boxes.rows, np.where(self.labels[boxes.rows, None] == 0, upper, lower)[None])

    def scores_at(self, corners: Corners) -> np.ndarray:
        """Return the scores (sides, boxes, scored classes). Call it only between boosters."""
        inputs = np.concatenate(corners.inputs)
        for booster in self.boosters[corners.boosters_seen :]:
            corners.added += booster.predict(inputs, num_threads=threads(inputs))
        corners.boosters_seen = len(self.boosters)
        scores = np.zeros((len(inputs), len(self.scored))) + self.start
        scores += np.reshape(corners.added, (-1, len(self.scored))) if self.boosters else 0
        return scores.reshape(len(corners.inputs), -1, len(self.scored))

    def train_on(self, boxes: list[Corners], clean_weight: float, tuned: State) -> None:
        """Start a booster on the clean rows and these boxes."""
        inputs = np.vstack([*self.clean.inputs, *np.hstack([part.inputs for part in boxes])])
        scores = np.vstack(
            [*self.scores_at(self.clean), *np.hstack(list(map(self.scores_at, boxes)))]
        )
        self.scores = self._offsets = scores if len(self.scored) > 1 else scores[:, 0]
        self.objective = Objective(
            self.labels, np.hstack([part.rows for part in boxes]), clean_weight
        )
        rising = np.isin(np.arange(len(self.edges)), self.doubled).astype(int)
        wide = len(self.features) > 2 * COLUMNS_PER_TREE  # then a tree reads little of each row
        parameters = {
            **FIXED,
            "objective": "none",
            "force_col_wise" if wide else "force_row_wise": True,
            "is_enable_sparse": not wide,
            "bin_construct_sample_cnt": self.sample_size,
            "num_class": len(self.scored),
            "monotone_constraints": [*rising, *[-1] * len(self.doubled)],
            "monotone_constraints_method": "intermediate",
            "feature_fraction": min(1, COLUMNS_PER_TREE / len(self.features)),
            "num_threads": threads(inputs),
            "seed": len(self.boosters),
            **tuned,
        }
        categories = np.flatnonzero(self.schema.is_category).tolist()
        dataset = lightgbm.Dataset(inputs, params=parameters, categorical_feature=categories)
        if self.boosters:
            self.boosters[-1].free_dataset()
        self.boosters.append(lightgbm.Booster(parameters, dataset))

    def grow(self, rounds: int, weights: np.ndarray) -> None:
        """Add trees, and bring `scores` up to date."""
        booster = self.boosters[-1]

        def derivatives(added: np.ndarray, _: object) -> tuple[np.ndarray, np.ndarray]:
            return self.objective.derivatives(self._offsets + added, weights)

        def keep(added: np.ndarray, _: object) -> list:
            self.scores = self._offsets + added
            return []

        for _ in range(rounds):
            booster.update(fobj=derivatives)
        booster.eval_train(keep)  # LightGBM's one way to hand over the scores that it has

    def gains(self) -> np.ndarray:
        """Return how far each feature has lowered the loss."""
        gains = (booster.feature_importance("gain") for booster in self.boosters)
        return np.bincount(self.features, sum(gains, np.zeros(len(self.features))))

    def forest(self) -> Forest:
        """Both copies of a number are read as the one feature again."""
        texts = [booster.model_to_string().split("\nend of trees")[0] for booster in self.boosters]
        trees = [tree for text in texts for tree in text.split("\nTree=")[1:]]
        sizes = np.array([2 * int(re.findall(r"num_leaves=(\d+)", t)[0]) - 1 for t in trees], int)
        count = sizes.sum()
        sets: list[np.ndarray] = []
        forest = Forest(
            roots=sizes.cumsum() - sizes,
            feature=np.full(count, -1),
            threshold=np.zeros(count),
            level_set=np.full(count, -1),
            blank_left=np.zeros(count, bool),
            left=np.zeros(count, int),
            right=np.zeros(count, int),
            value=np.zeros((count, len(self.base))),
            base=self.base,
            sets=np.zeros((0, 0), bool),
            count=np.zeros(count, int),
            gain=np.zeros(count),
        )
        for number, (root, tree) in enumerate(zip(forest.roots, trees, strict=True)):
            self._read_tree(tree, forest, root, self.scored[number % len(self.scored)], sets)
        return replace(forest, sets=np.array(sets, bool).reshape(-1, len(self.codes))[:, :-1])

    def _read_tree(
        self, text: str, forest: Forest, root: int, label: int, sets: list[np.ndarray]
    ) -> None:
        """Fill in one tree. LightGBM numbers its splits from 0 up, and its leaves from -1 down."""
        lines = dict(line.split("=") for line in text.split("\n")[1:] if line)

        def numbers(key: str) -> np.ndarray:
            return np.array(lines.get(key, "").split(), float)

        features = self.features[numbers("split_feature").astype(int)]
        first_leaf = root + len(features)
        splits = slice(root, first_leaf)
        forest.feature[splits] = features
        forest.gain[splits] = numbers("split_gain")
        forest.value[first_leaf : first_leaf + len(features) + 1, label] = numbers("leaf_value")
        for children, key in ((forest.left, "left_child"), (forest.right, "right_child")):
            child = numbers(key)
            children[splits] = np.where(child < 0, first_leaf - child - 1, root + child)

        thresholds = numbers("threshold")
        kinds = numbers("decision_type").astype(int)
        ranks = np.minimum(thresholds, MOST_EDGES).astype(int)
        forest.threshold[splits] = np.where(kinds & CATEGORICAL, 0, self.edges[features, ranks])
        # Where training met no blank, one is taken for a usual number.
        usual_left = self.centers[features] <= forest.threshold[splits]
        forest.blank_left[splits] = np.where(kinds & KNOWS_BLANKS, kinds & BLANK_LEFT, usual_left)

        words = numbers("cat_threshold").astype("<u4")
        bits = np.unpackbits(words.view(np.uint8), bitorder="little")
        bitsets = np.split(bits, 32 * numbers("cat_boundaries")[1:].astype(int))
        for split in np.flatnonzero(kinds & CATEGORICAL):
            members = np.isin(self.codes, np.flatnonzero(bitsets[int(thresholds[split])]))
            forest.level_set[root + split] = len(sets)
            forest.blank_left[root + split] = members[self.schema.features[features[split]].width]
            sets.append(members)
