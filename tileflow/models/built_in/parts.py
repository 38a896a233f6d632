"""What the built-in networks are made of: random weights, inputs and the linear layer."""

import zlib
from typing import Any

import numpy as np

from tileflow import Tensor
from tileflow.models import inputs
from tileflow.models.constants import Constant, Training
from tileflow.models.inputs import Port
from tileflow.models.networks import Network


def linear(network: Network, name: str, x: Tensor, outputs: int) -> Tensor:
    with network.layer(name, "MatMul"):
        weights = random_constant(network, "weights", (x.shape[-1], outputs), x.shape[-1] ** -0.5)
        y = network.linear(x, f"{network.path}/weights", weights)
        y += weight(network, "bias", (outputs,), 0.1)
    return network.typed(y)


def random_constant(
    network: Network, name: str, shape: tuple[int, ...], spread: float, mean: float = 0
) -> Constant:
    seed = network.graph.seed, zlib.crc32(f"{network.path}/{name}".encode())

    def draw() -> np.ndarray:
        return np.random.default_rng(seed).standard_normal(shape, np.float32) * spread + mean

    training = Training(f"{network.path}/{name}")
    return Constant(shape, np.dtype(np.float32), draw, is_random=True, training=training)


def weight(
    network: Network, name: str, shape: tuple[int, ...], spread: float, mean: float = 0
) -> Tensor:
    return network.weight(
        f"{network.path}/{name}", random_constant(network, name, shape, spread, mean)
    )


def input_shape(
    network: Network, arrays: dict[str, Any], axes: list[tuple[str, int | None, int]]
) -> tuple[int, ...]:
    """That of some inputs. Each later axis has a name, any size that is set, and a default."""
    given = {name: inputs.given_array(name, x) for name, x in arrays.items() if x is not None}
    dims = "batch", *(size or name for name, size, _ in axes)
    ports = [Port(name, None, dims) for name in arrays]
    defaults = {} if given else {name: default for name, _, default in axes}
    return inputs.InputSizes(ports, given, network.micro_batch, defaults).shapes[ports[0].name]


def named_input(
    network: Network,
    name: str,
    values: Any,
    shape: tuple[int, ...],
    dtype: Any,
    limit: int | None = None,
) -> Tensor:
    given = None if values is None else inputs.given_array(name, values)
    return network.input(name, given, shape, dtype, limit=limit)
