"""Running many jobs: where they run, and `-m`, which runs a verb for every combination."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice, product
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from robusta_cli.cli.arguments import Arguments, Common, is_file
from robusta_cli.cli.config import known_keys
from robusta_cli.cli.console import Bars, aligned, show
from robusta_cli.errors import RobustaError
from robusta_cli.paper.jobs import Failure, Map, attempt
from robusta_cli.paper.workspace import Workspace
from robusta_cli.progress import State
from robusta_cli.settings.experiment import Launch
from robusta_cli.store.store import Store

Job = Callable[[Workspace, dict[str, str]], State]
MOST_RUNS = 10_000
_FUNCTION = re.compile(r"(range|choice|sort|shuffle|interval|glob|tag|int|float|str)\((.*)\)")
_ITEM = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|(\[[^\]]*\]|[^,]+?))\s*(?:,|$)""", re.DOTALL)


def choices(value: str) -> list[str]:
    """Expand `a,b`, `choice(a,b)` and `range(0,3)`. Quotes and brackets hold a value together.

    Only Hydra's functions go through its grammar, which would refuse or respell a file's name.
    """
    if is_file(value):
        return [value]
    function = _FUNCTION.fullmatch(value)
    if not function or function[1] == "choice":
        return ["".join(item) for item in _ITEM.findall(function[2] if function else value)]
    try:
        override = OverridesParser.create().parse_override(f"key={value}")
    except HydraException:
        override = None
    if not (override and (override.is_choice_sweep() or override.is_range_sweep())):
        raise RobustaError(f"{value}: a sweep takes a list, choice(...) or range(...).")
    return [text.strip("'\"") for text in islice(override.sweep_string_iterator(), MOST_RUNS + 1)]


def _run_one(job: Job, device: str, values: dict[str, str]) -> State | Failure:
    return attempt(lambda: job(Workspace(Store(), device), values))


def sweep(
    arguments: Arguments,
    common: Common,
    job: Job,
    columns: Sequence[str],
    row: Callable[[State], Sequence[object]],
    own_keys: Sequence[str] = (),
) -> int:
    launch = arguments.take(Launch)
    options = {key: choices(value) for key, value in arguments.values.items()}
    if math.prod(map(len, options.values())) > MOST_RUNS:
        raise RobustaError(f"The sweep has more than {MOST_RUNS:,} runs, which is the limit.")
    runs = [dict(zip(options, values, strict=True)) for values in product(*options.values())]
    if not runs:
        raise RobustaError("The sweep is empty: one of its ranges has no values.")
    arguments.only([*own_keys, *(key for values in runs for key in known_keys(values))])
    swept = [key for key in options if len(options[key]) > 1]
    bars = Bars()
    rows = [[*swept, *columns]]
    results = []
    bars.step("Sweeping", 0, len(runs))
    outcomes = map_of(launch)(partial(_run_one, job, common.device), runs)
    failures = []
    for values, outcome in zip(runs, outcomes, strict=True):
        if isinstance(outcome, Failure):
            failures.append(
                f"{' '.join(f'{key}={values[key]}' for key in swept)} failed: {outcome.reason}"
            )
            results.append({"overrides": values, "error": outcome.reason})
            cells = ["failed", *[""] * (len(columns) - 1)]
        else:
            results.append({"overrides": values, **outcome})
            cells = list(map(str, row(outcome)))
        rows.append([*(values[key] for key in swept), *cells])
        bars.step("Sweeping", len(results), len(runs))
    for failure in failures:
        bars.note(failure)
    show({"runs": results}, aligned(rows), common.format)
    return 1 if failures else 0


def map_of(launch: Launch) -> Map:
    """Return the `map` that runs jobs: in this process, on our cores, or through Slurm."""
    store = Store(progress=Bars())

    def run(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        if not items:
            return iter(())
        store.check_locks()  # the workers have nobody to tell
        if launch.launcher == "joblib":
            from robusta_cli.cli.workers import on_cores

            return on_cores(function, items, launch.jobs)

        from robusta_cli.cli.cluster import submitted

        return submitted(function, items, launch, store.root)

    return run
