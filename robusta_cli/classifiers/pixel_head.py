"""`model=adversarial` on images: one layer, trained on the features of really attacked pixels.

A box on the features says too much, and a hidden layer learns to recognise the attacks that it
was shown. Attacks through a backbone are costly, so each round's are kept for all later ones.
"""

from dataclasses import replace

import torch

from robusta_cli.attacks import run_attack
from robusta_cli.attacks.victim import Victim
from robusta_cli.classifiers.base import Task
from robusta_cli.classifiers.network import Network, standardizer
from robusta_cli.classifiers.training import (
    by_autograd,
    cross_entropy,
    descend,
    frozen,
    one_cycle,
    random_layers,
)
from robusta_cli.settings.classifier import AttackSettings, ModelSettings

ROUNDS = 4
IMAGES_PER_STEP = 2  # of `model.steps`, attacked over all rounds
IMAGES_AT_ONCE = 125
STEPS, BATCH, RATE = 400, 1024, 0.05  # of each round's fit


def fit(task: Task, settings: ModelSettings) -> Network:
    """Without the images, as in a search's trials, it learns from the clean features alone."""
    assert task.pixels
    (images, front, threat), (center, scale) = task.pixels, standardizer(task.x)
    layers = random_layers(task, task.x.shape[1])

    def refit(pool: Task) -> Network:
        x, network = (pool.x - center) / scale, Network(layers)
        gradients = by_autograd(layers, lambda rows, _: cross_entropy(pool, network(x[rows]), rows))
        descend(pool, layers, gradients, STEPS, BATCH, lambda done: RATE * one_cycle(done))
        return Network(frozen(layers, center, scale))

    head = refit(task)
    if images is None:
        return head
    order = torch.randperm(len(images), generator=task.rng)[: IMAGES_PER_STEP * settings.steps]
    order, attack, found = order.to(images.device), AttackSettings(steps=settings.attack_steps), []
    for part in order.chunk(ROUNDS):
        for rows in part.split(IMAGES_AT_ONCE):
            region = threat.around(images[rows].flatten(1) / 255, task.labels[rows])
            with torch.no_grad():
                found.append(front(run_attack(Victim(head, front), region, attack, task.rng)))
        attacked = torch.cat(found)
        rows = order[: len(attacked)]
        weights = task.weights[rows]
        pool = replace(
            task,
            x=torch.cat([task.x[rows], attacked]),
            labels=task.labels[rows].repeat(2),
            weights=torch.cat(
                [weights * settings.clean_weight, weights * (1 - settings.clean_weight)]
            ),
        )
        head = refit(pool)
    return head
