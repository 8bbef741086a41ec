"""A proof for each decision of an export, under the threat that it was made for."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from robusta_cli.auditing.auditor import QUICK, Auditor
from robusta_cli.errors import RobustaError
from robusta_cli.export.export import Export, load_export
from robusta_cli.readers.data import Data
from robusta_cli.tables.schema import Schema
from robusta_cli.threads import computing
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
    return prover(prover.export.read(X, prover.encoder))


class Prover:
    def __init__(self, export: Export) -> None:
        if not export.threat:
            raise RobustaError(
                "This export is from before they held their threat, so nothing can be proved of "
                "its decisions. Run `robusta select` again, or `robusta audit` with threat=."
            )
        self.export, threat = export, Threat.from_json(export.threat)
        self.threat = replace(threat, attackers=np.ones_like(threat.attackers))
        self.encoder = Schema(list(threat.scope.features), export.encoder.positions)

    def __call__(self, columns: pd.DataFrame) -> np.ndarray:
        """Take the encoder's columns, as they were read."""
        proved = np.zeros(len(columns), bool)
        for start in range(0, len(columns), ROWS_AT_ONCE):
            rows = columns.iloc[start : start + ROWS_AT_ONCE]
            answers = np.array(self.export.labels, object)[self.export.scores(rows).argmax(1)]
            with computing():
                auditor = Auditor.of(self.export, Data(rows, pd.Series(answers), rows.take))
                found = replace(auditor, asked=self.threat).measure(QUICK, seconds=SECONDS)
            if found.certified is not None:
                proved[start + auditor.model.rows] = found.certified.numpy()
        return proved
