"""Audit 300 LightGBM trees of depth 6 on 1,000 SpamBase rows: exactly, and as a black box.

usage: python scripts/bench_audit.py [EPS ...]
"""

import sys
import time

import lightgbm
import numpy as np

from robusta_cli import audit
from robusta_cli.paper.data.sets.spambase import FILES

ROWS = 1000


def main(budgets: list[float]) -> None:
    table = np.random.default_rng(0).permutation(np.loadtxt(str(FILES[0].packaged), delimiter=","))
    x, y = table[:, :-1], table[:, -1].astype(int)
    model = lightgbm.LGBMClassifier(
        n_estimators=300, max_depth=6, num_leaves=64, n_jobs=1, verbose=-1
    )
    model.fit(x[ROWS:], y[ROWS:])
    print("| eps | Method | Clean | Attacked | Certified | Decided | CPU seconds |")
    print("|---|---|---|---|---|---|---|")
    for eps in budgets:
        for method, audited in (("exact", model), ("without gradients", model.predict_proba)):
            started = time.process_time()
            found = audit(audited, x[:ROWS], y[:ROWS], eps=eps, train=x[ROWS:])
            proved = "– | –"
            if found.certified is not None:
                proved = f"{found.certified:.1f} | {100 - 100 * found.undecided / ROWS:.1f}%"
            figures = f"{found.clean:.1f} | {found.white_box:.1f} | {proved}"
            print(
                f"| {eps:g} | {method} | {figures} | {time.process_time() - started:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main([float(word) for word in sys.argv[1:]] or [0.25, 0.03])
