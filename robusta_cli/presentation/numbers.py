"""Accuracies over several trainings, as figures and as text."""

from collections.abc import Sequence
from statistics import fmean, stdev

from robusta_cli.progress import State


def spread(values: Sequence[float]) -> State | None:
    """Return the mean and the sample standard deviation, or None if nothing was measured."""
    if not values:
        return None
    return {"mean": round(fmean(values), 4), "std": round(stdev(values), 4) if values[1:] else 0.0}


def plus_minus(figure: State | None) -> str:
    return f"{figure['mean']:.1f} ± {figure['std']:.1f}" if figure else "-"


def budget(eps: float | None) -> str:
    """Write 8/255 as people do."""
    if eps is None:
        return "as in the file"
    in_255ths = eps * 255
    is_fraction = abs(in_255ths - round(in_255ths)) < 1e-9 and round(eps, 4) != eps
    return f"{round(in_255ths)}/255" if is_fraction else f"{eps:g}"
