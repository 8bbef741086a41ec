"""Choose features that hold up under attack. `__all__` is the whole public API."""

from importlib import import_module
from typing import Any

# Imported on first use, so that the command line starts without torch.
_HOMES = {
    "RobustaSelector": "selection.estimators.robust",
    "RobustaPlusSelector": "selection.estimators.robust",
    "LassoSelector": "selection.estimators.baselines",
    "StabilitySelector": "selection.estimators.baselines",
    "ConcreteSelector": "selection.estimators.baselines",
    "RobustaClassifier": "select.estimator",
    "audit": "auditing.api",
    "prove": "auditing.proving",
    "FDropClassifier": "classifiers.fdrop.estimator",
    "ThreatSpec": "threats.spec",
    "load_threat": "threats.file",
    "load_export": "export.export",
    "load_run": "paper.runs",
    "RobustaError": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])
