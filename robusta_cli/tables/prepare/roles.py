"""The part that each column plays: target, feature, splitter of rows, or none."""

from dataclasses import dataclass

import pandas as pd

from robusta_cli.errors import DataError
from robusta_cli.tables.prepare.columns import set_aside
from robusta_cli.tables.read.names import listing, quoted
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.tables.read.reading import TypedTable
from robusta_cli.tables.schema import as_numbers, is_numeric


@dataclass(frozen=True)
class Roles:
    """The columns that the options name."""

    target: str
    group: str | None
    time: str | None
    drop: list[str]
    keep: list[str]
    categorical: set[str]
    numeric: set[str]


def find_roles(table: TypedTable, options: TableOptions) -> Roles:
    _refuse_sideways(table, options)
    names = table.names
    if len(names.names) < 2:
        raise DataError(f"There is only one column, {quoted(names.names[0])}. Check sep=.")
    if options.target is None:
        raise DataError(
            "Name the column to predict with target=: a name, a position or last. "
            f"The columns are {listing(names.names)}."
        )
    roles = Roles(
        target=names.find(options.target, "target"),
        group=names.find(options.group, "group") if options.group else None,
        time=names.find(options.time, "time") if options.time else None,
        drop=names.find_all(options.drop, "drop"),
        keep=names.find_all(options.keep, "keep"),
        categorical=set(names.find_all(options.categorical, "categorical")),
        numeric=set(names.find_all(options.numeric, "numeric")),
    )
    clashes = {
        "target= and drop=, keep=, group= or time=": {roles.target}
        & {*roles.drop, *roles.keep, roles.group, roles.time},
        "keep= and drop=, group= or time=": {*roles.keep} & {*roles.drop, roles.group, roles.time},
        "categorical= and numeric=": roles.categorical & roles.numeric,
    }
    for keys, both in clashes.items():
        if both:
            raise DataError(f"{listing(sorted(both))} cannot be in both {keys}. Remove one.")
    return roles


def choose_features(
    columns: dict[str, pd.Series], roles: Roles, index: list[str]
) -> dict[str, str]:
    """Return the reason for each column that is neither a feature nor the target."""
    ignored = dict.fromkeys(roles.drop, "dropped with drop=")
    for key, name in (("group", roles.group), ("time", roles.time)):
        if name:
            ignored[name] = f"splits the rows, as {key}="
    insisted = {*roles.keep, *roles.categorical, *roles.numeric}
    for name in (columns.keys() & index) - insisted - {roles.target}:
        ignored.setdefault(name, "pandas' index; numeric= or categorical= uses it anyway")
    for name in roles.numeric - ignored.keys():
        columns[name] = pd.Series(as_numbers(name, columns[name]))
    candidates = {
        name: column
        for name, column in columns.items()
        if name not in ignored and name != roles.target
    }
    reasons = set_aside(candidates, insisted, roles.categorical)
    for name in roles.keep:
        if name in reasons:
            raise DataError(f"keep= names {quoted(name)}, which is {reasons[name]}. Remove it.")
    if len(reasons) == len(candidates):
        causes = listing(f"{name}: {reason}" for name, reason in (reasons | ignored).items())
        raise DataError(f"No column is left to use as a feature. Set aside: {causes}.")
    return ignored | reasons


def _refuse_sideways(table: TypedTable, options: TableOptions) -> None:
    target, first = options.target, next(iter(table.columns.values()))
    is_name = target and not (target.isdecimal() or target == "last" or table.names.get(target))
    if is_name and not is_numeric(first) and (first == target).sum() == 1:
        raise DataError(
            f"target= names a row, not a column: {quoted(str(target))}. "
            "If each line of the file is a column, give transpose=true."
        )
