"""A model as the importer works on it: the nodes that tiles must run, and every value's shape."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from tileflow import OutOfTileMemory, TileflowError
from tileflow.models.constants import Constant

DYNAMO_SCOPES = "pkg.torch.onnx.name_scopes"
MOST_DECIDING_ELEMENTS = 2**22  # in any array that the host makes to learn a shape


@dataclass(frozen=True)
class Value:
    shape: tuple[int, ...]
    dtype: np.dtype  # in the model
    # Its values, if it is a constant or a given input, or if it decides a shape.
    known: Constant | None = None
    is_constant: bool = False

    @staticmethod
    def constant(values: Constant) -> "Value":
        return Value(values.shape, values.dtype, values, is_constant=True)

    def decided(self, name: str) -> np.ndarray:
        """Its values, which the host must know to go on. `name` is for an error."""
        assert self.known is not None
        if self.known.largest > MOST_DECIDING_ELEMENTS:
            raise TileflowError(
                f"{name!r} decides a shape, and takes {self.known.largest:,} elements to work out; "
                f"the limit is {MOST_DECIDING_ELEMENTS:,}"
            )
        return self.known.array()


@dataclass(eq=False)
class Node:
    operator: str
    name: str
    scope: str
    inputs: list[str]  # an optional one that is left out is ""
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)


@dataclass
class NodeGraph:
    nodes: list[Node]  # in order
    values: dict[str, Value]
    outputs: list[str]

    def readers(self) -> Counter[str]:
        """How many nodes read each value. Being an output counts as one."""
        return Counter([*self.outputs, *(name for node in self.nodes for name in set(node.inputs))])

    def number(self, name: str) -> float | None:
        """A value as a number, if it is a constant with one element."""
        value = self.values[name]
        if not (value.is_constant and value.known and value.known.is_at_hand):
            return None
        return value.known.array().item() if value.known.size == 1 else None


def label_of(node: onnx.NodeProto) -> str:
    return node.name or next(iter(node.output), "")


def scope_of(node: onnx.NodeProto) -> str:
    """The path of the module that a node came from, or else the node's own name, to be printed."""
    return "".join(letter if letter.isprintable() else "?" for letter in _path_of(node))


def _path_of(node: onnx.NodeProto) -> str:
    """Each exporter has its own way to give it.

    PyTorch's older exporter puts the path in the name. Its newer one lists the modules' dotted
    names, from the outermost, and then the name of the call.
    """
    metadata = {entry.key: entry.value for entry in node.metadata_props}
    if DYNAMO_SCOPES in metadata:
        *modules, call = re.findall(r"'([^']*)'", metadata[DYNAMO_SCOPES]) or [""]
        return (modules[-1] if modules else "").replace(".", "/") or call
    *modules, own = [part for part in label_of(node).split("/") if part] or [""]
    return "/".join(modules) or own


@contextmanager
def blaming(operator: str, name: str) -> Iterator[None]:
    """Say which node an error is about."""
    try:
        yield
    except OutOfTileMemory:
        raise
    except TileflowError as error:
        raise TileflowError(f"cannot import the {operator} node {name!r}: {error}") from None
