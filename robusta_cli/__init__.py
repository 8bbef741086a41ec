"""Choose features that hold up under attack. `__all__` is the whole public API."""

from importlib import import_module
from typing import Any

# Imported on first use, so that the command line starts without torch.
_HOMES = {
    "RobustaSelector": "selection.robusta",
    "RobustaPlusSelector": "selection.robusta_plus",
    "LassoSelector": "selection.lasso",
    "StabilitySelector": "selection.stability",
    "ConcreteSelector": "selection.concrete",
    "FDropClassifier": "models.fdrop",
    "ThreatSpec": "data.tables.threat_spec",
    "load_threat": "data.tables.threat_file",
    "load_export": "pipeline.export",
    "RobustaError": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])
