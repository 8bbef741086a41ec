"""The pre-activation ResNet-18 (He et al. 2016), in the forms in which weights are published."""

from collections import OrderedDict
from itertools import pairwise

from torch import Tensor, nn

WIDTHS = (64, 64, 128, 256, 512)


class Block(nn.Module):
    """With `raw`, a projecting shortcut starts from the block's input, not from its activation."""

    def __init__(self, inputs: int, outputs: int, raw: bool) -> None:
        super().__init__()
        self.raw, stride = raw, outputs // inputs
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
