"""Networks that need no file: a transformer, ResNet and MobileNet, with random weights.

For inference they are as an exported model is, with batch norm folded into convolution.
"""

import math
import zlib
from typing import Annotated, Any, Literal

import numpy as np

from tileflow import Tensor, TileflowError, kernels
from tileflow.models import inputs
from tileflow.models.constants import Constant, Training
from tileflow.models.inputs import Port
from tileflow.models.networks import Network
from tileflow.parameters import Count, Range

Layers = Annotated[int, Range(1, 1000)]

MASKED = -10_000  # what is added to the scores of the tokens that are not to be seen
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


def transformer(
    network: Network,
    input_ids: Any = None,
    attention_mask: Any = None,
    *,
    layers: Layers = 12,
    width: Count = 768,
    heads: Count = 12,
    hidden: Count | None = None,
    tokens: Count | None = None,
    vocabulary: Count = 30_522,
    classes: Count = 2,
) -> dict[str, Any]:
    """An encoder like BERT, by default of BERT-base's size, that gives `logits` for each token."""
    if width % heads:
        raise TileflowError(f"width={width} cannot be divided among heads={heads}")
    given = {"input_ids": input_ids, "attention_mask": attention_mask}
    batch, tokens = _input_shape(network, given, [("tokens", tokens, 128)])
    ids = _input(network, "input_ids", input_ids, (batch, tokens), np.int32, limit=vocabulary)
    seen = _input(network, "attention_mask", attention_mask, (batch, tokens), np.bool_)
    hidden, graph = hidden or 4 * width, network.graph

    with network.layer("embeddings"):
        x = kernels.gather(graph, _weight(network, "words", (vocabulary, width), 1), ids)
        x = _layer_norm(network, x + _weight(network, "positions", (tokens, width), 0.1))
        bias = kernels.where(graph, seen, 0, MASKED, dtype=network.dtype)[:, None, None]
    for number in range(layers):
        with network.layer(f"layer.{number}"):
            with network.layer("attention"):
                attended = _attention(network, x, bias, heads)
                x = _layer_norm(network, attended + network.typed(x))
            with network.layer("feed_forward"):
                inner = _linear(network, "up", x, hidden)
                with network.layer("gelu", "Gelu"):
                    inner = network.gelu(inner, "none")
                x = _layer_norm(network, _linear(network, "down", inner, width) + network.typed(x))
    logits = _linear(network, "head", x, classes)
    graph.output("logits", logits.labelled(["batch", "token", "class"]))
    return {"batch": batch, "tokens": tokens, "hidden": hidden}


