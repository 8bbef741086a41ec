"""Choosing what to export, and its baselines. No test row is seen here."""

from dataclasses import dataclass, field
from functools import cache

from robusta_cli.defence.select.candidates import Candidate, Candidates
from robusta_cli.defence.select.goal import AUTO, SEARCH
from robusta_cli.defence.timetable import Timetable
from robusta_cli.evaluation.intervals import Z, paired
from robusta_cli.evaluation.measure import Kind, Measurement
from robusta_cli.progress import Context, State
from robusta_cli.selection.base import run_method
from robusta_cli.settings.selection import MethodSettings, SelectionSettings

BASELINES = {"LASSO": "lasso", "Top k by mutual information": "mutual_info", "Random": "random"}
ON_ALL_COLUMNS = {
    "All columns": "standard",
    "All columns, adversarial training": "adversarial",
    "All columns, boosting": "boosting",
}
# What `auto` tries. The search selects for the first, which also stands if time runs out.
UNDER_THREAT = ("additive", "certified", "adversarial", "boosting", "standard")
UNTHREATENED = ("standard", "boosting", "additive")
SEARCHED, EVERYTHING, FROZEN = "The search", "All columns", "Columns that cannot change"
SEARCH_SHARE = 0.5  # of a time limit
HOPELESS = 10  # points behind on the searched columns, and a model gets no second subset
MOST_HOPEFUL = 3
WIDEST_FOR_BOUND = 24  # columns; under flips or deletions, `certified` visits each for every unit
TRYING = "Trying models"


def objective_by_row(
    found: Measurement, clean_weight: float, kind: Kind = "white_box"
) -> list[float]:
    """What selection maximises: a mix of being right, and of staying so."""
    robust = getattr(found, kind)
    robust = 0 if robust is None else robust.double()
    return (clean_weight * found.clean.double() + (1 - clean_weight) * robust).tolist()


