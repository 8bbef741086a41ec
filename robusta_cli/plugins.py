"""Users' own methods, models and queues.

A plug-in's name is an entry point, a module's dotted path, or `module:function`.
"""

import ast
import hashlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Literal

from robusta_cli.errors import RobustaError

Group = Literal["methods", "models", "queues"]
_NEVER_FOLLOWED = {"robusta_cli", "scipy", "sklearn", *sys.stdlib_module_names}


def _entry_point(group: Group, name: str) -> EntryPoint | None:
    return next(iter(entry_points(group=f"robusta.{group}", name=name)), None)


def _module_name(group: Group, name: str) -> str:
    point = _entry_point(group, name)
    return point.module if point else name.partition(":")[0]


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


def _imports(source: Path, package: str) -> Iterator[Path]:
    """Yield the paths, less their suffixes, that the imports in `source` may stand for.

    Installed libraries are left out, but for the plug-in's own `package`.
    """
    for node in ast.walk(ast.parse(source.read_bytes(), source)):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level = getattr(node, "level", 0)
        for alias in node.names:
            parts = f"{getattr(node, 'module', None) or ''}.{alias.name}".lstrip(".").split(".")
            if level:
                folders = [source.parents[level - 1]]
            elif parts[0] in _NEVER_FOLLOWED:
                continue
            else:
                folders = [
                    Path(folder)
                    for folder in sys.path
                    if parts[0] == package or not folder.endswith("-packages")
                ]
            for path in folders:
                for part in parts:
                    path /= part
                    yield path


def fingerprint(group: Group, name: str) -> str:
    """Return a digest of a plug-in's source and version, and of the user's modules it imports."""
    source = source_of(group, name)
    if not source:
        raise RobustaError(f"The plug-in {name} cannot be found. Install it.")
    package = _module_name(group, name).partition(".")[0]
    sources = [source]
    for file in sources:  # it grows on the way
        if file.suffix != ".py" or package in _NEVER_FOLLOWED:
            continue
        with suppress(SyntaxError, IndexError):  # importing it will say what is wrong
            for path in _imports(file, package):
                for imported in (path.with_suffix(".py"), path / "__init__.py"):
                    if imported not in sources and imported.is_file():
                        sources.append(imported)
    point = _entry_point(group, name)
    version = point.dist.version if point and point.dist else ""
    contents = dict.fromkeys(map(Path.read_bytes, sources))  # a folder may be on the path twice
    return hashlib.sha256(b"".join(contents) + version.encode()).hexdigest()[:16]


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
