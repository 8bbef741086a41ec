"""The Concrete autoencoder (Abid, Balın and Zou, 2019)."""

from itertools import islice

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn
from torch.nn import functional

from robusta_cli.classifiers.tensors import generator, seeded
from robusta_cli.classifiers.training import batches
from robusta_cli.errors import RobustaError
from robusta_cli.problem import Problem
from robusta_cli.progress import Context, Progress
from robusta_cli.selection.base import Selection, exact_size, first
from robusta_cli.settings.selection import ConcreteSettings, SelectionSettings
from robusta_cli.threads import flushing_denormals, threads_for

HOT = 10.0
COLD = 0.01
CONVERGED = 0.99  # mean of each selector's top probability
SELECTOR_RATE = 0.03
DECODER_RATE = 0.003
HIDDEN = 128
MOST_LOGITS = 50_000_000
CHECK_EVERY = 50
OVERTIME = 1.5  # how far past its schedule a run that has not converged goes on


def _selector_probabilities(
    problem: Problem, k: int, settings: ConcreteSettings, seed: int, progress: Progress
) -> tuple[Tensor, Tensor]:
    """Train k Gumbel-softmax selectors. Return their last and their mean probabilities."""
    rows = problem.part("fit")
    rng = generator(seed)
    x = rows.columns - rows.columns.mean(0)
    x /= x.square().mean().sqrt().clamp(min=1e-12)  # one scale for all keeps their proportions
    weights = problem.row_weights(rows.labels, rows.weights)
    outputs = problem.n_classes if settings.supervised else x.shape[1]
    with seeded(seed):
        decoder = nn.Sequential(nn.Linear(k, HIDDEN), nn.LeakyReLU(0.2), nn.Linear(HIDDEN, outputs))
    decoder.to(x.device)
    logits = torch.zeros(k, x.shape[1], device=x.device, requires_grad=True)
    optimizer = torch.optim.Adam(decoder.parameters(), DECODER_RATE, fused=True)
    optimizer.add_param_group({"params": logits, "lr": SELECTOR_RATE})
    history = torch.zeros_like(logits)
    last = round(OVERTIME * settings.steps)
    for step, batch in enumerate(islice(batches(len(x), settings.batch, rng), last), 1):
        # Colder than this, the softmax passes no gradient and a late selector could never settle.
        temperature = HOT * (COLD / HOT) ** min(1, step / settings.steps)
        uniform = torch.rand(logits.shape, generator=rng).clamp_(min=1e-20).to(x.device)
        scores = (logits - (-uniform.log()).log()) / temperature
        # The floor keeps probabilities out of the subnormal floats, which are very slow.
        chosen = (scores - scores.detach().amax(1, keepdim=True)).clamp(min=-25).softmax(1)
        inputs = x[batch]
        decoded = decoder(inputs @ chosen.T)
        if settings.supervised:
            losses = functional.cross_entropy(decoded, rows.labels[batch], reduction="none")
        else:
            losses = (decoded - inputs).square().mean(1)
        loss = losses @ weights[batch] / weights[batch].sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        progress.step("Annealing", step, last)
        if step % CHECK_EVERY == 0:
            history += logits.detach().softmax(1) * CHECK_EVERY / last
            if logits.detach().softmax(1).amax(1).mean() > CONVERGED:
                break
    progress.step("Annealing", last, last)
    return logits.detach().softmax(1), history


def select(problem: Problem, settings: SelectionSettings, context: Context) -> Selection:
    k = exact_size(settings)
    width = len(problem.feature_of_column)
    if k * width > MOST_LOGITS:
        raise RobustaError(
            f"k={k}: on {width:,} columns, method=concrete takes {MOST_LOGITS // width:,} at most."
        )
    with threads_for(3 * settings.concrete.batch * width * (k + HIDDEN)), flushing_denormals():
        probabilities, history = _selector_probabilities(
            problem, k, settings.concrete, settings.seed, context.progress
        )
    # Two selectors can settle on one feature. One of them then takes its runner-up in training.
    by_feature = [problem.by_feature(row) for row in (probabilities + history).cpu().numpy()]
    features = linear_sum_assignment(by_feature, maximize=True)[1]
    certainty = float(probabilities.amax(1).mean())
    return Selection(first(problem, features, k), {"certainty": certainty})
