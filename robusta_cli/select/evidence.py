"""The evidence for an export: its rivals on the test rows, and what each of its columns does."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from robusta_cli.auditing.audit import Audit
from robusta_cli.auditing.decide import decide
from robusta_cli.classifiers.catalog import DEFAULT, TRAINERS, trainer_of
from robusta_cli.export.export import Export
from robusta_cli.presentation.intervals import paired
from robusta_cli.progress import Deadline, State
from robusta_cli.readers.any_model import open_model
from robusta_cli.readers.inputs import Asked, read_inputs
from robusta_cli.readers.model import Model, shifted
from robusta_cli.readers.operating_point import threshold_for_fpr
from robusta_cli.report.findings import cliff
from robusta_cli.report.scores import AtRate, Estimate, Ranking
from robusta_cli.report.selection import EVERYTHING, FROZEN, Detector, Result
from robusta_cli.select.candidates import TWIN, Candidate, deciding_by
from robusta_cli.select.choice import Choice
from robusta_cli.select.task import SelectTask
from robusta_cli.tables.encoding import Encoding
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.tables.splits import sample_rows
from robusta_cli.tables.table import Table
from robusta_cli.threats.region import Region
from robusta_cli.threats.threat import Threat
from robusta_cli.threats.verdicts import Verdicts, accuracy
from robusta_cli.trees.forest import MARGIN, Forest

MOST_COMPARED = 5000  # test rows, for the rivals
MOST_EXPLAINED = 500  # and for the columns' effects
MOST_EFFECTS = 30
MOST_POSITIVES = 2000  # that are proved at each rate of false alarms
RATES = (0.2, 1.0, 2.0, 5.0, 10.0, 20.0)
LASSO_ROWS = 60_000
LASSO_PATH = 100  # the columns that it follows the path for, at least
INFORMATION_ROWS = 20_000
CORRELATION_ROWS = 10_000
SUBSTITUTE_CORRELATION = 0.7
MOST_SUBSTITUTES = 3


class Baseline:
    """`baseline=`: the model that the user has today.

    The file is read anew, as `audit` reads it: the model may take columns that we set aside.
    """

    def __init__(self, model_file: Path, file: Path, reading: TableOptions, task: SelectTask):
        self.task = task
        model = open_model(model_file.expanduser())
        reading = reading.model_copy(update={"target": task.prepared.target, "drop": ()})

        def read(file: Path, reading: TableOptions, asked: Asked) -> tuple[Model, Table, Threat]:
            return read_inputs(model, file, None, task.threat.spec, task.threat.eps, asked, reading)

        fpr = task.settings.fpr
        positive = None if task.positive is None else task.table.labels[task.positive]
        first_model, table, _ = read(file, reading, Asked(positive=positive, fpr=fpr))
        # The budgets must be those of our own threat, whose spreads are the training rows'.
        train = table.given.frame.loc[task.table.ids[task.prepared.train]]
        asked = Asked(positive=positive, train=train)
        if fpr and first_model.point.positive is not None:  # its threshold is set as ours is
            negatives = table.values[self._places(table, task.negatives)[0]]
            probabilities = first_model.confidence(negatives, first_model.point.positive)
            asked = asked.updated(threshold=min(1, threshold_for_fpr(probabilities, fpr)))
        self.training = read(file, reading, asked)
        self.testing = self.training
        self.cliff: list[str] = []  # the warning of one, once `result` has looked
        if reading.test:
            self.testing = read(reading.test, reading.for_test_file(), asked)

    def validation_score(self) -> float:
        """Return its clean score on the validation rows."""
        model, table, _ = self.training
        rows = table.with_rows(self._places(table, self.task.validation)[0])
        return accuracy(model.predict(rows.values) == rows.y, rows.y, self.task.balanced)

    def result(self, comparison: "Comparison") -> Result:
        """Audit it as the export was: on the same rows, with no limit on the attack's time."""
        model, table, threat = self.testing
        in_table, in_test = self._places(table, self.task.test)
        deadline = comparison.choice.deadline
        audit = Audit.run(
            model,
            table.with_rows(in_table),
            threat,
            Deadline(progress=deadline.progress),
            balanced=self.task.balanced,
            proof_seconds=min(self.task.settings.proof_limit, max(1, deadline.seconds_left)),
        )
        if self.task.settings.evidence:
            self.cliff = cliff(audit.findings(deadline))
        return Result(
            size=len(table.schema.features),
            model=model.kind,
            scores=audit.scores,
            majority=comparison.chosen.majority,
            lead=comparison.lead(audit.verdicts, in_test),
            warnings=tuple(sorted(audit.verdicts.warnings)),
            as_detector=comparison.as_detector(audit.model, audit.region),
        )

    def _places(self, table: Table, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the places in its `table`, and in our `rows`, of the rows that both have."""
        places = table.ids.get_indexer(self.task.table.ids[rows])
        return places[places >= 0], np.flatnonzero(places >= 0)


class Comparison:
    """Sets other models beside the winner, whose export has had this audit."""

    def __init__(self, choice: Choice, winner: Candidate, audit: Audit) -> None:
        self.choice = choice
        self.candidates = choice.candidates
        self.task = choice.task
        self.winner = winner
        self.audit = audit
        self.chosen = replace(
            self._result(winner, audit.model, audit.region, audit.verdicts),
            as_detector=self.as_detector(audit.model, audit.region),
        )

    def rivals(self, baseline: Baseline | None) -> dict[str, Result]:
        """Return the results of as many rivals as there is time for. Some may be one model."""
        results = {self.winner: self.chosen}
        by_name = {"Your model": baseline.result(self)} if baseline else {}
        for name, make in self.choice.deadline.each("Running baselines", self._makers().items()):
            candidate = make()
            if candidate not in results:
                results[candidate] = self._tested(candidate, name == FROZEN)
            by_name[name] = results[candidate]
        return by_name

    def lead(self, verdicts: Verdicts, places: np.ndarray) -> Estimate:
        """Return another model's lead over the export, on these places among the test rows."""
        exported = self.audit.verdicts[places]
        theirs = self.task.objective(verdicts.clean, verdicts.white_box)
        ours = self.task.objective(exported.clean, exported.white_box)
        return Estimate(*map(float, paired(theirs, ours, exported.labels, self.task.balanced)))

    def as_detector(self, model: Model, region: Region) -> Detector | None:
        """Return the model's figures at the same rates of false alarms as the others'."""
        detection = self.audit.detection
        if not detection or detection.positive not in region.threat.scope.labels:
            return None
        # A user's model may number its classes otherwise.
        positive = region.threat.scope.labels.index(detection.positive)
        is_positive = region.labels == positive
        if is_positive.all() or not is_positive.any():
            return None
        _, average_precision = Ranking(model.confidence(region.x, positive), is_positive).areas()
        rate = 100 * detection.fpr if detection.fpr else detection.false_alarms.value
        rates = sorted({rate, *RATES}) if self.task.settings.evidence else [rate]
        curve = at_rates(model, region, positive, rates, self.task)
        return Detector(average_precision, curve[rates.index(rate)], curve)

    def _makers(self) -> dict[str, Callable[[], Candidate]]:
        """Return what makes each rival. A ranking takes time, so none is made before its turn."""
        task = self.task
        asked = task.settings.model
        winner = self.winner

        def maker(features: Sequence[int], **changes: object) -> Callable[[], Candidate]:
            return partial(self.candidates.of, features, asked, **changes)

        makers = {FROZEN: maker(task.frozen, name=DEFAULT)} if task.frozen else {}
        if not task.settings.evidence:
            return makers
        for name, ranking in RANKINGS.items():
            makers[name] = partial(self._ranked_by, ranking)
        for model, trainer in TRAINERS.items():
            if trainer.baseline is None:
                continue
            name = EVERYTHING + trainer.baseline
            if trainer_of(asked.name).ranks:  # it spans the dial, and is far quicker than a network
                clean_weight = winner.model.clean_weight if trainer.reads_threat else 1
                makers[name] = maker(task.features, clean_weight=clean_weight)
                continue
            makers[name] = maker(task.features, name=model)
            if trainer.reads_threat and model != winner.model.name:
                makers[f"Chosen columns{trainer.baseline}"] = maker(winner.features, name=model)
        searched = self.choice.searched
        if searched and searched.features != winner.features:
            makers["The search's columns"] = maker(searched.features)
        return makers

    def _ranked_by(self, ranking: Callable[[SelectTask, int], np.ndarray]) -> Candidate:
        """Another selector gets the export's size and model."""
        size = len(self.winner.features)
        if size == len(self.task.features):
            return self.winner
        order = dict.fromkeys([*self.task.prepared.keep, *ranking(self.task, size).tolist()])
        return self.candidates.of(list(order)[:size], self.winner.model)

    def _tested(self, candidate: Candidate, as_detector: bool) -> Result:
        task = self.task
        places = task.sample(task.test, MOST_COMPARED)
        model = self.candidates.model(candidate, self.candidates.final(candidate))
        region = task.region(candidate.features, task.test[places])
        verdicts = decide(model, region, task.settings.attack, "bounds")
        result = self._result(candidate, model, region, verdicts)
        if as_detector:
            all_rows = task.region(candidate.features, task.test)
            result = replace(result, as_detector=self.as_detector(model, all_rows))
        return replace(result, lead=self.lead(verdicts, places))

    def _result(
        self, candidate: Candidate, model: Model, region: Region, verdicts: Verdicts
    ) -> Result:
        task = self.task
        transferred = verdicts.white_box
        if not trainer_of(candidate.model.name).deterministic:  # or else a twin is the model itself
            twin = self.candidates.model(candidate, self.candidates.train(candidate, TWIN))
            evasions = decide(twin, region, task.settings.attack, "none").evasions
            transferred = verdicts.clean & (model.predict(evasions) == region.labels)
        commonest = np.bincount(task.table.y[task.train]).argmax()
        return Result(
            size=len(candidate.features),
            model=candidate.model.name,
            scores=self.audit.scores_of(verdicts),
            majority=accuracy(region.labels == commonest, region.labels, task.balanced),
            transfer=accuracy(transferred, region.labels, task.balanced),
            warnings=tuple(sorted(verdicts.warnings)),
            undefended=candidate.model.clean_weight == 1,
        )


def at_rates(
    model: Model, region: Region, positive: int, rates: Sequence[float], task: SelectTask
) -> list[AtRate]:
    """Return the recall at the lowest threshold that flags at most each % of the other rows."""
    is_positive = region.labels == positive
    scorer = replace(model, probabilities=None) if model.structure else model
    leads = scorer.confidence(region.x, positive)
    negatives = np.sort(leads[~is_positive])[::-1]
    points = []
    for rate in rates:
        allowed = int(rate / 100 * len(negatives) + 0.01)
        cut = negatives[min(allowed, len(negatives) - 1)] + 10 * MARGIN
        clean = 100 * float((leads[is_positive] > cut).mean())
        caught = np.flatnonzero(is_positive & (leads > cut))
        caught = caught[sample_rows(len(caught), MOST_POSITIVES)]
        share = _proved_share(model, region[caught], positive, cut, task)
        points.append(AtRate(rate, clean, None if share is None else clean * share))
    return points


def _proved_share(
    model: Model, caught: Region, positive: int, cut: float, task: SelectTask
) -> float | None:
    """Return the share of the rows whose lead stays above `cut`, if the model can be proved."""
    if not model.structure or model.doubt:
        return None
    classes = np.arange(model.structure.scores(caught.x[:1]).shape[1])
    structure = shifted(model.structure, np.where(classes == positive, -cut, 0))
    proved = decide(deciding_by(structure, model), caught, task.settings.attack, "bounds").certified
    return float(proved.sum() / max(1, len(caught)))


def contribution_shares(task: SelectTask, export: Export, audit: Audit) -> list[float]:
    """Return each column's percentage of the sizes of the trees' SHAP values, on test rows."""
    if not isinstance(export.structure, Forest):
        return []
    values = audit.table.values[task.sample(task.test, MOST_EXPLAINED)]
    sizes = abs(export.contributions(values)).mean((0, 1))[:-1]
    return (100 * sizes / (sizes.sum() or 1)).round(4).tolist()


def _by_lasso(task: SelectTask, size: int) -> np.ndarray:
    from robusta_cli.selection.rankings import lasso_order

    rows = task.fitting_rows(LASSO_ROWS)
    labels = task.table.y[rows]
    classes = len(task.table.labels)
    targets = labels[:, None] if classes == 2 else np.eye(classes)[labels]
    feature_of_input = task.encoding.feature
    # A category may enter the path once for each of its levels.
    count = max(size, LASSO_PATH) + len(feature_of_input) - len(task.features)
    count = min(count, len(feature_of_input))
    order = lasso_order(task.inputs(rows), targets, task.metric_weights(rows), count)
    return feature_of_input[order]


def _by_mutual_information(task: SelectTask, size: int) -> np.ndarray:
    from robusta_cli.selection.rankings import best_first, mutual_information

    rows = task.fitting_rows(INFORMATION_ROWS)
    information = mutual_information(task.inputs(rows), task.table.y[rows], task.settings.seed)
    return best_first(_by_feature(task.encoding, information))


def _by_lot(task: SelectTask, size: int) -> np.ndarray:
    return np.random.default_rng(task.settings.seed).permutation(len(task.features))


# Each returns features from the best, of which at least the first `size` are in order.
RANKINGS = {
    "LASSO": _by_lasso,
    "Top k by mutual information": _by_mutual_information,
    "Random": _by_lot,
}


def _by_feature(encoding: Encoding, scores: np.ndarray) -> np.ndarray:
    """Return for each feature the best of its inputs' scores, which are along the last axis."""
    return np.maximum.reduceat(scores, np.flatnonzero(encoding.level == 0), axis=-1)


def substitutes(task: SelectTask, chosen: Sequence[int]) -> list[list[State]]:
    """Return for each chosen feature the unchosen ones that are most correlated with it."""
    if len(chosen) == len(task.features):
        return [[] for _ in chosen]
    inputs = task.inputs(task.fitting_rows(CORRELATION_ROWS))
    inputs -= inputs.mean(0)
    inputs /= np.linalg.norm(inputs, axis=0).clip(1e-12)
    names = task.table.schema.names
    by_chosen = []
    for feature in chosen:
        levels = inputs[:, task.encoding.feature == feature]
        by_level = _by_feature(task.encoding, abs(levels.T @ inputs))
        # Averaging over a category's levels keeps one shared rare level from counting for all.
        counts = (levels > 0).sum(0)
        correlation = counts @ by_level / max(1, counts.sum())
        correlation[list(chosen)] = 0
        nearest = np.argsort(-correlation)[:MOST_SUBSTITUTES]
        nearest = nearest[correlation[nearest] >= SUBSTITUTE_CORRELATION]
        by_chosen.append(
            [{"name": names[i], "correlation": float(correlation[i])} for i in nearest]
        )
    return by_chosen


def effects(choice: Choice, audit: Audit, count: int) -> list[State]:
    """Return the points that the export loses without each of its first `count` columns.

    Each is made blank in turn, and the attacker is kept off it.
    """
    task = choice.task
    rows = audit.table.with_rows(task.sample(task.test, MOST_EXPLAINED))
    left_out = [[], *([feature] for feature in range(min(count, MOST_EFFECTS)))]
    scores = []
    for features in choice.deadline.each("Leaving out each column", left_out):
        values = rows.values.copy()
        values[:, features] = np.nan
        region = Region.around(audit.threat.freezing(features), values, rows.y)
        verdicts = decide(audit.model, region, task.settings.attack, "none")
        scores.append(
            [verdicts.score("clean", task.balanced), verdicts.score("white_box", task.balanced)]
        )
    losses = np.subtract(scores[:1], scores[1:]).round(4).tolist() if scores[1:] else []
    return [{"clean": clean, "attacked": attacked} for clean, attacked in losses]
