"""A proof for each decision of an export, under the threat that it was made for."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from robusta_cli.auditing.decide import QUICK, decide
from robusta_cli.errors import RobustaError
from robusta_cli.export.export import Export, load_export
from robusta_cli.readers.inputs import model_of_export
from robusta_cli.threats.region import Region
from robusta_cli.threats.threat import Threat

ROWS_AT_ONCE = 2000
SECONDS = 10  # for so many rows; those that are still open then are not proved


def prove(export: Export | str | Path, X: Any) -> np.ndarray:
    """Return for each row whether no row within the export's threat gets another answer.

    A row's true class is unknown here, so every row meets the attacker, whichever classes attack.
    False means that the answer can be changed or, seldom, that no proof was found in time.

    Parameters
    ----------
    export : Export or path
        What `load_export` returns, or the folder that it opens.
    X : DataFrame, array or path
        As for `export.predict`, and with the columns that the threat's rules tie to those.
    """
    prover = Prover(export if isinstance(export, Export) else load_export(export))
    return prover(prover.export.read(X, prover.schema))


class Prover:
    def __init__(self, export: Export) -> None:
        if not export.threat:
            raise RobustaError(
                "This export is from before they held their threat, so nothing can be proved of "
                "its decisions. Run `robusta select` again, or `robusta audit` with threat=."
            )
        threat = Threat.from_json(export.threat, export.missing_numbers)
        self.export = export
        self.model = model_of_export(export)
        self.threat = replace(threat, attackers=np.ones_like(threat.attackers))
        self.schema = replace(export.schema, features=list(threat.features))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Take the values of the schema's features."""
        proved = np.zeros(len(values), bool)
        for start in range(0, len(values), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            region = Region.around(self.threat, values[rows], self.model.predict(values[rows]))
            verdicts = decide(self.model, region, QUICK, deadline=time.monotonic() + SECONDS)
            proved[rows] = verdicts.certified
        return proved
