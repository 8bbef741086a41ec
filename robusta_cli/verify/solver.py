"""Asking HiGHS about a program, in such a way that its "infeasible" can be believed."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from robusta_cli.verify.program import Program, Sums

SMALLEST = 1e-8  # of a constraint's greatest coefficient. HiGHS silently drops those under 1e-9
GOAL_SLACK = 1e-5  # as such a share: well above the solver's tolerances
ENTRIES_A_SECOND = 20_000  # HiGHS sets a program up without looking at the clock
INFEASIBLE = "The problem is infeasible."  # SciPy's status for it also stands for a model error


class Answer(NamedTuple):
    """With neither, the question is open."""

    solution: np.ndarray | None = None
    infeasible: bool = False


def solve(program: Program, goal: Sums, seconds: float, best: bool = False) -> Answer:
    """Look for a solution where `goal` is not negative: the first one found, or the `best`."""
    sums = Sums.stack(goal, *program.inequalities, *program.equations)
    matrix = sums.padded(len(program.least))
    if seconds <= 0 or matrix.nnz > ENTRIES_A_SECOND * (1 + seconds):
        return Answer()
    if not np.isfinite(np.r_[program.least, program.most, matrix.data]).all():
        return Answer()
    bounds = Bounds(program.least, program.most)
    matrix, low, high = _scaled(matrix, np.maximum(-program.least, program.most))
    high[: len(sums) - sum(map(len, program.equations))] = np.inf
    low[0] -= GOAL_SLACK
    needed = (np.diff(matrix.indptr) > 0) | (low > 0) | (high < 0)
    result = milp(
        -matrix[[0]].toarray()[0],
        constraints=LinearConstraint(matrix[needed], low[needed], high[needed]),
        integrality=program.whole,
        bounds=bounds,
        # Presolve has been known to call a feasible problem infeasible.
        options={"time_limit": seconds, "mip_rel_gap": 1e-3 if best else 1e9, "presolve": False},
    )
    return Answer(result.x, result.message.startswith(INFEASIBLE))


def _scaled(
    matrix: sparse.csr_array, sizes: np.ndarray
) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
    """Return sums whose greatest coefficient is 1, and limits that they keep where `matrix` gives
    zero. Coefficients that are too small go, and the limits widen by all that those could add."""
    constant = matrix[:, [0]].toarray()[:, 0]
    matrix = matrix @ sparse.diags_array(1.0 * (np.arange(len(sizes)) > 0))
    unit = abs(matrix).max(1).toarray()
    unit = np.where(unit > 0, unit, np.maximum(1, abs(constant)))
    matrix = sparse.csr_array(sparse.diags_array(1 / unit) @ matrix)
    small = abs(matrix)
    small.data[small.data >= SMALLEST] = 0
    matrix.data[abs(matrix.data) < SMALLEST] = 0
    matrix.eliminate_zeros()
    slack = small @ sizes + SMALLEST * (np.diff(matrix.indptr) == 0)
    most = abs(matrix) @ sizes + 1
    target = -constant / unit
    return matrix, np.clip(target - slack, -most, most), np.clip(target + slack, -most, most)
