"""Where earlier releases kept their names, so that users' pickles and plug-ins still find them."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

_HOMES = {
    "data": "tables",
    "data.tables": "tables",
    "data.tables.encoder": "tables.encoder",
    "data.tables.threat_file": "threats.spec.file",
    "data.tables.threat_spec": "threats.spec",
    "defence.evasions": "defence.audit.examples",
    "defence.explain": "defence.select.explain",
    "defence.findings": "defence.select.findings",
    "defence.operating_point": "defence.audit.detection",
    "defence.scorecard": "defence.select.scorecard",
    "defence.scores": "defence.audit.scores",
    "models": "classifiers",
    "models.fdrop": "classifiers.fdrop.estimator",
    "pipeline": "runtime",
    "pipeline.export": "runtime.export",
    "runtime.encoder": "tables.encoder",
    "selection.concrete": "selection.estimators.baselines",
    "selection.lasso": "selection.estimators.baselines",
    "selection.robusta_plus": "selection.estimators.robust",
    "selection.stability": "selection.estimators.baselines",
    "threats.box": "threats.region.box",
    "threats.file": "threats.spec.file",
    "threats.swaps": "threats.region.swaps",
    "threats.threat": "threats.region.threat",
}
MOVED = {f"robusta_cli.{old}": f"robusta_cli.{new}" for old, new in _HOMES.items()}


class _Forwarder(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:  # type: ignore[override]
        return ModuleSpec(name, self, is_package=True) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        home = import_module(MOVED[module.__name__])
        vars(module)["__getattr__"] = lambda name: getattr(home, name)


def install() -> None:
    # First in line: an upgraded checkout may still hold the old folders, with only caches in them.
    sys.meta_path.insert(0, _Forwarder())
