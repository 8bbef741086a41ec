"""The part of `select` that needs torch: networks, plug-ins' models, and the selection methods."""

import math
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import torch

from robusta_cli.classifiers.catalog import trainer_of
from robusta_cli.classifiers.trainers import fit_classifier
from robusta_cli.evaluation.on_tables import problem_of, saved_network
from robusta_cli.export.export import Export
from robusta_cli.export.network import SavedNetwork
from robusta_cli.problem import Problem
from robusta_cli.progress import Context, Deadline, State
from robusta_cli.select.task import SelectTask
from robusta_cli.selection.base import Selection, run_method
from robusta_cli.settings.classifier import ModelSettings
from robusta_cli.settings.selection import SelectionSettings
from robusta_cli.tables.encoding import Encoding
from robusta_cli.tables.schema import Feature
from robusta_cli.threads import computing

OTHER_SEEDS = 2
SHORTER = 4  # their searches take this many times fewer steps
DIGITS = 6  # of a scorecard's points


class Networks:
    """Trains and selects on the task's training rows as tensors."""

    def __init__(self, task: SelectTask) -> None:
        self.task = task
        self._problem = cache(self._new_problem)

    def fit(
        self,
        features: tuple[int, ...],
        model: ModelSettings,
        rows: np.ndarray,
        offsets: np.ndarray,
        seed: int,
        shorter: int,
    ) -> SavedNetwork:
        """Return a model that aims at the boundary `offsets`, trained `shorter` times less."""
        scaled = not trainer_of(model.name).on_cells
        with computing(self.task.settings.device) as device:
            problem = self._problem(scaled, device)
            problem = replace(
                problem,
                offsets=torch.as_tensor(offsets, device=device) if offsets.any() else None,
                protocol=problem.protocol.updated(
                    epochs=math.ceil(problem.protocol.epochs / shorter)
                ),
            )
            model = model.updated(steps=math.ceil(model.steps / shorter))
            training_rows = problem.train[np.flatnonzero(np.isin(self.task.train, rows))]
            classifier = fit_classifier(problem, training_rows, features, model, seed)
            return saved_network(classifier, self.task.table.schema.subset(features), scaled)

    def search(self, settings: SelectionSettings, context: Context) -> Selection:
        """Return what `settings.method` selects."""
        with computing(self.task.settings.device) as device:
            return run_method(self._problem(True, device), settings, context)

    def other_seeds(self, size: int, deadline: Deadline) -> list[tuple[int, ...]]:
        """Select again at the same size, to show which columns owe their place to chance."""
        settings = self.task.settings
        plus = settings.plus.updated(
            exact=True,
            steps=math.ceil(settings.plus.steps / SHORTER),
            pruning=settings.plus.pruning[:1],
            ridges=settings.plus.ridges[:1],
        )
        model = settings.model.updated(steps=math.ceil(settings.model.steps / SHORTER))
        subsets = []
        for offset in deadline.each("Repeating with other seeds", range(1, OTHER_SEEDS + 1)):
            seed = (settings.seed + offset) % 2**32
            again = settings.updated(k=size, plus=plus, model=model, seed=seed)
            subsets.append(tuple(self.search(again, Context(deadline=deadline.at)).features))
        return subsets

    def _new_problem(self, scaled: bool, device: torch.device) -> Problem:
        task = self.task
        ends = np.cumsum([len(part) for part in task.parts])
        weights = task.weights[task.train]
        return problem_of(
            task.table.with_rows(task.train),
            task.threat,
            np.split(np.arange(len(task.train)), ends[:-1]),
            keep=tuple(task.prepared.keep),
            balanced=task.balanced,
            weights=weights if np.ptp(weights) else None,
            scaled=scaled,
            device=device,
        )


def scorecard(export: Export) -> State | None:
    """Return the points that each range or level of a column earns, if the model is their sum.

    With one label, a total above zero predicts it. Otherwise the greatest total wins. `start` has
    the points of a row that is all blank, and the columns that matter most come first.
    """
    form = export.form
    if form["kind"] != "network" or not form["steps"] or len(form["layers"]) > 1:
        return None
    labels = export.labels
    contrast = np.eye(len(labels))
    if len(labels) == 2:
        shown = labels.index(export.positive or labels[1])
        contrast = contrast[[shown]] - contrast[[1 - shown]]
        labels = [labels[shown]]
    features = export.schema.features
    start = export.scores(np.full((1, len(features)), np.nan)) @ contrast.T
    feature_of_step = Encoding(export.schema).feature[form["steps"]["column"]]

    columns = {}
    spans = {}
    for index, feature in enumerate(features):
        cases = _cases(feature, np.unique(form["steps"]["threshold"][feature_of_step == index]))
        rows = np.full((len(cases), len(features)), np.nan)
        rows[:, index] = list(cases.values())
        points = (export.scores(rows) @ contrast.T - start).round(DIGITS) + 0.0  # never -0.0
        if points.any():
            lines = zip(cases, points.tolist(), strict=True)
            columns[feature.name] = [{"when": when, "points": earned} for when, earned in lines]
            spans[feature.name] = np.ptp(points, axis=0).max()
    return {
        "labels": labels,
        "start": start[0].round(DIGITS).tolist(),
        "columns": dict(sorted(columns.items(), key=lambda column: -spans[column[0]])),
    }


def _cases(feature: Feature, cuts: np.ndarray) -> dict[str, float]:
    """Return each level or range of a feature in words, with a value that falls under it."""
    if feature.kind == "category":
        codes = {level: float(code) for code, level in enumerate(feature.levels)}
        return codes | {"blank or other": math.nan}
    if not len(cuts):
        return {"any": math.nan}
    return {
        f"up to {cuts[0]:.6g}": cuts[0],
        **{f"over {low:.6g}, to {high:.6g}": high for low, high in pairwise(cuts)},
        f"over {cuts[-1]:.6g}": math.inf,
    }
