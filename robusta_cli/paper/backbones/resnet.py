"""ResNet-18 for 32 x 32 images in [0, 1], in the architectures that CIFAR-10's networks have."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, cast

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from robusta_cli.paper.backbones.preactivation import preactivation_resnet18

FEATURES, CLASSES = 512, 10
MULTIPLY_ADDS = 37e6  # for one image, in the cheapest of them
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
    """A padded 3 x 3 convolution that skips the taps which only ever meet padding.

    The stock stem shrinks a 32 px image to one pixel, where eight of nine taps are wasted.
    Leaving them out gives the same output and halves the training time on a CPU.
    """

    def forward(self, input: Tensor) -> Tensor:
        if input.shape[-2:] == (1, 1):
            return functional.linear(input.flatten(1), self.weight[:, :, 1, 1], self.bias)[
                :, :, None, None
            ]
        if input.shape[-2:] == (2, 2) and self.stride == (2, 2):
            return functional.conv2d(input, self.weight[:, :, 1:, 1:], self.bias)
        return super().forward(input)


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
        for module in self.net.modules():
            if isinstance(module, nn.Conv2d) and module.kernel_size == (3, 3):
                module.__class__ = SmallMapConv
        for name, layer in self.net.named_children():
            # The gradients of sliced taps come contiguous, and converting them is slow.
            sliced = name == "layer4" and stem == "imagenet" and size <= 32
            layer.to(memory_format=torch.contiguous_format if sliced else torch.channels_last)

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
