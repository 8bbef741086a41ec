"""Reading and writing threat files."""

import math
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from pydantic import ValidationError

from robusta_cli.errors import RobustaError
from robusta_cli.settings.base import requirement
from robusta_cli.tables.read.names import listing, quoted
from robusta_cli.tables.read.source import survey
from robusta_cli.tables.schema import Feature
from robusta_cli.threats.budgets import short
from robusta_cli.threats.spec import DEFAULT_EPS, VERSION, ThreatSpec

if TYPE_CHECKING:
    from robusta_cli.tables.prepare.table import PreparedTable

if TYPE_CHECKING:
    from robusta_cli.threats.threat import Threat

MOST_CHARACTERS = 4_000_000
MOST_VALUES = 1_000_000
_NO_BALL = "# ball: {norm: l2, radius: 0.5}  # limits all the changes to a row together"
_NO_CHANGES = "# changes: 2  # how many columns may change in one row"
_NO_DERIVED = '# derived: {share: "links / (words + 1)"}  # columns that follow their parts'
_NO_RELATIONS = '# relations: ["a + 3 * b <= c + 1", "if a >= 20 then b >= 3"]'
_STARTING_FILE = """\
# What the attacker may do. Edit this file, then pass it as threat=FILE.
version: {version}
{eps}  # the budget of a column without its own, as a multiple of its robust spread
flips: {flips}  # how many categories or flags may change in one row
deletions: {deletions}  # how many columns may be deleted from one row
attackers: [{attackers}]  # the classes that attack
{changes}
{ball}
{derived}
{relations}

# Under a column or a pattern such as word_*, in its own units:
#   budget: 5             or 10%; or different ones, as up: 5 and down: 1
#   direction: increase   or decrease
#   min: 0                and max: 100
#   integer: true
#   frozen: true          also for a category
#   deletable: false      also for a category
#   deleted_value: 0
#   becomes: [a, b]       the levels that a category may flip to; or by level, as {{c: [a]}}
#   cost: 0.1             the length of one unit, under a ball; or as {{up: 1, down: 5}}
columns:
"""


class _TextLoader(yaml.BaseLoader):
    """Leaves every scalar as text, so that `1`, `null` and `no` can name columns."""

    def construct_document(self, node: yaml.Node) -> Any:
        if _size(node, {}) > MOST_VALUES:
            raise RobustaError(
                f"With its aliases written out, this holds over {MOST_VALUES:,} values. "
                "Use patterns or `others` to say it in fewer."
            )
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise RobustaError(f"Line {line}: put quotes around a name that has brackets.")
            content = self.construct_object(value, deep=True)
            if key.value == "<<" and not key.style and not isinstance(content, str):
                for source in content if isinstance(content, list) else [content]:
                    if not isinstance(source, dict):
                        raise RobustaError(f"Line {line}: << can only merge keys with values.")
                    merged = source | merged
            elif key.value in own:
                raise RobustaError(f"Line {line} repeats the key {quoted(key.value)}. Keep one.")
            else:
                own[key.value] = content
        return merged | own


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
        with survey(Path(path).expanduser()).open() as file:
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
    fault = error.errors()[0]
    keys = [str(part) for part in fault["loc"] if not isinstance(part, int)]
    where = "".join(f"{key if key.isidentifier() else quoted(key)}: " for key in keys)
    shown = isinstance(fault["input"], str) and keys[:1] not in (["relations"], ["derived"])
    return where + requirement(fault) + (f" (found {quoted(fault['input'])})" if shown else "")


def starting_file(prepared: "PreparedTable", resolved: "Threat") -> str:
    """Write a threat as commented YAML. Default budgets are comments, so `eps` still rules them."""
    attackers = zip(prepared.labels, resolved.attackers, strict=True)
    ball, relations = resolved.ball, dict.fromkeys(each.text for each in resolved.relations)
    text = _STARTING_FILE.format(
        version=VERSION,
        eps=f"# eps: {DEFAULT_EPS}" if resolved.eps is None else f"eps: {resolved.eps!r}",
        flips=resolved.flips,
        deletions=resolved.deletions,
        attackers=", ".join(_scalar(label) for label, attacks in attackers if attacks),
        ball=f"ball: {{norm: {ball.norm}, radius: {ball.radius!r}}}" if ball else _NO_BALL,
        changes=_NO_CHANGES if resolved.changes is None else f"changes: {resolved.changes}",
        derived=f"derived: {_value(derived)}"
        if (derived := resolved.spec.derived)
        else _NO_DERIVED,
        relations=f"relations: {_value(tuple(relations))}" if relations else _NO_RELATIONS,
    )
    lines = []
    for index, description in enumerate(resolved.describe()):
        feature, rule = prepared.encoder.features[index], resolved.rules[index]
        key = _scalar(feature.name)
        key = key if len(key) < 1000 else f"? {key}\n  "  # YAML limits the length of a bare key
        lines.append(f"  {key}:  # {description}; {_seen(feature)}")
        if feature.name in resolved.derived:
            continue
        settings = rule.model_dump(exclude_defaults=True)
        lines += [f"    {name}: {_value(value)}" for name, value in settings.items()]
        if not settings and feature.kind == "number":
            lines.append(f"    # budget: {short(resolved.up[index])}")
    return text + "\n".join(lines) + "\n"


def _value(value: Any) -> str:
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
    low, middle, high = map(short, (feature.minimum, feature.center, feature.maximum))
    return f"seen from {low} to {high}, median {middle}"
