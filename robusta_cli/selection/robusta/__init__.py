"""The paper's method. Users' pickles look for its estimator here."""

from robusta_cli.selection.robusta.search import RobustaSelector

__all__ = ["RobustaSelector"]
