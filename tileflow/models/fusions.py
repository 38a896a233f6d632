"""Putting one node in the place of several, where PopART or PopRT would.

Each rule looks back from a node, and may return another that gives the same value. The nodes that
nothing then reads are dropped.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tileflow.models.constants import Constant
from tileflow.models.nodes import Node, NodeGraph, Value

TOLERANCE = 1e-3  # of a constant such as the square root of two, which a half model has rounded
MOST_FACTORS = 8


def fuse(graph: NodeGraph) -> NodeGraph:
    fuser = _Fuser(graph)
    rules: list[Callable[[Node], Node | None]] = [
        fuser.activation,
        fuser.norm,
        fuser.scale_of_norm,
        fuser.batch_norm_into_convolution,
    ]
    nodes = []
    for node in graph.nodes:
        node = next(filter(None, (rule(node) for rule in rules)), node)
        fuser.makers |= dict.fromkeys(node.outputs, node)
        nodes.append(node)

    wanted, kept = set(graph.outputs), []
    for node in reversed(nodes):
        if wanted.intersection(filter(None, node.outputs)):
            wanted.update(node.inputs)
            kept.append(node)
    return replace(graph, nodes=kept[::-1])


@dataclass
class _Product:
    """A number times some values, however the model has spelt that."""

    number: float
    factors: Counter[str]

    def is_of(self, number: float, *factors: str) -> bool:
        return _is_near(self.number, number) and self.factors == Counter(factors)


@dataclass(frozen=True)
class _Mean:
    operand: str
    first_axis: int  # it is along that and all later ones


def _is_near(found: float | None, wanted: float) -> bool:
    return found is not None and math.isclose(found, wanted, rel_tol=TOLERANCE)


class _Fuser:
    def __init__(self, graph: NodeGraph) -> None:
        self._graph, self._readers = graph, graph.readers()
        self.makers: dict[str, Node] = {}

    def _made_by(self, name: str, *operators: str, is_shared: bool = False) -> Node | None:
        """The node that makes a value, if it is of these, and unless `is_shared` has one reader."""
        node = self.makers.get(name)
        is_free = is_shared or self._readers[name] == 1
        return node if node and node.operator in operators and is_free else None

    def _product(self, name: str, depth: int = 0) -> _Product:
        if (number := self._graph.number(name)) is not None:
            return _Product(number, Counter())
        node = self._made_by(name, "Mul", "Div", "Pow") if depth < MOST_FACTORS else None
        return self._product_of(node, depth) if node else _Product(1, Counter([name]))

    def _product_of(self, node: Node, depth: int = 0) -> _Product:
        left, right = (self._product(name, depth + 1) for name in node.inputs)
        if node.operator == "Mul":
            return _Product(left.number * right.number, left.factors + right.factors)
        if node.operator == "Div" and not right.factors and right.number:
            return _Product(left.number / right.number, left.factors)
        if node.operator == "Pow" and not right.factors and right.number in (2, 3):
            return _Product(1, Counter({node.inputs[0]: int(right.number)}))
        return _Product(1, Counter(node.outputs))

    def _plus_number(self, name: str) -> tuple[str, float] | None:
        """The value and the number that another is the sum of."""
        if node := self._made_by(name, "Add"):
            for value, other in node.inputs, node.inputs[::-1]:
                if (number := self._graph.number(other)) is not None:
                    return value, number
        return None

    def _instead(
        self, node: Node, operator: str, inputs: list[str], **attributes: Any
    ) -> Node | None:
        """Unless a constant of the pattern has broadcast the result, or that is no float."""
        source, result = (self._graph.values[name] for name in (inputs[0], node.outputs[0]))
        if source.shape != result.shape or result.dtype.kind in "biu":
            return None
        return replace(node, operator=operator, inputs=inputs, attributes=attributes)

    def activation(self, node: Node) -> Node | None:
        """GELU in either form, and swish: each is `x` times a gate."""
        if node.operator != "Mul" or (product := self._product_of(node)).factors.total() != 2:
            return None
        factors = list(product.factors.elements())
        for x, gate in factors, factors[::-1]:
            sigmoid = self._made_by(gate, "Sigmoid")
            if sigmoid and sigmoid.inputs == [x] and product.number == 1:
                return self._instead(node, "Swish", [x])
            if product.number == 0.5 and (form := self._gelu_form(x, gate)):
                return self._instead(node, "Gelu", [x], approximate=form)
        return None

    def _gelu_form(self, x: str, gate: str) -> str | None:
        inner, one = self._plus_number(gate) or ("", 0)
        if one != 1 or not (function := self._made_by(inner, "Erf", "Tanh")):
            return None
        argument = self._product(function.inputs[0])
        if function.operator == "Erf":
            return "none" if argument.is_of(math.sqrt(0.5), x) else None
        polynomial = self._made_by(next(iter(argument.factors), ""), "Add")
        if not polynomial or not argument.is_of(math.sqrt(2 / math.pi), *polynomial.outputs):
            return None
        for linear, cubic in polynomial.inputs, polynomial.inputs[::-1]:
            if linear == x and self._product(cubic).is_of(0.044715, x, x, x):
                return "tanh"
        return None

    def norm(self, node: Node) -> Node | None:
        """A value over the root of its mean square. If it was centred, that is a layer norm."""
        value, root = self._quotient(node)
        sqrt = self._made_by(root, "Sqrt")
        padded = self._plus_number(sqrt.inputs[0]) if sqrt else None
        if not padded or not (mean_square := self._mean_of_last_axes(padded[0])):
            return None
        if not self._product(mean_square.operand).is_of(1, value, value):
            return None
        attributes = {"axis": mean_square.first_axis, "epsilon": padded[1]}
        if centring := self._made_by(value, "Sub", is_shared=True):
            x, mean = centring.inputs
            if self._mean_of_last_axes(mean) == _Mean(x, mean_square.first_axis):
                return self._instead(node, "LayerNormalization", [x], **attributes)
        return self._instead(node, "RMSNormalization", [value], **attributes)

    def _quotient(self, node: Node) -> list[str]:
        """What a node divides, and by what. Both are empty if it is no division."""
        if node.operator == "Mul":
            for value, factor in node.inputs, node.inputs[::-1]:
                inverse = self._made_by(factor, "Reciprocal", "Div")
                if inverse and [*map(self._graph.number, inverse.inputs[:-1])] in ([], [1]):
                    return [value, inverse.inputs[-1]]
        return node.inputs if node.operator == "Div" else ["", ""]

    def _mean_of_last_axes(self, name: str) -> _Mean | None:
        node = self._made_by(name, "ReduceMean")
        if node and node.attributes.get("keepdims", 1) and len(node.inputs) == 2 and node.inputs[1]:
            x, named = (self._graph.values[each] for each in node.inputs)
            rank = len(x.shape)
            axes = sorted(np.ravel(named.known or []) % max(rank, 1))
            if axes and axes == list(range(rank - len(axes), rank)):
                return _Mean(node.inputs[0], rank - len(axes))
        return None

    def scale_of_norm(self, node: Node) -> Node | None:
        """The product that follows a spelt-out norm, and the sum that follows a layer norm's."""
        operators = {
            "Mul": ["LayerNormalization", "RMSNormalization"],
            "Add": ["LayerNormalization"],
        }
        if node.operator not in operators:
            return None
        for value, weights in node.inputs, node.inputs[::-1]:
            norm = self._made_by(value, *operators[node.operator])
            is_next = norm and len(norm.inputs) == (1 if node.operator == "Mul" else 2)
            if (
                norm
                and is_next
                and len(norm.outputs) == 1
                and self._graph.values[weights].is_constant
            ):
                return self._instead(
                    node, norm.operator, [*norm.inputs, weights], **norm.attributes
                )
        return None

    def batch_norm_into_convolution(self, node: Node) -> Node | None:
        values = self._graph.values
        if node.operator != "BatchNormalization" or node.attributes.get("training_mode"):
            return None
        convolution = self._made_by(node.inputs[0], "Conv")
        names = [*node.inputs[1:], *filter(None, convolution.inputs[1:])] if convolution else []
        if not convolution or not all(values[name].is_constant for name in names):
            return None
        gamma, beta, mean, variance, w, *bias = (known for x in names if (known := values[x].known))
        if w.origin[0].training or any(
            each.shape != w.shape[:1] for each in (gamma, beta, mean, variance, *bias)
        ):
            return None
        epsilon = node.attributes.get("epsilon", 1e-5)

        def factor_of(gamma: np.ndarray, variance: np.ndarray) -> np.ndarray:
            return np.asarray(gamma.astype(float) / np.sqrt(variance.astype(float) + epsilon))

        factor = Constant.computed(factor_of, [gamma, variance], gamma.shape, float)
        new_w = Constant.computed(_scaled_outputs, [w, factor], w.shape, np.float32)
        new_bias = Constant.computed(
            _folded_bias, [factor, beta, mean, *bias], beta.shape, np.float32
        )
        w_name, bias_name = (f"{node.outputs[0]} (folded {word})" for word in ("weights", "bias"))
        values |= {w_name: Value.constant(new_w), bias_name: Value.constant(new_bias)}
        inputs = [convolution.inputs[0], w_name, bias_name]
        return replace(convolution, inputs=inputs, outputs=node.outputs[:1])


def _scaled_outputs(w: np.ndarray, factor: np.ndarray) -> np.ndarray:
    return np.asarray((w.T * factor).T)


def _folded_bias(factor: np.ndarray, beta: np.ndarray, mean: np.ndarray, bias: Any = 0) -> Any:
    return (bias - mean.astype(float)) * factor + beta