@dataclass
class Choice:
    candidates: Candidates
    settings: SelectionSettings
    timetable: Timetable
    sources: dict[tuple[int, ...], str] = field(default_factory=dict)  # of each subset tried

    def __post_init__(self) -> None:
        self.problem, self.auto = self.candidates.data.problem, self.settings.model.name == AUTO
        self.models: tuple[str, ...] = (self.settings.model.name,)
        if self.auto:
            threat = self.candidates.data.threat
            self.models = UNTHREATENED if threat.frozen.all() else UNDER_THREAT
            wide = len(self.problem.feature_of_column) > WIDEST_FOR_BOUND
            if wide and (threat.flippable | threat.deletable).any():
                self.models = tuple(name for name in self.models if name != "certified")
        self.settings = self.settings.updated(
            model=self.settings.model.updated(name=self.models[0])
        )
        self.everything = range(len(self.problem.names))
        self._baseline = cache(self._run_baseline)

    def run(self) -> Candidate:
        """Search, and under `auto` let the validation rows choose among models and subsets."""
        context = self.timetable.share(SEARCH_SHARE)
        selection = run_method(self.problem, self.settings, context)
        self.cut_short = context.out_of_time and self.settings.method.name == SEARCH
        self.timetable.skipped += ["the end of the search"] if context.out_of_time else []
        self.trade_off: list[State] = selection.details.get("trade_off", [])
        self.searched = self._candidate(selection.features, self.models[0], SEARCHED)
        if not self.auto:
            return self.searched
        self.candidates.validate(self.searched)
        self._try([self.searched._replace(model=model) for model in self.models[1:]])
        if self.settings.method.name == SEARCH:
            self._try_other_subsets()
        else:
            self.searched = self._best()
        return self._best()

    def _try_other_subsets(self) -> None:
        first, k = self.searched, self.settings.k or len(self.everything)
        most = min(k, len(self.everything) - 1)
        larger = [
            p["features"]
            for p in self.trade_off
            if len(first.features) < len(p["features"]) <= most
        ]
        subsets = [(each, SEARCHED) for each in larger]
        subsets += [(self.everything, EVERYTHING)] if k > most else []
        if subsets:
            leading = sorted(self.candidates.validated, key=self._objective, reverse=True)[
                :MOST_HOPEFUL
            ]
            least, (features, source) = self._objective(leading[0]) - HOPELESS, subsets.pop()
            hopeful = [each.model for each in leading if self._objective(each) > least]
            if len(features) > len(self.problem.train):  # slow to train on, and it seldom wins
                del hopeful[1:]
            self._try([self._candidate(features, model, source) for model in hopeful])
        if subsets and (best := self._best()).features != first.features:
            # More columns helped, and a size between the two may do as well.
            self._try([self._candidate(subsets[len(subsets) // 2][0], best.model, SEARCHED)])
        self._try_frozen(k)
        self.searched = self._best(only=SEARCHED)
        for name in self.timetable.each(TRYING, BASELINES):
            # The search's model is the quickest to train, so it screens the baselines.
            rival = self._baseline(name)
            theirs, ours = (each._replace(model=first.model) for each in (rival, self.searched))
            if self._objective(theirs) > self._objective(ours) - self.settings.plus.tolerance:
                self.candidates.validate(rival)

    def _try_frozen(self, k: int) -> None:
        """Columns that the attacker cannot touch need no defence, so the best plain model does."""
        frozen = self.candidates.data.threat.frozen.nonzero()[0].tolist()
        features = list(dict.fromkeys([*self.problem.keep, *frozen]))
        if frozen and len(features) <= k:
            self._try([self._candidate(features, "boosting", FROZEN)])

    def rivals(self, winner: Candidate) -> dict[str, "Candidate | str"]:
        """The rows of the report. Text names a baseline that `resolve` has yet to run."""
        rivals: dict[str, Candidate | str] = {name: name for name in BASELINES}
        for name, model in ON_ALL_COLUMNS.items():
            rivals[name] = self.candidates.of(self.everything, model)
        if winner.model != "adversarial":
            rivals["Chosen columns, adversarial training"] = winner._replace(model="adversarial")
        if winner != self.searched:
            rivals["The search's columns"] = self.searched
        return rivals

    def resolve(self, rival: "Candidate | str") -> Candidate:
        return self._baseline(rival) if isinstance(rival, str) else rival

    def _run_baseline(self, name: str) -> Candidate:
        """A baseline gets the size and the model of the search's best."""
        settings = self.settings.updated(
            method=MethodSettings(name=BASELINES[name], module=BASELINES[name]),
            k=len(self.searched.features),
            lasso={"target": "classes"},
        )
        features = run_method(self.problem, settings, Context()).features
        return self._candidate(features, self.searched.model, name)

    def _candidate(self, features: "list[int] | range", model: str, source: str) -> Candidate:
        candidate = self.candidates.of(features, model)
        self.sources.setdefault(candidate.features, source)
        return candidate

    def _try(self, candidates: list[Candidate]) -> None:
        for candidate in self.timetable.each(TRYING, candidates):
            self.candidates.validate(candidate)

    def _objective(self, candidate: Candidate, kind: Kind = "white_box") -> float:
        found, weight = self.candidates.validate(candidate), self.settings.plus.clean_weight
        robust = 0 if getattr(found, kind) is None else found.score(kind, self.problem.balanced)
        return weight * found.score("clean", self.problem.balanced) + (1 - weight) * robust

    def _best(self, only: str | None = None) -> Candidate:
        """Of those that chance could put first, take the best proved, and then the smallest."""
        validated, plus = self.candidates.validated, self.settings.plus
        pool = [each for each in validated if only in (None, self.sources[each.features])]
        top = max(pool, key=self._objective)

        def level(candidate: Candidate) -> bool:
            a, b = (
                objective_by_row(validated[each], plus.clean_weight) for each in (top, candidate)
            )
            lead = paired(a, b, validated[top].labels.cpu(), self.problem.balanced)
            error = min((lead.high - lead.low) / (2 * Z), 2 * plus.tolerance)
            return self._objective(top) - self._objective(candidate) <= max(plus.tolerance, error)

        proved = {each: self._objective(each, "certified") for each in filter(level, pool)}
        finalists = [
            each for each in proved if proved[each] >= max(proved.values()) - plus.tolerance
        ]
        return min(finalists, key=lambda each: (len(each.features), -proved[each]))
