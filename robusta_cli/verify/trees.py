"""The branch and bound on trees, as a verifier. It is their attack too."""

import torch

from robusta_cli.classifiers.forest import ForestClassifier
from robusta_cli.progress import Progress
from robusta_cli.threats.region.threat import Region
from robusta_cli.verify.base import Verdicts, Verifier

EXACT_WORK = 2**31  # for a row, before the solver gets it: some tens of seconds


def branch_and_bound(exact: bool, cheapest: bool, progress: Progress) -> Verifier:
    """Unless it is `exact`, each row gets a small fixed amount of work."""

    def verify(classifier: ForestClassifier, region: Region, deadline: float) -> Verdicts:
        from robusta_cli.threats.region.search import WORK, search_region  # Numba is slow to load

        found = search_region(
            classifier.forest,
            region,
            tolerance=classifier.tolerance,
            cheapest=cheapest,
            work=EXACT_WORK if exact else WORK,
            deadline=deadline,
            progress=progress,
        )
        fields = (found.safe, found.found, found.examples, found.floors)
        return Verdicts(*(torch.from_numpy(each).to(region.x.device) for each in fields))

    return Verifier(lambda classifier, _: isinstance(classifier, ForestClassifier), verify)
