"""A classifier with its trainer and its verifier, outside the package: `model=centroids`."""

from dataclasses import dataclass, replace

import torch

from robusta_cli.attacks.victim import without_label
from robusta_cli.classifiers.catalog import Trainer
from robusta_cli.verify.base import MARGIN, Verdicts, Verifier

TRAINER = Trainer(__name__, version=1, deterministic=True, provable=True)


def prove(classifier, region, deadline):
    """The scores are linear, so the greatest rise along each rival's direction is exact."""
    centres, found = classifier.centres.to(region.x), classifier(region.x)
    leads = found - found.gather(1, region.labels[:, None])
    leads += region.max_rise(centres - centres[region.labels, None])
    return Verdicts.proved(region, without_label(leads, region.labels).amax(1) < -MARGIN)


@dataclass(frozen=True)
class Centroids:
    centres: torch.Tensor
    bias: torch.Tensor
    differentiable = True
    verifiers = (Verifier(lambda classifier, threat: isinstance(classifier, Centroids), prove),)

    def __call__(self, x):
        return x @ self.centres.to(x).T + self.bias.to(x)

    def shifted(self, offsets):
        return replace(self, bias=self.bias + offsets.to(self.bias))

    def state(self):
        arrays = {name: values.cpu().numpy() for name, values in vars(self).items()}
        return {"kind": __name__, **arrays}


def fit(task, settings):
    centres = torch.stack([task.x[task.labels == c].mean(0) for c in range(task.n_classes)])
    return Centroids(centres, -centres.square().sum(1) / 2)


def restore(state, device):
    return Centroids(*(torch.tensor(state[name], device=device) for name in ("centres", "bias")))


def scores(state, x):
    """What `predict` runs, on NumPy arrays."""
    return x @ state["centres"].T + state["bias"]
