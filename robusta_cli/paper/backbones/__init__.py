"""ResNet-18 for 32 x 32 images in [0, 1], in the architectures that CIFAR-10's networks have."""

from collections import OrderedDict
from collections.abc import Sequence
from itertools import pairwise, product
from typing import Any, cast

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

WIDTHS = (64, 64, 128, 256, 512)


class Block(nn.Module):
    """With `raw`, a projecting shortcut starts from the block's input, not from its activation."""

    def __init__(self, inputs: int, outputs: int, raw: bool) -> None:
        super().__init__()
        self.raw = raw
        stride = outputs // inputs
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.downsample = None
        if stride > 1:
            self.downsample = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False))

    def forward(self, x: Tensor) -> Tensor:
        active = self.bn1(x).relu()
        if self.downsample is not None:
            x = self.downsample(x if self.raw else active)
        return x + self.conv2(self.bn2(self.conv1(active)).relu())


def preactivation_resnet18(raw: bool, last_norm: bool, classes: int) -> nn.Sequential:
    layers: dict[str, nn.Module] = {"conv1": nn.Conv2d(3, WIDTHS[0], 3, padding=1, bias=False)}
    for stage, (inputs, outputs) in enumerate(pairwise(WIDTHS), 1):
        layers[f"layer{stage}"] = nn.Sequential(
            Block(inputs, outputs, raw), Block(outputs, outputs, raw)
        )
    if last_norm:
        layers |= {"bn": nn.BatchNorm2d(WIDTHS[-1]), "relu": nn.ReLU()}
    layers |= {"avgpool": nn.AdaptiveAvgPool2d(1), "fc": nn.Linear(WIDTHS[-1], classes)}
    return nn.Sequential(OrderedDict(layers))


FEATURES = 512
CLASSES = 10
MULTIPLY_ADDS = 37e6  # for one image, in the cheapest of them
LARGEST_SMALL = {"layer3": 32, "layer4": 64}  # images that the stock stem leaves tiny there
STEMS = {
    "imagenet": "torchvision's ResNet-18",
    "cifar": "a ResNet-18 with a 3 x 3 stem and no max-pool",
    "cifar_pool": "a ResNet-18 with a 3 x 3 stem and a max-pool",
    "preact": "a pre-activation ResNet-18",
    "preact_bn": "a pre-activation ResNet-18 with a last batch norm",
    "preact_raw": "a pre-activation ResNet-18 with unactivated shortcuts",
    "preact_raw_bn": "a pre-activation ResNet-18 with unactivated shortcuts and a last batch norm",
}


class SmallMapConv(nn.Conv2d):
    """A padded 3 x 3 convolution that is a few matrix products where its output is tiny.

    The stock stem shrinks a small image to 2 x 2 pixels or to one. There most taps meet only
    padding, and a CPU's convolutions run far below the speed of its matrix products.
    """

    def forward(self, input: Tensor) -> Tensor:
        size = input.shape[-1]
        stride = self.stride[0]
        centres = range(0, size, stride)
        if len(centres) > 2:
            return super().forward(input)
        pixels = input.permute(2, 3, 0, 1).flatten(0, 1).unbind()
        taps = self.weight.permute(2, 3, 0, 1).flatten(0, 1).contiguous().unbind()
        outputs = []
        for row, column in product(centres, centres):
            total = input.new_zeros(()) if self.bias is None else self.bias
            for tap, (r, c) in enumerate(product(*(range(i - 1, i + 2) for i in (row, column)))):
                if 0 <= r < size and 0 <= c < size:
                    total = total.addmm(pixels[r * size + c], taps[tap].T)
            outputs.append(total)
        return torch.stack(outputs, 1).unflatten(1, (len(centres), -1)).permute(0, 3, 1, 2)


class Backbone(nn.Module):
    """One of `STEMS` behind its input scaling. `net` has torchvision's key names."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        stem: str,
        size: int,
        mean: Sequence[float],
        std: Sequence[float],
    ) -> None:
        super().__init__()
        self.size = size
        self.register_buffer("mean", torch.tensor(mean).view(1, 3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(1, 3, 1, 1), persistent=False)
        self.net: Any
        if stem.startswith("preact"):
            self.net = preactivation_resnet18("_raw" in stem, "_bn" in stem, CLASSES)
        else:
            self.net = torchvision.models.resnet18(num_classes=CLASSES)
        if stem.startswith("cifar"):
            self.net.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
        if stem == "cifar":
            self.net.maxpool = nn.Identity()
        self.net.to(memory_format=torch.channels_last)
        for name, module in self.net.named_modules():
            if isinstance(module, nn.Conv2d) and module.kernel_size == (3, 3):
                module.__class__ = SmallMapConv
                if stem == "imagenet" and size <= LARGEST_SMALL.get(name.partition(".")[0], 0):
                    by_tap = module.weight.data.permute(2, 3, 0, 1).contiguous()
                    module.weight.data = by_tap.permute(2, 3, 0, 1)

    def features(self, images: Tensor) -> Tensor:
        """Map images (n, 3, 32, 32), flattened or not, to their pooled activations (n, 512)."""
        x = (images.reshape(-1, 3, 32, 32) - self.mean) / self.std
        x = x.contiguous(memory_format=torch.channels_last)
        if self.size != x.shape[-1]:
            x = functional.interpolate(x, size=self.size, mode="bilinear")
        for name, layer in self.net.named_children():
            if name != "fc":
                x = layer(x)
        return x.flatten(1)

    def frozen(self) -> "Backbone":
        """Stop all learning, and fold each batch norm into its convolution to speed up attacks."""
        self.eval()
        for block in list(self.net.modules()):
            for (name, layer), (next_name, norm) in pairwise(list(block.named_children())):
                if isinstance(layer, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                    setattr(block, name, fuse_conv_bn_eval(layer, norm))
                    setattr(block, next_name, nn.Identity())
        return self.requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        return cast(Tensor, self.net.fc(self.features(images)))
