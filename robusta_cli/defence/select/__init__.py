"""Choosing a model."""

from importlib import import_module


def __getattr__(name: str) -> type:
    if name != "Selected":  # which released pickles seek here
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.run").Selected
