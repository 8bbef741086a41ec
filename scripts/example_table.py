"""Write SpamBase, in its own units, as the mail.csv of docs/your-table.md."""

import pandas as pd

from robusta_cli.paper.data import SPAMBASE_FILES, SPAMBASE_NAMES

if __name__ == "__main__":
    raw = pd.read_csv(SPAMBASE_FILES[0].find(), header=None)
    table = raw.iloc[:, : len(SPAMBASE_NAMES)].set_axis(SPAMBASE_NAMES, axis=1)
    table["label"] = raw.iloc[:, -1].map({0: "ham", 1: "spam"})
    table.to_csv("mail.csv", index=False)
