"""Standard and adversarial training of a backbone."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from robusta_cli.classifiers.tensors import (
    generator,
    optimizer_state,
    restore_optimizer,
    to_arrays,
    to_tensors,
)
from robusta_cli.progress import NO_CHECKPOINT, SILENT, Checkpoint, Progress, State
from robusta_cli.settings.experiment import BackboneRecipe
from robusta_cli.threads import flushing_denormals, threads_for

WARM_UP = 0.15  # share of the steps over which the rate, and the attack's budget, rise


@flushing_denormals()
@threads_for(math.inf)  # the least step of a ResNet repays them all
def train_backbone(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    recipe: BackboneRecipe,
    task: str,
    progress: Progress = SILENT,
    checkpoint: Checkpoint = NO_CHECKPOINT,
) -> None:
    """Train `model` in place on byte images. Each step is seeded alone, so resuming is exact."""

    def state() -> State:
        return {
            "step": step + 1,
            "model": to_arrays(model.state_dict()),
            "optimizer": optimizer_state(optimizer),
        }

    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=recipe.weight_decay, fused=True)
    first = 0
    if saved := checkpoint.load():
        model.load_state_dict(to_tensors(saved["model"]))
        restore_optimizer(optimizer, saved["optimizer"])
        first = saved["step"]
    per_epoch = max(1, len(images) // recipe.batch)
    total = recipe.epochs * per_epoch
    model.train()
    for step in range(first, total):
        epoch, place = divmod(step, per_epoch)
        order = torch.randperm(len(images), generator=generator(epoch))
        rows = order[place * recipe.batch : (place + 1) * recipe.batch]
        rng = generator(epoch, place)
        x = _augment(images[rows] / 255, recipe.shift, rng)
        y = labels[rows]
        done = (step + 0.5) / total
        if recipe.attack_steps:
            x = _perturb(model, x, y, recipe.eps * min(1, done / WARM_UP), recipe.attack_steps, rng)
        optimizer.param_groups[0]["lr"] = recipe.rate * np.interp(done, [0, WARM_UP, 1], [0, 1, 0])
        loss = _loss(model, x, y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        progress.step(task, step + 1, total, loss=loss.item())
        checkpoint.offer(state)
    model.eval()


def _loss(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    """In bfloat16 on a CPU that has instructions for it. Without them it is far slower."""
    capabilities: dict = getattr(torch.cpu, "get_capabilities", dict)()  # older torch lacks this
    native = x.is_cpu and capabilities.get("avx512_bf16", False)
    # Cached weights last as long as the outermost autocast block, and a whole run is inside one.
    with torch.autocast("cpu", torch.bfloat16, enabled=native, cache_enabled=False):
        return functional.cross_entropy(model(x), y)


def _augment(x: Tensor, shift: int, rng: torch.Generator) -> Tensor:
    """Mirror half of the images, and move each by up to `shift` pixels."""
    size = x.shape[-1]
    padded = functional.pad(x, (shift,) * 4, mode="reflect")
    corners = torch.randint(2 * shift + 1, (len(x), 2), generator=rng).tolist()
    x = torch.stack([padded[i, :, r : r + size, c : c + size] for i, (r, c) in enumerate(corners)])
    mirrored = (torch.rand(len(x), 1, 1, 1, generator=rng) < 0.5).to(x.device)
    return torch.where(mirrored, x.flip(-1), x)


def _perturb(
    model: nn.Module, x: Tensor, y: Tensor, eps: float, steps: int, rng: torch.Generator
) -> Tensor:
    """PGD from a random start; with one step, Wong et al.'s FGSM of length 1.25 eps."""
    low = (x - eps).clamp(min=0)
    high = (x + eps).clamp(max=1)
    x = torch.lerp(low, high, torch.rand(x.shape, generator=rng).to(x.device))
    model.requires_grad_(False)
    for _ in range(steps):
        x.requires_grad_()
        (gradient,) = torch.autograd.grad(_loss(model, x, y), x)
        x = (x.detach() + eps * min(1.25, 2.5 / steps) * gradient.sign()).clamp(low, high)
    model.requires_grad_(True)
    return x
