"""Regenerate the paper's Figures 2 to 6, and ours.

usage: robusta figures [key=value ...]

It takes the keys of `robusta tables`, and runs the same cells where the store lacks them.

examples:
  robusta figures from=results
  robusta figures datasets=mnist
"""

from robusta_cli.cli.arguments import Arguments
from robusta_cli.cli.verbs import tables


def run(arguments: Arguments) -> int:
    return tables.run(arguments, tables=False)
