"""Networks that need no file: a transformer, ResNet and MobileNet, with random weights."""

from tileflow.models.built_in.convolutional import mobilenet, resnet
from tileflow.models.built_in.transformers import transformer

__all__ = ["mobilenet", "resnet", "transformer"]
