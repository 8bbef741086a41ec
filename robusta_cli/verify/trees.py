"""The branch and bound on trees, as a verifier. It is their attack too."""

import torch

from robusta_cli.attacks.region import TensorRegion
from robusta_cli.classifiers.forest import ForestClassifier
from robusta_cli.progress import Progress
from robusta_cli.verify.base import Verdicts, Verifier

# Visits to tree nodes for one row and class. A second is some tens of millions.
QUICK_WORK, CHEAPEST_WORK, EXACT_WORK = 2**20, 2**26, 2**29


def branch_and_bound(work: int, progress: Progress, cheapest: bool = False) -> Verifier:
    def verify(classifier: ForestClassifier, region: TensorRegion, deadline: float) -> Verdicts:
        from robusta_cli.trees.search.region import search_region  # Numba is slow to load

        found = search_region(
            classifier.forest,
            region,
            tolerance=classifier.tolerance,
            cheapest=cheapest,
            work=work,
            deadline=deadline,
            progress=progress,
        )
        fields = (found.safe, found.found, found.examples, found.floors)
        return Verdicts(*(torch.from_numpy(each).to(region.x.device) for each in fields))

    return Verifier(lambda classifier, _: isinstance(classifier, ForestClassifier), verify)
