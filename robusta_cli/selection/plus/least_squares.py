"""Forward selection for a classifier that never sees an attack: ridge regression is fitted on
clean rows, and scored on attacked ones too. Nothing in it is random, and it takes a second."""

import torch
from torch import Tensor

from robusta_cli.problem import Problem, Rows

ATTACKED_SHARE = 0.5  # of the squared error
LEAST_PENALTY = 1e-3  # of the mean


class Moments:
    """The products of columns and one-hot classes that score every candidate at once."""

    def __init__(
        self, problem: Problem, rows: Rows, attacked: Tensor | None, budgets: Tensor
    ) -> None:
        """The ridge weighs on each column by the square of its budget."""
        squares = budgets.double().cpu().square()
        self.penalties = (squares / squares.mean()).nan_to_num(1).clamp(min=LEAST_PENALTY)
        weights = problem.row_weights(rows.labels, rows.weights)
        classes = torch.eye(problem.n_classes, device=problem.device)[rows.labels]
        center, y = weights @ rows.columns, classes - weights @ classes

        def products(columns: Tensor) -> list[Tensor]:
            x = columns - center
            return [((x.T * weights) @ other).double().cpu() for other in (x, y)]

        self.fitted = self.scored = products(rows.columns)
        if attacked is not None:
            both = zip(self.fitted, products(attacked), strict=True)
            self.scored = [torch.lerp(*pair, ATTACKED_SHARE) for pair in both]

    def order(self, ridge: float, count: int, start: list[int]) -> list[int]:
        """Return `count` columns: `start`, then always the one that lowers the error most."""
        (gram, pulls), (scored_gram, scored_pulls) = self.fitted, self.scored
        unit = float(gram.diagonal().mean()) or 1.0
        gram, chosen = gram + ridge * unit * self.penalties.diag(), list(start)
        while len(chosen) < min(count, len(gram)):
            # A column joins through its residual: the part that the chosen ones cannot explain.
            explained = torch.linalg.solve(gram[chosen][:, chosen], gram[chosen])
            slopes = pulls - explained.T @ pulls[chosen]
            slopes /= (gram.diagonal() - (explained * gram[chosen]).sum(0))[:, None]
            cross = scored_gram[chosen]
            coefficients = torch.linalg.solve(gram[chosen][:, chosen], pulls[chosen])
            errors = scored_pulls - cross.T @ coefficients
            errors = errors - explained.T @ errors[chosen]
            sizes = (explained * (cross[:, chosen] @ explained - 2 * cross)).sum(0)
            sizes += scored_gram.diagonal()
            gains = (slopes * (2 * errors - slopes * sizes[:, None])).sum(1)
            gains[chosen] = -torch.inf
            chosen.append(int(gains.argmax()))
        return chosen
