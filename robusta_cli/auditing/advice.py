"""What to fix: the columns that let the attacker through, and the fewest that would stop them."""

from dataclasses import dataclass, replace

import numpy as np

from robusta_cli.auditing.auditor import QUICK, STRONG, Auditor
from robusta_cli.evaluation.measure import Measurement
from robusta_cli.timetable import Deadline

MOST_LISTED = 8
MOST_FROZEN = 25
MOST_TRIED = 3  # of the most used columns, at each step of the greedy search
FIXING = "Seeking the columns to freeze"


@dataclass(frozen=True)
class Weakness:
    name: str
    moves: str
    used: float  # the percentage of evasions that need the column
    gain: float  # in points of attacked score, were it frozen


@dataclass(frozen=True)
class Fix:
    """An audit of all the rows with `columns` frozen. Figures are percentages of them."""

    wanted: float
    columns: list[str]
    attacked: float
    certified: float | None


@dataclass(frozen=True)
class Trial:
    """Some rows under attack, with some features frozen."""

    auditor: Auditor
    timetable: Deadline
    stands: np.ndarray
    uses: np.ndarray  # (rows, features) what each row's evasion changes
    frozen: tuple[int, ...] = ()

    @staticmethod
    def of(auditor: Auditor, found: Measurement, timetable: Deadline) -> "Trial":
        evasions = auditor.evasions(found)
        uses = np.zeros((len(found.labels), len(auditor.model.places)), bool)
        uses[evasions.rows] = evasions.changed() & ~auditor.asked.follows
        return Trial(auditor, timetable, found.white_box.numpy(), uses)

    @property
    def score(self) -> float:
        return 100 * float(self.stands.mean())

    def most_used(self, count: int) -> list[int]:
        counts = self.uses.sum(0)
        return np.argsort(-counts, kind="stable")[: min(count, np.count_nonzero(counts))].tolist()

    def freezing(self, *features: int) -> "Trial":
        """Only the evasions that need one of them are sought again, by a short attack."""
        frozen, stands, uses = (*self.frozen, *features), self.stands.copy(), self.uses.copy()
        if len(rows := np.flatnonzero(uses[:, list(features)].any(1))):
            auditor = self.auditor.on(rows).freezing(frozen)
            found = auditor.measure(QUICK, "none", **self.timetable.limits())
            again = Trial.of(auditor, found, self.timetable)
            stands[rows], uses[rows] = again.stands, again.uses
        return replace(self, stands=stands, uses=uses, frozen=frozen)


def weaknesses(trial: Trial) -> list[Weakness]:
    features, moves = trial.auditor.model.columns.features, trial.auditor.resolved.describe()
    used = 100 * trial.uses.sum(0) / max(1, trial.uses.any(1).sum())
    found = [
        Weakness(
            features[at].name, moves[at], float(used[at]), trial.freezing(at).score - trial.score
        )
        for at in trial.timetable.each("Freezing columns", trial.most_used(MOST_LISTED))
    ]
    return sorted(found, key=lambda each: -each.gain)


def fix(sample: Trial, auditor: Auditor, wanted: float) -> Fix | None:
    """Freeze columns greedily until `sample` scores what is `wanted`, and thaw those that turn out
    not to be needed. Then audit all the rows of `auditor`, and go on if they fall short.

    Return None if time runs out.
    """
    timetable, frozen = sample.timetable, _grown(sample, wanted).frozen
    for feature in timetable.each(FIXING, frozen[:-1]):
        fewer = tuple(each for each in frozen if each != feature)
        frozen = fewer if sample.freezing(*fewer).score >= wanted else frozen
    while not timetable.is_up(FIXING):
        hardened = auditor.freezing(frozen)
        found = hardened.measure(STRONG, **timetable.limits())
        if found.timed_out:
            timetable.cut(FIXING)
            break
        more = _grown(replace(Trial.of(hardened, found, timetable), frozen=frozen), wanted).frozen
        if more == frozen and not timetable.is_up(FIXING):
            names = [auditor.model.columns.features[feature].name for feature in frozen]
            proved = None if found.certified is None else found.score("certified")
            return Fix(wanted, names, found.score("white_box"), proved)
        frozen = more
    return None


def _grown(trial: Trial, wanted: float) -> Trial:
    tried = MOST_TRIED if trial.auditor.exact else 1  # other models take long to attack
    while trial.score < wanted and len(trial.frozen) < MOST_FROZEN and trial.uses.any():
        if trial.timetable.is_up(FIXING):
            break
        trial = max(map(trial.freezing, trial.most_used(tried)), key=lambda each: each.score)
    return trial
