"""Reading and writing threat files."""

import math
from itertools import chain, compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from pydantic import ValidationError

from robusta_cli.errors import RobustaError
from robusta_cli.tables.read.names import listing, quoted
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.tables.read.raw import Request
from robusta_cli.tables.read.source import survey
from robusta_cli.tables.schema import Feature
from robusta_cli.threats.budgets import short
from robusta_cli.threats.spec import DEFAULT_EPS, VERSION, ThreatSpec

if TYPE_CHECKING:
    from robusta_cli.threats.threat import Threat

MOST_CHARACTERS = 4_000_000
MOST_VALUES = 1_000_000
_STARTING_FILE = """\
# What the attacker may do. Edit this file, then pass it as threat=FILE.
version: {version}
{eps}  # the budget of a column without its own, as a multiple of its robust spread
flips: {flips}  # how many categories or flags may change, or blank numbers be filled in, in one row
deletions: {deletions}  # how many columns may be deleted from one row
attackers: [{attackers}]  # the classes that attack
{rules}

# Under a column or a pattern such as word_*, in its own units:
#   budget: 5             or 10%; or different ones, as up: 5 and down: 1
#   direction: increase   or decrease
#   min: 0                and max: 100
#   integer: true
#   frozen: true          also for a category
#   fillable: false       a blank stays blank
#   deletable: false      also for a category
#   deleted_value: 0
#   becomes: [a, b]       the levels that a category may flip to; or by level, as {{c: [a]}}
#   cost: 0.1             the length of one unit, under a ball; or as {{up: 1, down: 5}}
columns:
"""
# For each rule that a threat may lack, the comment that stands in its place.
_EXAMPLES = {
    "changes": "# changes: 2  # how many columns may change in one row",
    "fillable": "# fillable: false  # a blank number stays blank, in every column",
    "ball": "# ball: {norm: l2, radius: 0.5}  # limits all the changes to a row together",
    "derived": '# derived: {share: "links / (words + 1)"}  # columns that follow their parts',
    "relations": '# relations: ["a + 3 * b <= c + 1", "if a >= 20 then b >= 3"]',
}


class _TextLoader(yaml.SafeLoader):
    """Leaves every scalar as text, so that `1`, `null` and `no` can name columns."""

    yaml_constructors = {}  # noqa: RUF012 (PyYAML's own attribute)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    line = key.start_mark.line + 1
                    raise RobustaError(
                        f"Line {line} repeats the key {quoted(key.value)}. Keep one."
                    )
                seen.add(key.value)
        return node

    def construct_document(self, node: yaml.Node) -> Any:
        if _size(node, {}) > MOST_VALUES:
            raise RobustaError(
                f"With its aliases written out, this holds over {MOST_VALUES:,} values. "
                "Use patterns or `others` to say it in fewer."
            )
        return super().construct_document(node)


def _size(node: yaml.Node, known: dict[yaml.Node, float]) -> float:
    """Count the values under a node without expanding its aliases. A cycle is endless."""
    if isinstance(node, yaml.ScalarNode):
        return 1 + len(node.value) // 100
    if node not in known:
        known[node] = math.inf
        children = chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
        known[node] = 1.0 + sum(_size(child, known) for child in children)
    return known[node]


def load_threat(path: str | Path) -> ThreatSpec:
    """Read a threat file. Any fault in it raises `RobustaError`."""
    try:
        with survey(Path(path).expanduser(), Request(TableOptions())).open() as file:
            text = file.read(MOST_CHARACTERS + 1).replace("\u00a0", " ")  # as pasted from a page
        if len(text) > MOST_CHARACTERS:
            raise RobustaError(f"A threat file has at most {MOST_CHARACTERS:,} characters.")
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
            "Indent with spaces, and put quotes around unusual names and patterns."
        )
    except RecursionError:
        problem = "It is nested too deeply."
    except (OSError, EOFError, ValueError, yaml.YAMLError) as error:
        problem = getattr(error, "strerror", None) or str(error).partition("\n")[0]
    raise RobustaError(f"{path}: {problem}")


def threat_spec(threat: ThreatSpec | dict[str, Any] | str | Path) -> ThreatSpec:
    """Take a threat as a `ThreatSpec`, as its keys, or as the path of a file."""
    if isinstance(threat, str | Path):
        return load_threat(threat)
    try:
        return ThreatSpec.model_validate(threat)
    except ValidationError as error:
        raise RobustaError(f"threat: {_explain(error)}") from None


def _explain(error: ValidationError) -> str:
    """Return pydantic's first complaint, after the keys that lead to it."""
    fault = error.errors()[0]
    message = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if isinstance(fault["input"], str):
        message += f" (found {quoted(fault['input'])})"
    return ": ".join([*map(str, fault["loc"]), message])


def starting_file(resolved: "Threat") -> str:
    """Return a threat as commented YAML. Default budgets are comments, so `eps` rules them."""
    written = resolved.spec.model_dump(exclude_defaults=True)
    rules = _EXAMPLES | {
        key: f"{key}: {_value(written[key])}" for key in _EXAMPLES if key in written
    }
    if ball := resolved.ball:
        rules["ball"] = f"ball: {{norm: {ball.norm}, radius: {ball.radius!r}}}"
    text = _STARTING_FILE.format(
        version=VERSION,
        eps=f"# eps: {DEFAULT_EPS}" if resolved.eps is None else f"eps: {resolved.eps!r}",
        flips=resolved.flips,
        deletions=resolved.deletions,
        attackers=", ".join(map(_scalar, compress(resolved.scope.labels, resolved.attackers))),
        rules="\n".join(rules.values()),
    )
    lines = []
    for index, description in enumerate(resolved.describe()):
        feature = resolved.features[index]
        key = _scalar(feature.name)
        if len(key) >= 1000:  # YAML limits the length of a bare key
            key = f"? {key}\n  "
        lines.append(f"  {key}:  # {description}; {_seen(feature)}")
        if feature.name in resolved.derived:
            continue
        settings = resolved.rules[index].model_dump(exclude_defaults=True)
        lines += [f"    {name}: {_value(value)}" for name, value in settings.items()]
        if not settings and feature.kind == "number":
            lines.append(f"    # budget: {short(resolved.up[index])}")
    return text + "\n".join(lines) + "\n"


def _value(value: Any) -> str:
    """Return a value as YAML on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_scalar(key)}: {_value(value[key])}" for key in value) + "}"
    if isinstance(value, tuple):
        return f"[{', '.join(map(_scalar, value))}]"
    return _scalar(value) if isinstance(value, str) else str(value).lower()


def _scalar(text: str) -> str:
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=math.inf).strip()


def _seen(feature: Feature) -> str:
    if feature.kind == "category":
        return f"levels {listing(feature.levels, 4)}"
    return (
        f"seen from {short(feature.minimum)} to {short(feature.maximum)}, "
        f"median {short(feature.center)}"
    )
