"""The short fit of each search step, compiled: called one by one, torch's operations cost five
times their arithmetic. It takes the steps of `ManualAdam` on the buffer of a `ManualNet`."""

import numpy as np

from robusta_cli.classifiers.backprop import BETAS
from robusta_cli.compiling import cached

ZERO = np.float32(0)
LEAST_LOGIT = np.float32(-27)  # lower probabilities would be slow, denormal floats


@cached(fastmath=True)
def descend(
    weights: np.ndarray,
    hidden: int,
    standard: np.ndarray,
    targets: np.ndarray,
    shares: np.ndarray,
    columns: np.ndarray,
    batch: int,
    starts: np.ndarray,
    rates: np.ndarray,
) -> None:
    """Train in place on `columns` of `standard`, with a step on the batch at each of `starts`."""
    classes = len(targets)
    inputs = 1 + len(columns)  # the first input is 1, for the bias
    split = classes * (1 + hidden)
    gradient = np.zeros_like(weights)
    mean = np.zeros_like(weights)
    square = np.zeros_like(weights)
    last = weights[classes:split].reshape(classes, hidden)
    first = weights[split:].reshape(inputs, -1)
    d_last = gradient[classes:split].reshape(last.shape)
    d_first = gradient[split:].reshape(first.shape)
    x = np.ones((inputs, batch), np.float32)
    scores = np.ones((classes, batch), np.float32)
    units = np.ones((hidden, batch), np.float32)
    d_units = np.ones((hidden, batch), np.float32)
    flat = units.ravel()
    d_flat = d_units.ravel()
    top = np.ones(batch, np.float32)
    total = np.ones(batch, np.float32)
    for step, start in enumerate(starts):
        # Forward pass.
        for j, column in enumerate(columns):
            values = standard[column, start:]
            for i in range(batch):
                x[1 + j, i] = values[i]
        np.dot(first.T, x, units)
        for i in range(len(flat)):
            flat[i] = max(flat[i], ZERO)
        np.dot(last, units, scores)

        # The softmax, and the loss's gradient at the logits, both in place of the scores.
        for k in range(classes):
            for i in range(batch):
                scores[k, i] += weights[k]
                top[i] = max(top[i], scores[k, i]) if k else scores[k, i]
        total[:] = 0
        for k in range(classes):
            for i in range(batch):
                scores[k, i] = np.exp(max(scores[k, i] - top[i], LEAST_LOGIT))
                total[i] += scores[k, i]
        for k in range(classes):
            target = targets[k, start:]
            share = shares[start:]
            d_bias = ZERO
            for i in range(batch):
                scores[k, i] = (scores[k, i] / total[i] - target[i]) * share[i]
                d_bias += scores[k, i]
            gradient[k] = d_bias

        # Backward pass.
        np.dot(scores, units.T, d_last)
        np.dot(last.T, scores, d_units)
        for i in range(len(flat)):
            d_flat[i] = d_flat[i] if flat[i] > 0 else ZERO
        np.dot(x, d_units.T, d_first)

        # Adam.
        unbiased = (1 - BETAS[1] ** (step + 1)) ** 0.5 / (1 - BETAS[0] ** (step + 1))
        rate = np.float32(rates[step] * unbiased)
        for i, slope in enumerate(gradient):
            mean[i] += np.float32(1 - BETAS[0]) * (slope - mean[i])
            square[i] += np.float32(1 - BETAS[1]) * (slope * slope - square[i])
            weights[i] -= rate * mean[i] / (np.sqrt(square[i]) + np.float32(1e-8))
