"""Write SpamBase, in its own units, as the mail.csv of docs/your-table.md."""

import pandas as pd

from robusta_cli.paper.data.sets.spambase import FILES, NAMES

if __name__ == "__main__":
    raw = pd.read_csv(FILES[0].find(), header=None)
    table = raw.iloc[:, : len(NAMES)].set_axis(NAMES, axis=1)
    table["label"] = raw.iloc[:, -1].map({0: "ham", 1: "spam"})
    table.to_csv("mail.csv", index=False)
