"""The table of operators, and what the function of one is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow import Graph, Tensor, TileflowError
from tileflow.models.constants import Constant, rounded
from tileflow.models.networks import Network
from tileflow.models.nodes import Node, NodeGraph, Value


@dataclass(frozen=True)
class NodeCall:
    """A node with its operands, which are picked by their positions."""

    network: Network
    node: Node
    nodes: NodeGraph
    tensors: Mapping[str, Tensor]  # of the values that the tiles have made so far

    @property
    def graph(self) -> Graph:
        return self.network.graph

    @property
    def shape(self) -> tuple[int, ...]:
        """Of its first result, as ONNX infers it."""
        return self.nodes.values[self.node.outputs[0]].shape

    @property
    def dtype(self) -> np.dtype:
        """Of its first result, on the tiles."""
        return self.network.held_type(self.nodes.values[self.node.outputs[0]].dtype)

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.node.attributes.get(name, default)

    def axis(self, default: int) -> int:
        """The attribute `axis`, counted from the first of its first operand."""
        axis, rank = self.attribute("axis", default), len(self.value(0).shape)
        if not -rank <= axis < rank:
            raise TileflowError(f"its operand has no axis {axis}")
        return int(axis % rank)

    def has(self, position: int) -> bool:
        return position < len(self.node.inputs) and bool(self.node.inputs[position])

    def value(self, position: int) -> Value:
        return self.nodes.values[self.node.inputs[position]]

    def constant(self, position: int) -> Constant | None:
        value = self.value(position)
        return value.known if value.is_constant else None

    def static(self, position: int, default: Any = None) -> Any:
        """An operand that the operator declares as static, as a list or a number."""
        if not self.has(position):
            return default
        return self.value(position).decided(self.node.inputs[position]).tolist()

    def untyped(self, position: int) -> Tensor:
        """An operand on the tiles, in whatever type it has there."""
        name = self.node.inputs[position]
        if (constant := self.constant(position)) is not None:
            return self.network.weight(name, constant)
        return self.tensors[name]

    def tensor(self, position: int) -> Tensor:
        """The same, in the type that the node works in."""
        return self.network.typed(self.untyped(position))

    def optional(self, position: int) -> Tensor | None:
        return self.tensor(position) if self.has(position) else None

    def number_or_tensor(self, position: int) -> Any:
        """A constant with one finite element is a number, so that it takes no memory."""
        number = self.nodes.number(self.node.inputs[position])
        dtype = self.network.held_type(self.value(position).dtype)
        if number is None or dtype.kind == "b":
            return self.tensor(position)
        held = rounded(self.node.inputs[position], dtype, np.asarray(number))
        return held.item() if np.isfinite(held) else self.tensor(position)


Add = Callable[[NodeCall], Tensor | Sequence[Tensor]]


@dataclass(frozen=True)
class Operator:
    add: Add  # it returns the node's results, and may leave out the last of them
    static: tuple[int, ...]  # the positions of the operands whose values the host must know


OPERATORS: dict[str, Operator] = {}


def operator(*names: str, static: Sequence[int] = ()) -> Callable[[Add], Add]:
    def register(add: Add) -> Add:
        OPERATORS.update(dict.fromkeys(names, Operator(add, tuple(static))))
        return add

    return register


def channels_last(x: Tensor) -> Tensor:
    """ONNX has the channels second, and the kernels have them last. Both are views."""
    return x.transpose(0, *range(2, x.ndim), 1)


def channels_second(x: Tensor) -> Tensor:
    return x.transpose(0, -1, *range(1, x.ndim - 1))
