"""Checkpoints as others publish them, against forward passes written out here."""

from functools import cache

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional

from robusta_cli.cli.config import experiment_of
from robusta_cli.errors import DataError
from robusta_cli.paper.backbones import Backbone
from robusta_cli.paper.backbones.files import checkpoint_weights, load_backbone, restore_backbone

SIZE, MEAN, STD = 8, 0.3, 0.1  # small maps keep the passes quick
IMAGES = np.random.default_rng(0).integers(256, size=(20, 3, 32, 32), dtype=np.uint8)
LABELS = np.arange(20) % 10
SCALING = {"robust_mean": f"{MEAN},{MEAN},{MEAN}", "robust_std": f"{STD},{STD},{STD}"}


def reference_features(stem, w):
    def conv(name, x, stride=1):
        weight = w[f"{name}.weight"]
        return functional.conv2d(x, weight, None, stride, weight.shape[-1] // 2)

    def norm(name, x):
        parts = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(w[f"{name}.{part}"] for part in parts))

    x = (torch.from_numpy(IMAGES) / 255 - MEAN) / STD
    x = conv("conv1", functional.interpolate(x, SIZE, mode="bilinear"))
    x = x if "preact" in stem else norm("bn1", x).relu()
    x = functional.max_pool2d(x, 3, 2, 1) if "pool" in stem else x
    for at in (f"layer{stage}.{block}." for stage in "1234" for block in "01"):
        stride = 2 if f"{at}downsample.0.weight" in w else 1
        if "preact" in stem:
            active = norm(at + "bn1", x).relu()
            y = conv(at + "conv2", norm(at + "bn2", conv(at + "conv1", active, stride)).relu())
            x = y + (
                x if stride == 1 else conv(at + "downsample.0", x if "raw" in stem else active, 2)
            )
        else:
            y = norm(at + "bn1", conv(at + "conv1", x, stride)).relu()
            x = x if stride == 1 else norm(at + "downsample.1", conv(at + "downsample.0", x, 2))
            x = (x + norm(at + "bn2", conv(at + "conv2", y))).relu()
    return (norm("bn", x).relu() if "_bn" in stem else x).mean((2, 3))


@cache
def published(stem):
    """Random weights under a head that knows the images by heart, and their features."""
    torch.manual_seed(0)
    weights = Backbone(stem, SIZE, [0] * 3, [1] * 3).net.state_dict()
    for values in weights.values():
        if values.dim() == 1:
            values += 0.1 * torch.randn_like(values)
    features = reference_features(stem, weights)
    head = torch.linalg.pinv(features.double()) @ (20 * torch.eye(10).double()[LABELS])
    weights |= {"fc.weight": head.T.float(), "fc.bias": torch.zeros(10)}
    return {name: values.contiguous() for name, values in weights.items()}, features


def load(path, labels=LABELS, **keys):
    keys = {f"backbone.{key}": str(v) for key, v in {"robust": path, "size": SIZE, **keys}.items()}
    settings = experiment_of({"dataset": "cifar10", "backbone": "files", **keys}).backbone
    saved = load_backbone(settings, "robust", IMAGES, labels, torch.device("cpu"))
    model = restore_backbone(saved, settings, "robust").frozen()
    return saved, model.features(torch.from_numpy(IMAGES) / 255)


@pytest.mark.slow
@pytest.mark.parametrize("stem", ["cifar", "cifar_pool", "preact_bn", "preact_raw"])
def test_the_architecture_is_found_and_gives_the_publishers_features(stem):
    weights, expected = published(stem)
    renamed = {
        "module." + name.replace("downsample", "shortcut").replace("fc.", "linear."): values
        for name, values in weights.items()
    }
    torch.save({"model_state_dict": renamed, "epoch": 3}, "a.pt")
    saved, features = load("a.pt", **SCALING)
    assert (saved["stem"], saved["accuracy"]) == (stem, 100)
    torch.testing.assert_close(features, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.slow
def test_a_scaling_in_the_file_is_used_and_a_poor_accuracy_is_refused():
    weights, _ = published("cifar_pool")
    own = {"normalize.mean": torch.full((3, 1, 1), MEAN), "normalize.std": torch.tensor(STD)}
    save_file(weights | own, "a.safetensors")
    assert load("a.safetensors", robust_accuracy=95)[0]["accuracy"] == 100
    with pytest.raises(DataError, match=r"50% .* far under the stated 85%"):
        load("a.safetensors", LABELS // 2 * 2, robust_accuracy=85)
    with pytest.raises(DataError, match=r"near chance.\nSet backbone.robust_mean"):
        load("a.safetensors", robust_mean="-9,9,-9")


def test_a_file_of_another_kind_is_named():
    weights = dict(published("cifar")[0])
    weights |= {"extra": weights.pop("bn1.bias"), "fc.bias": torch.zeros(7)}
    torch.save({"net": weights}, "a.pt")
    with pytest.raises(DataError, match=r"bn1.bias; unexpected: extra; of the wrong shape: fc.b"):
        load("a.pt")
    torch.save(torch.nn.ReLU(), "code.pt")
    with pytest.raises(DataError, match="plain weights"):
        load("code.pt")


def test_a_copy_inside_an_attacker_is_left_out(tmp_path):
    names = ("module.model.fc.bias", "module.attacker.model.fc.bias", "module.normalizer.new_std")
    torch.save({"model": dict.fromkeys(names, torch.ones(3))}, "a.pt")
    assert list(checkpoint_weights(tmp_path / "a.pt")) == ["fc.bias", "std"]


def test_a_networks_key_holds_its_own_settings_only():
    shared = experiment_of({"dataset": "cifar10"}).backbone
    assert list(shared.key_of("robust")) == ["mean", "std", "size"]
    own = shared.updated(robust_mean="0,0,0")
    assert own.key_of("standard") == shared.key_of("standard") != own.key_of("robust")
