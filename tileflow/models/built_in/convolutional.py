"""ResNet and MobileNet.

For inference they are as an exported model is, with batch norm folded into convolution.
"""

import math
from typing import Annotated, Any, Literal

import numpy as np

from tileflow import Tensor, TileflowError, kernels
from tileflow.models.built_in.parts import input_shape, linear, named_input, weight
from tileflow.models.constants import Constant, Training
from tileflow.models.networks import Network
from tileflow.parameters import Count, Meaning

RESNET_STAGES = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3)}
# The outputs of each pair of layers, as multiples of the first layer's, and the pair's stride.
MOBILENET_PAIRS = [
    (2, 1),
    (4, 2),
    (4, 1),
    (8, 2),
    (8, 1),
    (16, 2),
    *[(16, 1)] * 5,
    (32, 2),
    (32, 1),
]
RESIDUAL_GAIN = 0.25  # of a residual branch's last layer, so that the sum grows slowly with depth


def resnet(
    network: Network,
    image: Annotated[Any, Meaning("The images [batch, 3, size, size].")] = None,
    *,
    depth: Annotated[
        Literal[18, 34, 50, 101],
        Meaning("The number of layers. 50 and 101 have bottleneck blocks."),
    ] = 50,
    width: Annotated[
        Count, Meaning("The first layer's channels. The other layers have multiples of it.")
    ] = 64,
    size: Annotated[
        Count | None, Meaning("The side of an image.", default="from the inputs, else 224")
    ] = None,
    classes: Annotated[Count, Meaning("The logits of each image.")] = 1000,
) -> dict[str, Any]:
    """ResNet v1.5, which gives `logits` for each `image` [batch, 3, size, size]."""
    x = _image(network, image, size)
    derived = {"batch": x.shape[0], "size": x.shape[1]}
    x = _convolution(network, "stem", x, width, kernel=7, stride=2)
    with network.layer("pool", "MaxPool"):
        x = kernels.max_pool(network.graph, network.typed(x), 3, stride=2, padding=1)
    for stage, blocks in enumerate(RESNET_STAGES[depth]):
        for block in range(blocks):
            with network.layer(f"stage.{stage}/block.{block}"):
                stride = 2 if stage and not block else 1
                x = _residual_block(network, x, width * 2**stage, stride, is_bottleneck=depth > 34)
    _classify(network, x, classes)
    return derived


def _residual_block(
    network: Network, x: Tensor, width: int, stride: int, is_bottleneck: bool
) -> Tensor:
    if is_bottleneck:
        y = _convolution(network, "conv.0", x, width, kernel=1)
        y = _convolution(network, "conv.1", y, width, kernel=3, stride=stride)
        y = _convolution(
            network, "conv.2", y, 4 * width, kernel=1, is_rectified=False, gain=RESIDUAL_GAIN
        )
    else:
        y = _convolution(network, "conv.0", x, width, kernel=3, stride=stride)
        y = _convolution(
            network, "conv.1", y, width, kernel=3, is_rectified=False, gain=RESIDUAL_GAIN
        )
    if x.shape != y.shape:
        x = _convolution(
            network, "shortcut", x, y.shape[-1], kernel=1, stride=stride, is_rectified=False
        )
    return kernels.relu(network.graph, network.typed(y) + network.typed(x))


def mobilenet(
    network: Network,
    image: Annotated[Any, Meaning("The images [batch, 3, size, size].")] = None,
    *,
    width: Annotated[
        Count, Meaning("The first layer's channels. The other layers have multiples of it.")
    ] = 32,
    size: Annotated[
        Count | None, Meaning("The side of an image.", default="from the inputs, else 224")
    ] = None,
    classes: Annotated[Count, Meaning("The logits of each image.")] = 1000,
) -> dict[str, Any]:
    """MobileNet v1, which gives `logits` for each `image` [batch, 3, size, size]."""
    x = _image(network, image, size)
    derived = {"batch": x.shape[0], "size": x.shape[1]}
    x = _convolution(network, "stem", x, width, kernel=3, stride=2)
    for number, (multiple, stride) in enumerate(MOBILENET_PAIRS):
        with network.layer(f"block.{number}"):
            channels = x.shape[-1]
            x = _convolution(
                network, "depthwise", x, channels, kernel=3, stride=stride, groups=channels
            )
            x = _convolution(network, "pointwise", x, multiple * width, kernel=1)
    _classify(network, x, classes)
    return derived


def _classify(network: Network, x: Tensor, classes: int) -> None:
    with network.layer("average", "GlobalAveragePool"):
        features = kernels.reduce(network.graph, network.typed(x), "mean", (1, 2))
    logits = linear(network, "head", features, classes)
    network.graph.output("logits", logits.labelled(["batch", "class"]))


def _convolution(
    network: Network,
    name: str,
    x: Tensor,
    outputs: int,
    *,
    kernel: int,
    stride: int = 1,
    groups: int = 1,
    is_rectified: bool = True,
    gain: float = 1,
) -> Tensor:
    """With its bias. The weights have the spread that keeps the size of rectified activations."""
    with network.layer(name, "Conv"):
        shape = kernel, kernel, x.shape[-1] // groups, outputs
        w = weight(network, "weights", shape, gain * math.sqrt(2 / math.prod(shape[:-1])))
        window = {"stride": stride, "padding": kernel // 2, "groups": groups}
        y = kernels.convolution(
            network.graph, network.typed(x), w, partials=network.partials, **window
        )
        if network.options.is_training:
            y = _batch_norm(network, y, gain)
        else:
            y += weight(network, "bias", (outputs,), 0.1)
        return kernels.relu(network.graph, y) if is_rectified else y


def _batch_norm(network: Network, x: Tensor, gain: float) -> Tensor:
    channels, running = x.shape[-1:], []
    gamma = weight(network, "gamma", channels, 0.1 * gain, mean=gain)
    for word, first in ("mean", 0), ("variance", 1):
        name, values = f"{network.path}/running {word}", Constant.of(np.full(channels, first, "f"))
        values.training = Training(name, is_statistic=True)
        running.append(network.weight(name, values))
    beta = weight(network, "beta", channels, 0.1)
    return network.batch_norm(x, gamma, beta, running, epsilon=1e-5, decay=0.9)


def _image(network: Network, image: Any, size: int | None) -> Tensor:
    """The input, which is given as PyTorch has it, seen with its channels last."""
    axes = [("channels", 3, 3), ("size", size, 224), ("size", size, 224)]
    shape = input_shape(network, {"image": image}, axes)
    if shape[2] != shape[3]:
        raise TileflowError(f"image must be square, not {list(shape)}")
    return named_input(network, "image", image, shape, network.dtype).transpose(0, 2, 3, 1)
