"""The words of a command line. Values stay text until a typed setting reads them."""

import difflib
import os
import re
import shlex
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

from pydantic import BaseModel, ValidationError

from robusta_cli.cli.console import note
from robusta_cli.errors import RobustaError
from robusta_cli.settings.base import Settings, explain
from robusta_cli.tables.read.options import TableOptions

if TYPE_CHECKING:
    from robusta_cli.report.scores import Gate

Options = TypeVar("Options", bound=BaseModel)
Device = Literal["auto", "cpu", "cuda"]
ASSIGNMENT = re.compile(r"[+-]{0,2}([A-Za-z_][\w.]*)=(.*)", re.DOTALL)


class Output(Settings):
    format: Literal["text", "json"] = "text"


class Common(Output):
    device: Device = "auto"


def did_you_mean(typed: str, known: Iterable[str], otherwise: str = "") -> str:
    known = list(known)
    close = [name for name in known if name.endswith(f".{typed}")]
    close = close or difflib.get_close_matches(typed, known, n=1)
    if close:
        return f"Did you mean {close[0]}?"
    return otherwise or f"Choose from {', '.join(known)}."


@dataclass
class Arguments:
    verb: str
    positional: list[str]
    values: dict[str, str]
    offered: list[str]  # the keys of the options taken so far, to suggest after a typo

    @staticmethod
    def parse(verb: str, words: list[str]) -> "Arguments":
        arguments = Arguments(verb, [], {}, [])
        for word in words:
            match = ASSIGNMENT.fullmatch(word)
            # A model's folder comes first, and a sweep may have named it lr=0.1/run.
            is_first_folder = not arguments.positional and os.path.isdir(word)  # noqa: PTH112
            if match and not (is_file(word) or is_first_folder):
                if not match[2]:
                    raise RobustaError(f"{word} has no value. Give one, or leave the key out.")
                arguments.values[match[1]] = match[2]
            elif word.startswith("-"):
                raise RobustaError(f"Unknown option {word}. See `robusta {verb} --help`.")
            else:
                arguments.positional.append(word)
        return arguments

    def command(self) -> str:
        """The line as a shell takes it. Call this before any key is taken."""
        keys = (f"{key}={value}" for key, value in self.values.items())
        return shlex.join(["robusta", self.verb, *self.positional, *keys])

    def take(self, model: type[Options]) -> Options:
        """Remove the keys that `model` has, and return them validated."""
        fields = model.model_fields
        keys = [field.alias or name for name, field in fields.items()]
        self.offered += keys
        try:
            return model.model_validate({k: self.values.pop(k) for k in keys if k in self.values})
        except ValidationError as error:
            raise RobustaError(explain(error)) from None

    def files(self, *names: str) -> list[Path]:
        """Return the positional arguments, of which there must be one for each of `names`."""
        if len(self.positional) > len(names):
            raise RobustaError(
                f"Unexpected {self.positional[len(names)]!r}. Settings are written key=value; "
                f"see `robusta {self.verb} --help`."
            )
        if len(self.positional) < len(names):
            raise RobustaError(f"Usage: robusta {self.verb} {' '.join(names)} [key=value ...]")
        return [Path(word).expanduser() for word in self.positional]

    def only(self, known: Collection[str] = ()) -> dict[str, str]:
        """Return the remaining values, provided that all their keys are `known`."""
        for key in self.values:
            if key not in known:
                hint = did_you_mean(
                    key, [*self.offered, *known], f"See `robusta {self.verb} --help`."
                )
                raise RobustaError(f"Unknown key {key!r}. {hint}")
        return self.values


def is_file(word: str) -> bool:
    try:
        return Path(word).is_file()
    except OSError:  # too long for a file's name
        return False


def table_keys(*names: str) -> str:
    """Return the help lines of the reading options, or of those named."""
    fields = TableOptions.model_fields
    return "\n".join(f"  {name:<13}{fields[name].description}" for name in names or fields)


def refuse_to_overwrite(path: Path, overwrite: bool) -> None:
    taken = any(path.iterdir()) if path.is_dir() else path.exists()
    if taken and not overwrite:
        raise RobustaError(f"{path} already exists. Choose another out=, or add overwrite=true.")


def exit_code(gate: "Gate") -> int:
    for text in (*gate.failures, *gate.remarks):
        note(text)
    return int(bool(gate.failures))
