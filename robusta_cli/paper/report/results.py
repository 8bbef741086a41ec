"""The records as one tidy DataFrame, and the ways to pick from it and to pivot it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from robusta_cli.paper.records import finished, published
from robusta_cli.progress import State

DATASETS = {"spambase": "SpamBase", "isolet": "Isolet", "mnist": "MNIST", "cifar10": "CIFAR-10"}
METHODS = {
    "stability": "Stability",
    "mutual_info": "Mutual info",
    "mutual_info_10": "Mutual info, 10 features",
    "lasso": "LASSO",
    "lasso_classes": "LASSO (classes)",
    "concrete": "Concrete",
    "random": "Random",
    "robusta": "Robusta",
    "robusta_plus": "Robusta+ (ours)",
    "all": "All features",
}
MEASURES = {
    "size": "Features",
    "standard_features": "Standard features",
    "fit": "Training rows",
    "clean": "Clean",
    "precomputed": "Precomputed",
    "transfer": "Transfer",
    "white_box": "White-box",
    "attacked": "White-box",  # of a validation
    "long_pgd": "Long PGD",
    "certified": "Certified",
    "attacked_rows": "Rows attacked",
    "rows": "Rows",
    "early_loss": "First fifth",
    "late_loss": "Last fifth",
    "best_loss": "Best subset",
    "gain": "Gain in accuracy",
    "eliminated": "Features eliminated (%)",
}
QUEUES = {
    "mi": "MI",
    "tree": "Tree",
    "f": "F",
    "mi_ig": "MI+IG",
    "tree_ig": "Tree+IG",
    "f_ig": "F+IG",
}
OTHER_TITLES = {
    "dataset": "Data set",
    "row": "Data set (ε)",
    "ig": "IG",
    "pgd": "PGD",
    "fgsm": "FGSM",
    "svm": "SVM",
    "fdrop": "FDROP",
}
COLUMNS = ["dataset", "job", "features", "measure", "training", "value", "low", "high"]
FEATURES_PER_BACKBONE = 512
AXIS = re.compile(r"\\{(\w+)\\}")  # in an escaped pattern
COMPARED = "{judge}/{method}/{attack}/{eps}"


def over_episodes(search: State, kind: str, parts: int) -> np.ndarray:
    """Return the means of one of a search's measures, over equal parts of its episodes."""
    values = np.array(search["episodes"][kind], float)
    return np.repeat(values, parts).reshape(parts, -1).mean(1)


def _measurements(dataset: str, name: str, job: State) -> Iterator[tuple]:
    """Yield a job's rows of the frame."""
    value = job["value"]
    features = value.get("features") or job.get("features", ())
    numbers = {"size": len(features)} | value
    if dataset == "cifar10":
        numbers["standard_features"] = np.less(features, FEATURES_PER_BACKBONE).sum()
    if "episodes" in value:
        losses = 100 * over_episodes(value, "loss", 5)
        accuracy = (over_episodes(value, "clean", 5) + over_episodes(value, "attacked", 5)) / 2
        numbers["early_loss"] = losses[0]
        numbers["late_loss"] = losses[-1]
        numbers["best_loss"] = 100 * value["best"]["loss"]
        numbers["gain"] = accuracy[-1] - accuracy[0]
    for measure in MEASURES:
        interval = value.get("intervals", {}).get(measure) or (np.nan, np.nan)
        for training, number in enumerate(np.array(numbers.get(measure, ()), float, ndmin=1)):
            yield dataset, name, numbers["size"], measure, training, number, *interval


