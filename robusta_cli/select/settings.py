"""What a user asks of `select`, from the command line or from Python."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from robusta_cli import plugins
from robusta_cli.classifiers.catalog import DEFAULT, trainer_of
from robusta_cli.errors import RobustaError
from robusta_cli.progress import State
from robusta_cli.report.scores import GateOptions
from robusta_cli.settings.base import CONFIGS, Amount, Names, Positive, Settings, defaults
from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.settings.selection import MethodSettings, SelectionSettings
from robusta_cli.tables.read.names import suggest

AUTO = "auto"  # as `model=` or `method=`: let validation rows choose
SEARCH = "robusta_plus"  # what `method=auto` runs for a model that ranks no columns
_NO_KEYS = (
    "any_model",
    "any_columns",
    "method.",
    "model.name",
    "model.eps",
    "attack.name",
    "attack.threats",
)


class SelectSettings(SelectionSettings, GateOptions):
    threat: Any = "linf"  # as `threats.threat.spec_of` takes it
    eps: Amount | None = None
    attack: AttackSettings  # that candidates are compared under
    metric: Literal["auto", "accuracy", "balanced"] = "auto"
    positive: str | None = None
    fpr: Annotated[float, Field(gt=0, lt=1)] | None = None
    max_clean_loss: Annotated[float, Field(ge=0, le=100)] | None = None
    dial: bool = True  # try several values of `model.clean_weight`
    time_limit: Positive | None = None
    proof_limit: Amount = 3  # seconds of exact proofs for the exported model
    evidence: bool = True  # the report's baselines, other budgets, effects and other seeds
    id: Names = ()  # further columns for evasions.csv
    device: Literal["auto", "cpu", "cuda"] = "auto"  # of networks
    any_model: bool  # whether the validation rows may choose another than `model`,
    any_columns: bool  # and other columns than those of `method`

    @classmethod
    def known_keys(cls) -> list[str]:
        """Return what `from_keys` takes, such as `fpr`, `model` and `model.steps`."""
        keys = list(cls.model_fields)
        for section, field in cls.model_fields.items():
            if isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
                keys += [f"{section}.{name}" for name in field.annotation.model_fields]
        return [key for key in keys if not key.startswith(_NO_KEYS)]

    @classmethod
    def from_keys(cls, keys: Mapping[str, Any]) -> Self:
        """Return the defaults for a table, changed by `keys`. Any value may be text."""
        values = dict(keys)
        values.setdefault("dial", "model.clean_weight" not in keys)
        model = values.pop("model", AUTO)
        method = values.pop("method", AUTO)
        tree = {"any_model": model == AUTO, "any_columns": method == AUTO}
        if model == AUTO:
            model = DEFAULT
        tree |= defaults("experiment/table") | _method_sections(method, trainer_of(model).ranks)
        tree["attack"] = _attack_section(values.pop("attack", None), keys.get("threat", "linf"))
        lightgbm = {key.split(".", 2)[2]: keys[key] for key in keys if ".lightgbm." in key}
        for key, value in (values | {"model.name": model}).items():
            section, _, name = key.partition(".")
            if name.startswith("lightgbm."):
                tree[section] = tree.get(section, {}) | {"lightgbm": lightgbm}
            elif name:
                tree[section] = tree.get(section, {}) | {name: value}
            elif (CONFIGS / key).is_dir() and key != "threat":
                tree[key] = _preset(key, value) | tree.get(key, {})
            else:
                tree[key] = value
        return cls.read(tree)

    @property
    def ranked(self) -> bool:
        """Whether the columns are chosen by the model's own gains."""
        return self.method.name == AUTO


def _method_sections(name: str, model_ranks: bool) -> State:
    if name == AUTO:
        return {"method": _preset("method", SEARCH) | {"name": AUTO if model_ranks else SEARCH}}
    plug_in = MethodSettings.plug_in(name)
    if not plug_in.built_in and plugins.source_of("methods", name):
        return {"method": plug_in}
    preset = _preset("method", name)
    return preset if "method" in preset else {"method": preset}  # some set other sections too


def _attack_section(name: str | None, threat: Any) -> State:
    kind = threat if threat in ("linf", "deletion") else "file"
    if (
        kind != threat
        and isinstance(threat, str)
        and threat.isalpha()
        and not Path(threat).exists()
    ):
        raise RobustaError(f"threat={threat} is unknown. Give linf, deletion or a YAML file.")
    if name is None:
        name = "worst" if kind == "deletion" else "pgd"
    attack = _preset("attack", name)
    if kind not in attack["threats"]:
        raise RobustaError(f"attack={name} does not search threat={kind}. Use strong.")
    return attack


def _preset(group: str, name: str) -> State:
    """Return the values of the file in `configs/` that `group=name` picks."""
    names = sorted(file.stem for file in (CONFIGS / group).glob("*.yaml"))
    if name not in names:
        raise RobustaError(f"{group}={name} is unknown. {suggest(name, names)}")
    return {key: value for key, value in defaults(f"{group}/{name}").items() if key != "defaults"}
