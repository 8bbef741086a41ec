"""Users' own methods and models: a module, named by its dotted path or by an entry point."""

import hashlib
import sys
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Literal

from robusta_cli.errors import RobustaError

Group = Literal["methods", "models"]


def _entry_point(group: Group, name: str) -> EntryPoint | None:
    return next(iter(entry_points(group=f"robusta.{group}", name=name)), None)


def _module_name(group: Group, name: str) -> str:
    point = _entry_point(group, name)
    return point.module if point else name


def source_of(group: Group, name: str) -> Path | None:
    """Find a plug-in's file without running it. As with `python -m`, the working folder counts."""
    module = _module_name(group, name)
    if not all(part.isidentifier() for part in module.split(".")):
        return None
    here = str(Path.cwd())
    if here not in sys.path:
        sys.path.append(here)
    try:
        spec = find_spec(module)
    except (ImportError, ValueError):
        return None
    return Path(spec.origin) if spec and spec.has_location and spec.origin else None


def fingerprint(group: Group, name: str) -> str:
    """What stands for a plug-in in a key: its source, and its distribution's version."""
    source = source_of(group, name)
    point = _entry_point(group, name)
    if not source:
        raise RobustaError(f"The plug-in {name} cannot be found. Install it.")
    version = point.dist.version if point and point.dist else ""
    return hashlib.sha256(source.read_bytes() + version.encode()).hexdigest()[:16]


def load(group: Group, name: str, *needs: str) -> ModuleType:
    """Import a plug-in that the user has named, and check that it defines what it `needs` to."""
    if not source_of(group, name):
        raise RobustaError(f"{name} is neither built in, nor an entry point, nor a module.")
    module = import_module(_module_name(group, name))
    if absent := [need for need in needs if not hasattr(module, need)]:
        raise RobustaError(f"The plug-in {name} must define {', '.join(absent)}.")
    return module


def trusted(group: Group, name: str) -> bool:
    """Whether a stored file may name this plug-in: a file alone must not get code imported."""
    return name in sys.modules or _entry_point(group, name) is not None
