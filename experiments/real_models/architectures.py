"""The PyTorch modules that `export.py` writes out, where `transformers` has none that fits."""

import torch
from torch import nn


class OneOutput(nn.Module):
    """A model of `transformers` that takes its inputs by position, and returns just its logits."""

    def __init__(self, model: nn.Module, inputs: list[str], **options: object) -> None:
        super().__init__()
        self.model, self.inputs, self.options = model, inputs, options

    def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.inputs, tensors, strict=True)), **self.options).logits


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample: nn.Module = nn.Identity()
        if stride > 1:
            projection = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(projection, nn.BatchNorm2d(outputs))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        hidden = self.bn1(self.conv1(x)).relu()
        return (self.bn2(self.conv2(hidden)) + self.downsample(x)).relu()


class ResNet18(nn.Module):
    """Its parameters have the names that timm's checkpoint gives them."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        self.layer1 = nn.Sequential(BasicBlock(64, 64, 1), BasicBlock(64, 64, 1))
        self.layer2 = nn.Sequential(BasicBlock(64, 128, 2), BasicBlock(128, 128, 1))
        self.layer3 = nn.Sequential(BasicBlock(128, 256, 2), BasicBlock(256, 256, 1))
        self.layer4 = nn.Sequential(BasicBlock(256, 512, 2), BasicBlock(512, 512, 1))
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Linear(512, 1000)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        x = self.maxpool(self.bn1(self.conv1(image)).relu())
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(self.pool(x).flatten(1))


def conv_and_norm(inputs: int, outputs: int, side: int, stride: int = 1, groups: int = 1) -> list:
    conv = nn.Conv2d(inputs, outputs, side, stride, side // 2, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(outputs)]


class SqueezeExcite(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(channels, channels // 4, 1),
            nn.ReLU(),
            nn.Conv2d(channels // 4, channels, 1),
            nn.Hardsigmoid(),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * self.gate(x)


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, side: int, stride: int, activation: type) -> None:
        super().__init__()
        hidden = 4 * inputs
        self.has_shortcut = stride == 1 and inputs == outputs
        self.block = nn.Sequential(
            *conv_and_norm(inputs, hidden, 1),
            activation(),
            *conv_and_norm(hidden, hidden, side, stride, groups=hidden),
            activation(),
            SqueezeExcite(hidden),
            *conv_and_norm(hidden, outputs, 1),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.block(x) if self.has_shortcut else self.block(x)


def small_mobilenet_v3(classes: int) -> nn.Module:
    return nn.Sequential(
        *conv_and_norm(3, 16, 3, stride=2),
        nn.Hardswish(),
        InvertedResidual(16, 24, 3, 2, nn.ReLU),
        InvertedResidual(24, 24, 3, 1, nn.ReLU),
        InvertedResidual(24, 40, 5, 2, nn.Hardswish),
        InvertedResidual(40, 40, 5, 1, nn.Hardswish),
        *conv_and_norm(40, 96, 1),
        nn.Hardswish(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(96, 128),
        nn.Hardswish(),
        nn.Dropout(0.2),
        nn.Linear(128, classes),
    )