def _attention(network: Network, x: Tensor, bias: Tensor, heads: int) -> Tensor:
    graph, (batch, tokens, width) = network.graph, x.shape

    def by_head(y: Tensor) -> Tensor:
        return network.typed(y).reshape(batch, tokens, heads, -1).transpose(0, 2, 1, 3)

    query, key, value = (_linear(network, name, x, width) for name in ("query", "key", "value"))
    with network.layer("scores", "MatMul"):
        scaled, keys = (
            by_head(query / math.sqrt(width // heads)),
            by_head(key).transpose(0, 1, 3, 2),
        )
        scores = kernels.product(graph, scaled, keys, partials=network.partials)
        scores += network.typed(bias)
    with network.layer("softmax", "Softmax"):
        shares = kernels.softmax(graph, network.typed(scores))
    with network.layer("context", "MatMul"):
        context = kernels.product(
            graph, network.typed(shares), by_head(value), partials=network.partials
        )
        joined = context.transpose(0, 2, 1, 3).reshape(batch, tokens, width)
    return _linear(network, "output", joined, width)


def resnet(
    network: Network,
    image: Any = None,
    *,
    depth: Literal[18, 34, 50, 101] = 50,
    width: Count = 64,
    size: Count | None = None,
    classes: Count = 1000,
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
    image: Any = None,
    *,
    width: Count = 32,
    size: Count | None = None,
    classes: Count = 1000,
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
    logits = _linear(network, "head", features, classes)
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
        w = _weight(network, "weights", shape, gain * math.sqrt(2 / math.prod(shape[:-1])))
        window = {"stride": stride, "padding": kernel // 2, "groups": groups}
        y = kernels.convolution(
            network.graph, network.typed(x), w, partials=network.partials, **window
        )
        if network.options.is_training:
            y = _batch_norm(network, y, gain)
        else:
            y += _weight(network, "bias", (outputs,), 0.1)
        return kernels.relu(network.graph, y) if is_rectified else y


def _batch_norm(network: Network, x: Tensor, gain: float) -> Tensor:
    channels, running = x.shape[-1:], []
    gamma = _weight(network, "gamma", channels, 0.1 * gain, mean=gain)
    for word, first in ("mean", 0), ("variance", 1):
        name, values = f"{network.path}/running {word}", Constant.of(np.full(channels, first, "f"))
        values.training = Training(name, is_statistic=True)
        running.append(network.weight(name, values))
    beta = _weight(network, "beta", channels, 0.1)
    return network.batch_norm(x, gamma, beta, running, epsilon=1e-5, decay=0.9)


def _linear(network: Network, name: str, x: Tensor, outputs: int) -> Tensor:
    with network.layer(name, "MatMul"):
        weights = _random(network, "weights", (x.shape[-1], outputs), x.shape[-1] ** -0.5)
        y = network.linear(x, f"{network.path}/weights", weights)
        y += _weight(network, "bias", (outputs,), 0.1)
    return network.typed(y)


def _layer_norm(network: Network, x: Tensor) -> Tensor:
    with network.layer("norm", "LayerNormalization"):
        gamma = _weight(network, "gamma", x.shape[-1:], 0.1, mean=1)
        beta = _weight(network, "beta", x.shape[-1:], 0.1)
        return kernels.layer_norm(network.graph, network.typed(x), gamma, beta)


def _random(
    network: Network, name: str, shape: tuple[int, ...], spread: float, mean: float = 0
) -> Constant:
    seed = network.graph.seed, zlib.crc32(f"{network.path}/{name}".encode())

    def draw() -> np.ndarray:
        return np.random.default_rng(seed).standard_normal(shape, np.float32) * spread + mean

    training = Training(f"{network.path}/{name}")
    return Constant(shape, np.dtype(np.float32), draw, is_random=True, training=training)


def _weight(
    network: Network, name: str, shape: tuple[int, ...], spread: float, mean: float = 0
) -> Tensor:
    return network.weight(f"{network.path}/{name}", _random(network, name, shape, spread, mean))


def _image(network: Network, image: Any, size: int | None) -> Tensor:
    """The input, which is given as PyTorch has it, seen with its channels last."""
    axes = [("channels", 3, 3), ("size", size, 224), ("size", size, 224)]
    shape = _input_shape(network, {"image": image}, axes)
    if shape[2] != shape[3]:
        raise TileflowError(f"image must be square, not {list(shape)}")
    return _input(network, "image", image, shape, network.dtype).transpose(0, 2, 3, 1)


def _input_shape(
    network: Network, arrays: dict[str, Any], axes: list[tuple[str, int | None, int]]
) -> tuple[int, ...]:
    """That of some inputs. Each later axis has a name, any size that is set, and a default."""
    given = {name: inputs.given_array(name, x) for name, x in arrays.items() if x is not None}
    dims = "batch", *(size or name for name, size, _ in axes)
    ports = [Port(name, None, dims) for name in arrays]
    defaults = {} if given else {name: default for name, _, default in axes}
    return inputs.InputSizes(ports, given, network.options.micro_batch, defaults).shapes[
        ports[0].name
    ]


def _input(
    network: Network,
    name: str,
    values: Any,
    shape: tuple[int, ...],
    dtype: Any,
    limit: int | None = None,
) -> Tensor:
    given = None if values is None else inputs.given_array(name, values)
    return network.input(name, given, shape, dtype, limit=limit)
