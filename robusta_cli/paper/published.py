"""Figures that others have published, as printed."""

import json
from functools import cache
from pathlib import Path

from robusta_cli.progress import State

PAPER_BASELINES = ("stability", "mutual_info", "lasso", "concrete")
UNEXPLAINED = ("mnist", "mutual_info")  # published as 55% accurate, where we find about 90%


@cache
def all_published() -> State:
    return json.loads(Path(__file__).with_name("published.json").read_bytes())


def published(table: str, row: str, column: str) -> float | None:
    return all_published().get(table, {}).get(row, {}).get(column)
