"""Reading ResNet-18 weights: the user's own checkpoints, and published ones."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from robusta_cli.classifiers.tensors import seeded, to_arrays, to_tensors
from robusta_cli.errors import DataError
from robusta_cli.paper.backbones import MULTIPLY_ADDS, STEMS, Backbone
from robusta_cli.progress import SILENT, Progress, State
from robusta_cli.settings.experiment import BackboneSettings
from robusta_cli.tables.splits import sample_rows
from robusta_cli.threads import threads_for

# The keys under which training scripts save the weights.
WRAPPERS = ("state_dict", "model_state_dict", "model", "net", "model_state")
RENAMES = {
    r"^((module|model|net|_orig_mod|\d+)\.)+": "",
    r"\.shortcut\.": ".downsample.",
    r"^linear\.": "fc.",
    r"^(normali[sz]\w*\.)?(new_)?(mean|mu)$": "mean",
    r"^(normali[sz]\w*\.)?(new_)?(std|sigma)$": "std",
}
CHECKED_IMAGES = 250
BATCH = 50
NEAR_CHANCE = 30  # percent
FAR_UNDER = 10  # points


def load_backbone(
    settings: BackboneSettings,
    role: str,
    images: np.ndarray,
    labels: np.ndarray,
    device: torch.device,
    progress: Progress = SILENT,
) -> State:
    """Return the stored form of the user's network, once it has labelled some training images.

    Weights do not say whether there is a max-pool, or where a shortcut starts. Each architecture
    that fits their names is tried, and the one with the least loss is taken.
    """
    source = getattr(settings, role)
    size = settings.size or 32
    weights = checkpoint_weights(Path(source).expanduser())
    mean, std = settings.scaling(role, _per_channel(weights, "mean"), _per_channel(weights, "std"))
    rows = sample_rows(len(images), CHECKED_IMAGES)
    x = torch.from_numpy(images[rows]).to(device) / 255
    y = torch.from_numpy(labels[rows])
    trials = []
    for stem in _stems_that_fit(weights):
        with seeded(0):
            model = Backbone(stem, size, mean, std)
        load_weights(model, weights, source)
        state = {"stem": stem, "size": size, "weights": to_arrays(model.net.state_dict())}
        model = model.to(device).frozen()
        with threads_for(BATCH * MULTIPLY_ADDS):
            scores = torch.cat([model(batch) for batch in x.split(BATCH)]).cpu()
        accuracy = 100 * (scores.argmax(1) == y).float().mean().item()
        trials.append((functional.cross_entropy(scores, y).item(), accuracy, state))
    _, accuracy, state = min(trials, key=lambda trial: trial[0])
    architecture = STEMS[str(state["stem"])]
    finding = f"{source}, read as {architecture}, gets {accuracy:.0f}% of {len(y)} training images"
    stated = getattr(settings, f"{role}_accuracy")
    if accuracy < NEAR_CHANCE or (stated and accuracy < stated - FAR_UNDER):
        fault = "near chance" if accuracy < NEAR_CHANCE else f"far under the stated {stated:g}%"
        raise DataError(
            f"{finding} right, which is {fault}.\nSet backbone.{role}_mean, "
            f"backbone.{role}_std and backbone.size to what it was trained with."
        )
    progress.note(f"{finding} right.")
    return state | {"mean": list(mean), "std": list(std), "accuracy": accuracy}


def restore_backbone(saved: State, settings: BackboneSettings, role: str) -> Backbone:
    """Rebuild a network from its stored form, whether it was trained here or loaded."""
    scaling = settings.scaling(role, saved.get("mean"), saved.get("std"))
    with seeded(0):
        model = Backbone(saved["stem"], saved["size"], *scaling)
    model.net.load_state_dict(to_tensors(saved["weights"]))
    return model


def pretrained_weights(repository: str) -> dict[str, Tensor]:
    from huggingface_hub import hf_hub_download

    try:
        return load_file(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # the hub's client has no common base for its errors
        raise DataError(
            f"Could not fetch model.safetensors from https://huggingface.co/{repository}: "
            f"{type(error).__name__}.\nTry again with a connection, or use backbone=files. "
            "Behind a proxy, set SSL_CERT_FILE to its certificate."
        ) from None


def checkpoint_weights(path: Path) -> dict[str, Tensor]:
    """Return a checkpoint's weights under torchvision's names. No code is run."""
    saved: Any
    try:
        if path.suffix == ".safetensors":
            saved = load_file(path)
        else:
            saved = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # a file of another kind can fail in any way
        saved = None
    if not isinstance(saved, dict):
        raise DataError(
            f"{path} does not hold plain weights. Save the model's state_dict, with torch.save "
            "or as safetensors."
        )
    while inner := next((saved[key] for key in WRAPPERS if isinstance(saved.get(key), dict)), None):
        saved = inner
    weights = {}
    for name, values in saved.items():
        for pattern, replacement in RENAMES.items():
            name = re.sub(pattern, replacement, str(name))
        # The `robustness` package saves the network a second time, inside its attacker.
        if isinstance(values, Tensor) and not name.startswith("attacker."):
            weights[name] = values
    return weights


def _per_channel(weights: dict[str, Tensor], name: str) -> list[float] | None:
    """Take out the input scaling that some networks carry with them."""
    if name in weights and weights[name].numel() in (1, 3):
        return weights.pop(name).flatten().expand(3).tolist()
    return None


def _stems_that_fit(weights: dict[str, Tensor]) -> list[str]:
    def shape(name: str) -> tuple[int, ...]:
        return tuple(weights[name].shape) if name in weights else ()

    if shape("layer2.0.bn1.weight") == (64,):  # it normalises the block's input
        ending = "_bn" if "bn.weight" in weights else ""
        return [f"preact{ending}", f"preact_raw{ending}"]
    return ["cifar", "cifar_pool"] if shape("conv1.weight")[-1:] == (3,) else ["imagenet"]


def load_weights(model: Backbone, weights: dict[str, Tensor], source: str) -> None:
    expected = model.net.state_dict()
    counters = {name: values for name, values in expected.items() if "num_batches" in name}
    weights = counters | weights
    faults = {
        "missing": [name for name in expected if name not in weights],
        "unexpected": [name for name in weights if name not in expected],
        "of the wrong shape": [
            name
            for name in expected
            if name in weights and weights[name].shape != expected[name].shape
        ],
    }
    listed = [
        f"{fault}: {', '.join(names[:5])}" + (f" and {len(names) - 5} more" if names[5:] else "")
        for fault, names in faults.items()
        if names
    ]
    if listed:
        raise DataError(f"{source} is not a ResNet-18 for ten classes. Keys {'; '.join(listed)}.")
    model.net.load_state_dict(weights)
