"""Where each node of a model is worked out: on the host before the plan, on the tiles, or nowhere.

This needs no shape and no value, so a model's unsupported nodes are all known before any work.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import onnx

from tileflow import TileflowError
from tileflow.models.files import STANDARD_DOMAINS
from tileflow.models.nodes import label_of
from tileflow.models.operators import OPERATORS

OF_SHAPES = "Shape", "Size"  # whose results depend on no value
TYING = "Identity", "Transpose"  # by which exporters use one weight in several places
MOST_NAMED = 3  # nodes of each unsupported operator


@dataclass(frozen=True)
class Roles:
    nodes: list[onnx.NodeProto]  # those that an output depends on, in order
    constants: set[str]  # the values that depend on no input's values
    deciding: set[str]  # the other values that the host must know, since they decide a shape
    on_tiles: set[str]  # those that the tiles need, which a deciding one may be too

    @staticmethod
    def of(
        graph: onnx.GraphProto, inputs: Collection[str], trained: Collection[str] = ()
    ) -> "Roles":
        """Nothing is worked out beforehand from the `trained` weights, but views of them."""
        nodes = _needed(graph)
        varying, weights = set(inputs), set(trained)
        for node in nodes:
            if node.op_type in TYING and node.input[0] in weights:
                weights.update(node.output)
            elif _varies(node, varying) or _varies(node, weights):
                varying.update(filter(None, node.output))

        deciding, on_tiles = set[str](), {each.name for each in graph.output} & varying
        for node in reversed(nodes):
            operator = OPERATORS.get(node.op_type)
            static = {x for k, x in enumerate(node.input) if operator and k in operator.static}
            deciding |= static & varying
            if deciding.intersection(node.output):
                deciding |= varying.intersection(node.input)
            if on_tiles.intersection(node.output):
                read = (
                    x for k, x in enumerate(node.input) if not operator or k not in operator.static
                )
                on_tiles |= varying.intersection(read)
        every = {name for node in nodes for name in (*node.input, *node.output)}
        return Roles(nodes, every - varying, deciding, on_tiles)

    def is_on_host(self, node: onnx.NodeProto) -> bool:
        """Whether the host works out a node that is not constant, from the given inputs.

        It does so if the node's result decides a shape, or if its operands do nothing else, as
        those of Range and ConstantOfShape.
        """
        static = OPERATORS[node.op_type].static if node.op_type in OPERATORS else ()
        has_only_static_operands = all(k in static for k in range(len(node.input)))
        return has_only_static_operands or not self.deciding.isdisjoint(node.output)

    def refuse_unsupported(self, also: Collection[str] = ()) -> None:
        """`also` has operators that will be replaced by others."""
        by_operator = defaultdict(list)
        for node in self.nodes:
            is_folded = self.constants.issuperset(node.output)
            is_known = node.domain in STANDARD_DOMAINS and onnx.defs.has(node.op_type)
            if not is_known or not (is_folded or node.op_type in OPERATORS or node.op_type in also):
                by_operator[".".join(filter(None, [node.domain, node.op_type]))].append(node)
        if by_operator:
            lines = [_listed(operator, nodes) for operator, nodes in sorted(by_operator.items())]
            raise TileflowError("\n".join(["the model has unsupported operators:", *lines]))


def _needed(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    wanted, nodes = {each.name for each in graph.output}, []
    for node in reversed(graph.node):
        if wanted.intersection(filter(None, node.output)):
            wanted.update(node.input)
            nodes.append(node)
    return nodes[::-1]


def _varies(node: onnx.NodeProto, varying: set[str]) -> bool:
    """Whether a node is not to be folded. One with a body, or with random results, never is."""
    has_body = any(each.HasField("g") or each.graphs for each in node.attribute)
    is_random = node.op_type.startswith("Random") or node.op_type in ("Bernoulli", "Multinomial")
    if has_body or is_random:
        return True
    return node.op_type not in OF_SHAPES and not varying.isdisjoint(node.input)


def _listed(operator: str, nodes: Sequence[onnx.NodeProto]) -> str:
    names = ", ".join(repr(label_of(node)) for node in nodes[:MOST_NAMED])
    more = f" and {len(nodes) - MOST_NAMED:,} more" if len(nodes) > MOST_NAMED else ""
    return f"  {operator}: {names}{more}"
