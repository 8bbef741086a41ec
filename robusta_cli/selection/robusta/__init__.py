"""The paper's method."""

from typing import Any

import robusta_cli


def __getattr__(name: str) -> Any:
    """Pickles made with release 0.1.0 look for the estimator here."""
    if name == "RobustaSelector":
        return robusta_cli.RobustaSelector
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
