"""Time whole, warm audits on one thread: the tables of docs/proofs.md.

FOLDER holds cod-rna_train.csv.gz, url_train.csv.gz, url_test.csv.gz and url-prices.yaml. Without
it, only the cases on SpamBase and on made-up rows run. Times are CPU seconds.
"""

import argparse
import os

os.environ["OMP_NUM_THREADS"] = "1"

import resource
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import lightgbm
import numpy as np
import pandas as pd
from measuring import cpu_timed, row
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from robusta_cli import audit
from robusta_cli.paper.data import SPAMBASE_FILES

ROWS = 3000
REPEATS = 3  # of each side in turn; the least time counts
FOCAL = [(0.2, 1000), (0.05, 100), (0.01, 10000), (0.5, 100)]  # Veritas's own first


class Case(NamedTuple):
    model: Any
    test: pd.DataFrame  # with the label last
    threat: Any
    train: pd.DataFrame | None = None

    def audited(self, rows: int | None = None, **keys: Any) -> tuple[float, Any]:
        x, y = self.test.iloc[:rows, :-1], self.test.iloc[:rows, -1]
        return cpu_timed(lambda: audit(self.model, x, y, self.threat, train=self.train, **keys))


def fitted(model: Any, train: pd.DataFrame) -> Any:
    return model.fit(train.iloc[:, :-1], train.iloc[:, -1])


def boosted(train: pd.DataFrame, trees: int, **keys: int) -> Any:
    keys = keys or {"max_depth": 6, "num_leaves": 64}
    return fitted(lightgbm.LGBMClassifier(n_estimators=trees, n_jobs=1, verbose=-1, **keys), train)


def box(eps: float) -> dict:
    return {"others": {"budget": eps, "integer": False, "min": 0}}


def spambase() -> tuple[pd.DataFrame, pd.DataFrame]:
    table = pd.read_csv(SPAMBASE_FILES[0].packaged, header=None).add_prefix("x")
    table = (table / table.max()).astype({"x57": int}).sample(frac=1, random_state=0)
    return table[921:], table[:921]


