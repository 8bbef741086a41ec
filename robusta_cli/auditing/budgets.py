"""The figures under smaller and larger budgets."""

from dataclasses import replace

import numpy as np
import torch

from robusta_cli.auditing.auditor import QUICK, Auditor
from robusta_cli.auditing.costs import budget_of
from robusta_cli.evaluation.measure import Measurement
from robusta_cli.timetable import Deadline

FACTORS = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0)
SECONDS = 1.0  # of the solver, for each


def budget_curve(
    auditor: Auditor, found: Measurement, least: np.ndarray, known: np.ndarray, timetable: Deadline
) -> dict[float, Measurement]:
    """Only rows that their costs leave open are attacked again: for trees, none up to 1."""
    stands, safe = {0.0: found.clean}, {0.0: found.clean}
    for factor in timetable.each("Trying other budgets", FACTORS):
        budget = factor * budget_of(auditor) * (1 + 1e-8)
        stands[factor] = stands[max(stands)] & torch.from_numpy(known > budget)
        safe[factor] = stands[factor] & torch.from_numpy(least > budget) & (factor <= 1)
        if factor != 1 and len(places := np.flatnonzero(stands[factor] & ~safe[factor])):
            again = auditor.on(places).scaled(factor).measure(QUICK, **timetable.limits(SECONDS))
            stands[factor][places] = again.white_box
            safe[factor][places] = False if again.certified is None else again.certified
    # A proof holds at every smaller budget. Past 1 it counts only for rows that were checked.
    curve, proved = {}, torch.zeros_like(found.clean)
    for factor in reversed(stands):
        stands[factor] = found.white_box if factor == 1 else stands[factor]
        proved = proved | (safe[factor] & (torch.from_numpy(least == np.inf) | (factor < 1)))
        certified = None if found.certified is None else proved & stands[factor]
        curve[factor] = replace(found, white_box=stands[factor], certified=certified)
    return dict(reversed(curve.items()))
