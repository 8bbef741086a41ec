"""The search is in the package itself."""

from robusta_cli.selection.plus import select as select