@dataclass
class Results:
    records: dict[str, State]
    baselines: Sequence[str] = ()  # the columns to show; by default, all that were run

    def __post_init__(self) -> None:
        names = sorted(self.records, key=lambda name: [*DATASETS, name].index(name))
        self.records = {name: self.records[name] for name in names}
        run = [baseline for record in self.records.values() for baseline in record["baselines"]]
        self.methods = [*dict.fromkeys(self.baselines or run), "robusta", "robusta_plus"]
        self.rows = {}  # of the paper's accuracy tables, named as in `published.json`: the data set
        self.titles = DATASETS | METHODS | MEASURES | QUEUES | OTHER_TITLES
        for name, record in self.records.items():
            if reason := record.get("not_renewed"):
                self.titles[name] = f"{self.title(name)} [from an earlier run; the last {reason}]"
            for eps in record["eps"]:
                self.rows[f"{name} {eps}"] = name
                self.titles[f"{name} {eps}"] = f"{self.title(name)} ({eps})".removesuffix(" (null)")

    def title(self, key: str | tuple[str, ...], titles: Mapping[str, str] | None = None) -> str:
        """Return a name, or several, as a reader knows them. `titles` come before the usual."""
        known = {**self.titles, **(titles or {})}
        parts = key if isinstance(key, tuple) else [key]
        return ", ".join(known.get(part, part) for part in parts)

    def value(self, dataset: str, job: str) -> State:
        """Return what a job found; for `best/METHOD`, what the chosen selection found."""
        jobs = self.records.get(dataset, {}).get("cells", {})
        if chosen := jobs.get(job, {}).get("chosen"):
            job = f"select/{chosen}"
        return jobs.get(job, {}).get("value", {})

    @cached_property
    def frame(self) -> pd.DataFrame:
        """A row for each measure of each training of each job, with its 95% interval."""
        rows = [
            row
            for dataset, record in self.records.items()
            for name, job in sorted(finished(record).items())
            for row in _measurements(dataset, name, job)
        ]
        return pd.DataFrame(rows, columns=COLUMNS).astype({"dataset": str, "job": str})

    def select(self, *patterns: str, **only: Sequence[str]) -> pd.DataFrame:
        """Return the rows of the jobs that are named like `seeds/{judge}/{method}/seed={seed}`.

        Each axis in braces becomes a column. `only` lists the values to keep in any column.
        """
        only = {"judge": ["precomputed", "test"]} | only

        def group(axis: re.Match) -> str:
            values = "|".join(map(re.escape, only.get(axis[1], ())))
            return f"(?P<{axis[1]}>{values or '.+?'})"

        parts = []
        for pattern in patterns:
            axes = self.frame.job.str.extract(f"^({AXIS.sub(group, re.escape(pattern))})$").dropna()
            parts.append(self.frame.loc[axes.index].assign(**axes.drop(columns=0)))
        frame = pd.concat(parts)
        for column in only.keys() & frame.columns:
            frame = frame[frame[column].isin(only[column]) | frame[column].isna()]
        first_eps = frame.dataset.map(lambda name: self.records[name]["eps"][0])
        frame["eps"] = frame.get("eps", first_eps).fillna(first_eps)
        frame["row"] = frame.dataset.astype(str).str.cat(frame.eps.astype(str), sep=" ")
        # Both judges measure the size and the clean accuracy, on the same trainings.
        same = frame.columns.difference(["job", "judge", "value", "low", "high"])
        return frame.drop_duplicates(same)

    def compared(self, pattern: str, **only: Sequence[str]) -> pd.DataFrame:
        """Select jobs like those of the paper's comparison, and add each figure's table and the
        published figure. The tables are `clean`, `pgd`, `fgsm`, and each other measure of PGD."""
        budgets = [eps for record in self.records.values() for eps in record["eps"]]
        frame = self.select(pattern, attack=["pgd", "fgsm"], eps=budgets, **only)
        # Records of format 1 may have no precomputed attack, and transfer then stands in for it.
        has_precomputed = frame.dataset.isin(frame.dataset[frame.measure == "precomputed"])
        is_attacked = frame.measure == np.where(has_precomputed, "precomputed", "transfer")
        frame["table"] = frame.measure.where(frame.attack == "pgd").mask(is_attacked, frame.attack)
        frame["published"] = np.array(
            list(map(published, frame.table, frame.row, frame.method)), float
        )
        return frame

    @cached_property
    def comparison(self) -> pd.DataFrame:
        """The paper's comparison. Where a method has several draws, they replace its one."""
        single = self.compared(COMPARED).assign(draw="")
        return replaced(single, self.compared(f"draws/{COMPARED}/{{draw}}"))

    def means(
        self, table: str, frame: pd.DataFrame | None = None, how: str = "mean"
    ) -> pd.DataFrame:
        """Return one of the comparison's tables, with a column for each method."""
        frame = self.comparison if frame is None else frame
        means = frame[frame.table == table].pivot_table("value", "row", "method", how)
        return means.reindex(index=pd.Index(self.rows, name="row"), columns=self.methods)

    def pivot(
        self,
        frame: pd.DataFrame,
        rows: Sequence[str],
        columns: Sequence[str],
        how: str = "mean",
        titles: Mapping[str, str] | None = None,
    ) -> pd.DataFrame:
        """Return the mean over all other axes. Titles set the order, and then names and numbers."""
        places = {key: f"{place:04}" for place, key in enumerate({**(titles or {}), **self.titles})}

        def place_of(key: str) -> str:
            padded = re.sub(r"\d+(\.\d+)?", lambda number: f"{float(number[0]):020.9f}", str(key))
            return places.get(key) or f"~{padded}"

        table = frame.pivot_table("value", list(rows), list(columns), how)
        for axis in ("index", "columns"):
            table = table.sort_index(axis=axis, key=lambda keys: keys.map(place_of))
        return table


def replaced(frame: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    """Return the frame with the others' rows in place of its own, for each method that has any."""
    keys = ["dataset", "method"]
    has_others = frame.set_index(keys).index.isin(others.set_index(keys).index)
    return pd.concat([frame[~has_others], others], ignore_index=True)
