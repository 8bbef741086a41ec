"""Comparing candidates on validation rows."""

from collections.abc import Sequence
from dataclasses import dataclass

from robusta_cli.classifiers.catalog import trainer_of
from robusta_cli.evaluation.measure import Kind, Measurement
from robusta_cli.presentation.intervals import paired
from robusta_cli.select.candidates import Candidate, Candidates

OTHER_MODEL = 0.5  # points that it must clearly gain, since only trees have a model.txt


def objective_by_row(
    found: Measurement, clean_weight: float, kind: Kind = "white_box"
) -> list[float]:
    """What selection maximises: a mix of being right, and of staying so."""
    mix = clean_weight * found.clean.double() + (1 - clean_weight) * getattr(found, kind).double()
    return (mix if found.weights is None else mix * found.weights / found.weights.mean()).tolist()


@dataclass
class Judge:
    candidates: Candidates
    clean_weight: float
    least_clean: float | None = None  # the score that `max_clean_loss` allows

    def best(self, pool: Sequence[Candidate]) -> Candidate:
        """Return the most robust within the loss. With none set, the first stands until another
        is clearly ahead, since on few rows the best of several is mostly the luckiest."""
        if self.least_clean is not None:
            if within := list(filter(self.within_loss, pool)):
                return max(within, key=lambda each: self.scores(each)[::-1])
            return max(pool, key=self.scores)
        best = pool[0]
        for other in pool[1:]:
            margin = OTHER_MODEL if other.model != pool[0].model else 0
            if self.clearly_ahead(other, best, margin) and not self._catches_more(best, other):
                best = other
        return best

    def within_loss(self, candidate: Candidate) -> bool:
        return self.least_clean is None or self.scores(candidate)[0] >= self.least_clean - 1e-6

    def clearly_ahead(self, first: Candidate, second: Candidate, margin: float = 0) -> bool:
        validate = self.candidates.validate
        a, b = (
            objective_by_row(validate(each), self.clean_weight, self._robust(each))
            for each in (first, second)
        )
        lead = paired(a, b, validate(first).labels, self.candidates.data.problem.balanced)
        return lead.low > margin

    def _catches_more(self, first: Candidate, second: Candidate) -> bool:
        """Where only some classes attack, only the user may let more of them through."""
        attackers, validate = self.candidates.data.threat.attackers, self.candidates.validate
        rows = attackers[validate(first).labels.numpy()]
        a, b = (
            getattr(validate(each), self._robust(each)).numpy()[rows] for each in (first, second)
        )
        return bool(rows.any() and not attackers.all() and paired(a, b).low > 0)

    def no_worse(self, first: Candidate, second: Candidate) -> bool:
        return all(a >= b for a, b in zip(self.scores(first), self.scores(second), strict=True))

    def scores(self, candidate: Candidate) -> tuple[float, float]:
        """Return the clean and the robust score."""
        found, balanced = self.candidates.validate(candidate), self.candidates.data.problem.balanced
        return found.score("clean", balanced), found.score(self._robust(candidate), balanced)

    def _robust(self, candidate: Candidate) -> Kind:
        """A model that is made for its proof is judged by it."""
        proved = self.candidates.validate(candidate).certified is not None
        return "certified" if proved and trainer_of(candidate.model).provable else "white_box"
