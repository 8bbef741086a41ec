"""Reading and writing threat files."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from pydantic import ValidationError

from robusta_cli.errors import RobustaError
from robusta_cli.runtime.encoder import Feature, numeric_features
from robusta_cli.tables.read.names import listing, quoted
from robusta_cli.tables.read.source import find_encoding, open_text
from robusta_cli.threats.budgets import ResolvedThreat, resolve_threat, short
from robusta_cli.threats.spec import VERSION, ColumnRule, ThreatSpec

if TYPE_CHECKING:
    from robusta_cli.tables.prepare.table import PreparedTable

__all__ = [
    "ColumnRule",
    "ResolvedThreat",
    "ThreatSpec",
    "load_threat",
    "numeric_features",
    "resolve_threat",
    "starting_file",
]

_STARTING_FILE = """\
# What the attacker may do. Edit this file, then pass it as threat=FILE.
version: {version}
eps: {eps!r}  # the budget of a column without its own, as a multiple of its robust spread
flips: {flips}  # how many categories or flags may change in one row
deletions: {deletions}  # how many columns may be deleted from one row
attackers: [{attackers}]  # the classes that attack

# Under a column, in its own units:
#   budget: 5             or different ones, as up: 5 and down: 1
#   direction: increase   or decrease
#   min: 0                and max: 100
#   integer: true
#   frozen: true          also for a category
#   deletable: false      also for a category
#   deleted_value: 0
columns:
"""


class _TextLoader(yaml.BaseLoader):
    """Leaves every scalar as text, so that `1`, `null` and `no` can name columns."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise RobustaError(f"Line {line}: put quotes around a name that has brackets.")
            if key.value in seen:
                raise RobustaError(f"Line {line} repeats the key {quoted(key.value)}. Keep one.")
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def load_threat(path: str | Path) -> ThreatSpec:
    """Read a threat file. Any fault in it raises `RobustaError`."""
    try:
        file_path = Path(path).expanduser()
        with open_text(file_path, find_encoding(file_path, None)[0]) as file:
            text = file.read().replace("\u00a0", " ")  # as pasted from a web page
        content = yaml.load(text, _TextLoader)
        if not isinstance(content, dict):
            raise RobustaError("A threat file holds keys such as `eps: 0.25`, and this has none.")
        return ThreatSpec.model_validate(content)
    except ValidationError as error:
        problem = _explain(error)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = (
            f"Line {line} is not valid YAML: {error.problem}. "
            "Indent with spaces, and put quotes around unusual names."
        )
    except (OSError, EOFError, RecursionError, ValueError, yaml.YAMLError) as error:
        problem = getattr(error, "strerror", None) or str(error).partition("\n")[0]
    raise RobustaError(f"{path}: {problem}")


def _explain(error: ValidationError) -> str:
    fault = error.errors()[0]
    where = "".join(f"{part}: " for part in fault["loc"])
    found = f" (found {quoted(fault['input'])})" if isinstance(fault["input"], str) else ""
    return f"{where}{fault['msg'].removeprefix('Value error, ')}{found}"


def starting_file(prepared: "PreparedTable", resolved: ResolvedThreat) -> str:
    """Write a threat as commented YAML. Default budgets are comments, so `eps` still rules them."""
    attackers = zip(prepared.labels, resolved.attackers, strict=True)
    text = _STARTING_FILE.format(
        version=VERSION,
        eps=resolved.eps,
        flips=resolved.flips,
        deletions=resolved.deletions,
        attackers=", ".join(_scalar(label) for label, attacks in attackers if attacks),
    )
    lines = []
    for index, description in enumerate(resolved.describe()):
        feature, rule = prepared.encoder.features[index], resolved.rules[index]
        key = _scalar(feature.name)
        key = key if len(key) < 1000 else f"? {key}\n  "  # YAML limits the length of a bare key
        lines.append(f"  {key}:  # {description}; {_seen(feature)}")
        settings = rule.model_dump(exclude_defaults=True)
        lines += [f"    {name}: {str(value).lower()}" for name, value in settings.items()]
        if not settings and feature.kind == "number":
            lines.append(f"    # budget: {short(resolved.up[index])}")
    return text + "\n".join(lines) + "\n"


def _scalar(text: str) -> str:
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=math.inf).strip()


def _seen(feature: Feature) -> str:
    if feature.kind == "category":
        return f"levels {listing(feature.levels, 4)}"
    low, middle, high = map(short, (feature.minimum, feature.center, feature.maximum))
    return f"seen from {low} to {high}, median {middle}"
