"""Reading ResNet-18 weights: the user's own checkpoints, and published ones."""

import re
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from robusta_cli.errors import DataError
from robusta_cli.paper.backbones.resnet import Backbone

WRAPPERS = ("state_dict", "model", "net")  # keys under which training scripts save the weights
RENAMES = {
    r"^((module|model|_orig_mod)\.)+": "",
    r"\.shortcut\.": ".downsample.",
    r"^linear\.": "fc.",
}


def pretrained_weights(repository: str) -> dict[str, Tensor]:
    from huggingface_hub import hf_hub_download

    try:
        return load_file(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # the hub's client has no common base for its errors
        raise DataError(
            f"Could not fetch model.safetensors from https://huggingface.co/{repository} "
            f"({type(error).__name__}).\nTry again with a connection, or use backbone=files."
        ) from None


def checkpoint_weights(path: Path) -> tuple[str, dict[str, Tensor]]:
    """Return a checkpoint's stem and its weights under torchvision's names. No code is run."""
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
    saved = next((saved[key] for key in WRAPPERS if isinstance(saved.get(key), dict)), saved)
    weights = {}
    for name, values in saved.items():
        for pattern, replacement in RENAMES.items():
            name = re.sub(pattern, replacement, str(name))
        if isinstance(values, Tensor):
            weights[name] = values
    small_stem = "conv1.weight" in weights and weights["conv1.weight"].shape[-1] == 3
    return "cifar" if small_stem else "imagenet", weights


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
    found = [
        f"{fault}: {', '.join(names[:5])}" + (f" and {len(names) - 5} more" if names[5:] else "")
        for fault, names in faults.items()
        if names
    ]
    if found:
        raise DataError(f"{source} is not a ResNet-18 for ten classes. Keys {'; '.join(found)}.")
    model.net.load_state_dict(weights)