def cod_rna(folder: Path, rows: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    table = pd.read_csv(folder / "cod-rna_train.csv.gz").sample(frac=1, random_state=0)
    return table[rows:], table[:rows]


def veritas_search(case: Case, eps: float) -> Callable[..., np.ndarray]:
    """Return a function that says which rows Veritas proves safe. It has read the model already,
    gets only the rows that the model has right, and stops at the first evasion."""
    import veritas

    def grow(tree: Any, at: int, node: dict) -> None:
        """Its own reader rounds thresholds to float32, which changes some answers."""
        if "leaf_value" in node:
            return tree.set_leaf_value(at, 0, node["leaf_value"])
        tree.split(at, node["split_feature"], np.nextafter(node["threshold"], np.inf))
        grow(tree, tree.left(at), node["left_child"])
        grow(tree, tree.right(at), node["right_child"])

    trees = veritas.AddTree(1, veritas.AddTreeType.REGR)
    for each in case.model.booster_.dump_model()["tree_info"]:
        grow(tree := trees.add_tree(), tree.root(), each["tree_structure"])
    x, y = case.test.iloc[:, :-1], case.test.iloc[:, -1]
    right = case.model.predict(x) == y
    second = y == case.model.classes_[1]
    towards_wrong = (trees, trees.negate_leaf_values())
    x = x.to_numpy()

    def safe(focal: tuple[float, int], rows: int | None = None) -> np.ndarray:
        config = veritas.Config(veritas.HeuristicType.MAX_OUTPUT)
        config.ignore_state_when_worse_than = 0.0
        config.stop_when_num_solutions_exceeds = 1
        config.focal_eps, config.max_focal_size = focal
        found = right.to_numpy().copy()
        for at in np.flatnonzero(found[:rows]):
            around = [veritas.Interval(max(0, v - eps), np.nextafter(v + eps, 9)) for v in x[at]]
            search = config.get_search(towards_wrong[int(second.iloc[at])].prune(around), around)
            while search.steps(100) == veritas.StopReason.NONE and not search.num_solutions():
                pass
            found[at] = not search.num_solutions()
        return found

    return safe


def against_veritas(title: str, train: pd.DataFrame, test: pd.DataFrame, eps: float) -> None:
    case = Case(boosted(train, 300), test, box(eps))
    safe = veritas_search(case, eps)
    focal = min(FOCAL, key=lambda each: cpu_timed(lambda: safe(each, len(test) // 10))[0])
    _ = case.audited(20)[1].costs
    runs = [(case.audited(), cpu_timed(lambda: safe(focal))) for _ in range(REPEATS)]
    (_, found), (_, proved) = runs[0]
    if found.undecided or not np.array_equal(found.verdicts.certified, proved):
        raise SystemExit(f"{title}: the answers differ.")
    ours, theirs = (min(seconds for seconds, _ in side) for side in zip(*runs, strict=True))
    costs = cpu_timed(lambda: found.costs)[0]
    times = (f"{seconds:.2f} s" for seconds in (theirs, ours))
    row(
        title,
        len(test),
        f"{found.certified:.1f}",
        *times,
        f"**{theirs / ours:.1f}×**",
        f"{costs:.1f} s",
    )


def alone(title: str, case: Case, rows: int | None = None, **keys: Any) -> None:
    """It uses only what every release has, so that PYTHONPATH can name another."""
    case.audited(5, time_limit=5)
    seconds, found = case.audited(rows, **keys)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    figures = f"{found.white_box:.1f}", f"{found.certified:.1f}", found.undecided
    row(title, len(case.test[:rows]), *figures, f"{seconds:.1f} s", f"{peak:.0f} MB")


def url(folder: Path, rows: int | None) -> None:
    train, test = (pd.read_csv(folder / f"url_{part}.csv.gz") for part in ("train", "test"))
    model, threat = boosted(train, 200, num_leaves=31), folder / "url-prices.yaml"
    alone("Priced URL, 200 trees", Case(model, test, threat, train.iloc[:, :-1]), rows)


def many_trees(folder: Path) -> None:
    train, test = cod_rna(folder, 10_000)
    case = Case(boosted(train, 1000), test, box(0.025))
    for rows in (1000, 10_000):
        alone("cod-rna, 1,000 trees, ε 0.025", case, rows)


def deep_forests() -> None:
    train, test = spambase()
    model = fitted(RandomForestClassifier(random_state=0), train)
    alone("SpamBase, 100 full-depth trees, ε 0.002", Case(model, test, box(0.002)))
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(10_300, 20))).add_prefix("x")
    table["y"] = table.x0 + table.x1 * table.x2 + rng.normal(size=len(table)) > 0
    case = Case(fitted(RandomForestClassifier(random_state=0), table[300:]), table[:300], "linf")
    alone("Noisy rows, 100 full-depth trees, `time_limit=30`", case, time_limit=30)


def networks() -> None:
    x, y = make_classification(4000, 20, n_informative=10, flip_y=0.03, random_state=0)
    table = pd.DataFrame(x).add_prefix("x").assign(y=y)
    network = MLPClassifier((32, 32, 32), max_iter=120, random_state=0)
    model = fitted(make_pipeline(StandardScaler(), network), table[:3000])
    for eps in (0.05, 0.1, 0.2):
        case = Case(model, table[3000:], {"eps": eps})
        alone(f"Three layers of 32, eps {eps}", case, time_limit=60)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, metavar="FOLDER")
    parser.add_argument(
        "--only", nargs="+", choices=["spambase", "cod-rna", "url", "many", "deep", "networks"]
    )
    parser.add_argument("--url-rows", type=int, help="audit only the first of URL's test rows")
    options = parser.parse_args()
    folder = options.folder
    cases: dict[str, Callable[[], None]] = {
        "spambase": lambda: against_veritas("SpamBase, ε 0.002", *spambase(), 0.002),
        "cod-rna": lambda: against_veritas("cod-rna, ε 0.025", *cod_rna(folder, ROWS), 0.025),
        "url": lambda: url(folder, options.url_rows),
        "many": lambda: many_trees(folder),
        "deep": deep_forests,
        "networks": networks,
    }
    possible = list(cases) if folder else ["spambase", "deep", "networks"]
    for name in options.only or possible:
        if name not in possible:
            parser.error(f"{name} needs FOLDER")
        cases[name]()


if __name__ == "__main__":
    main()
