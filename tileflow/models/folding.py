"""Working out every value's shape, and the values of constants, by ONNX's own rules.

Nodes are taken one at a time. Inference thus sees the results of the shape arithmetic before it,
and tells a constant's size before anything makes it.

A value is *known* if the host can make it: it is *constant*, or it follows from given inputs that
decide a shape. It is also *at hand* if that is so cheap that it may be done while planning.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference
from onnx.reference import ReferenceEvaluator

from tileflow import TileflowError
from tileflow.models.constants import Constant
from tileflow.models.files import Model, constant_of
from tileflow.models.nodes import (
    MOST_DECIDING_ELEMENTS,
    Node,
    NodeGraph,
    Value,
    blaming,
    label_of,
    scope_of,
)
from tileflow.models.roles import OF_SHAPES, Roles

# The opsets from which ONNX infers these operators' shapes as ONNX Runtime and PyTorch have them.
MENDED_INFERENCE = {"AveragePool": 22, "MaxPool": 22}


def folded(model: Model, roles: Roles, opset: int, given: Mapping[str, Value]) -> NodeGraph:
    """The nodes that are left for the tiles. `given` has the model's inputs and its weights."""
    folder = _Folder(opset, model.path.parent, dict(given))
    nodes = []
    for node in roles.nodes:
        with blaming(node.op_type, label_of(node)):
            is_constant = roles.constants.issuperset(node.output)
            is_known = is_constant or roles.is_on_host(node)
            results = folder.results(node, is_known, is_constant)
        folder.values |= {name: x for name, x in zip(node.output, results, strict=False) if name}
        if roles.on_tiles.intersection(node.output):
            nodes.append(_own_node(node))
    return NodeGraph(nodes, folder.values, [port.name for port in model.outputs])


class _Folder:
    def __init__(self, opset: int, folder: Path, values: dict[str, Value]) -> None:
        self._opset, self._folder, self.values = opset, folder, values
        # Equal layers repeat their shape arithmetic, so what small nodes gave is remembered.
        self._inferred: dict[Any, list[Value | None]] = {}
        self._evaluated: dict[Any, list[np.ndarray]] = {}

    def results(self, node: onnx.NodeProto, is_known: bool, is_constant: bool) -> Sequence[Value]:
        if node.op_type == "Constant" and [each.name for each in node.attribute] == ["value"]:
            return [Value.constant(constant_of(node.attribute[0].t, self._folder))]
        key = self._key(node)
        if key not in self._inferred:
            self._inferred[key] = self._infer(node)
        inferred = self._inferred[key]
        if not is_known:
            if None in inferred:
                raise TileflowError("the shape of its result cannot be known before a run")
            return [value for value in inferred if value]
        constants = self._constants(node, key, inferred)
        return [Value(each.shape, each.dtype, each, is_constant) for each in constants]

    def _key(self, node: onnx.NodeProto) -> Any:
        """All that inference depends on."""

        def described(name: str) -> Any:
            if not name:
                return None
            value, data = self.values[name], self._data(name)
            return value.shape, value.dtype, None if data is None else data.tobytes()

        attributes = tuple(each.SerializeToString() for each in node.attribute)
        outputs = tuple(map(bool, node.output))
        return node.op_type, attributes, outputs, *map(described, node.input)

    def _data(self, name: str) -> np.ndarray | None:
        """A value, if it is at hand and could decide a shape."""
        known = self.values[name].known
        if known is None or known.is_absent or known.ndim > 1:
            return None
        is_integer = known.dtype.kind in "iu" and known.largest <= MOST_DECIDING_ELEMENTS
        return known.array() if is_integer or (known.is_at_hand and known.size == 1) else None

    def _infer(self, node: onnx.NodeProto) -> list[Value | None]:
        """The shape and the type of each result, or None where only its values can tell."""
        names = [name for name in node.input if name]
        if node.op_type == "GroupNormalization" and names:  # opset 18 has no inference for it
            return [Value(self.values[names[0]].shape, self.values[names[0]].dtype)]
        types = {name: _type_of(self.values[name]) for name in names}
        arrays = {name: self._data(name) for name in names}
        data = {
            name: numpy_helper.from_array(x, name) for name, x in arrays.items() if x is not None
        }
        opset = max(self._opset, MENDED_INFERENCE.get(node.op_type, 0))
        try:
            schema = onnx.defs.get_schema(node.op_type, opset)
            opsets = [helper.make_opsetid("", opset)]
            found = shape_inference.infer_node_outputs(
                schema, node, types, data, opset_imports=opsets
            )
        except Exception as error:  # the library has several kinds
            shapes = ", ".join(str(list(self.values[name].shape)) for name in names)
            raise TileflowError(f"with inputs of the shapes {shapes}: {error}") from None
        unused = Value((), np.dtype(bool))
        return [_value_of(found.get(name)) if name else unused for name in node.output]

    def _constants(
        self, node: onnx.NodeProto, key: Any, inferred: Sequence[Value | None]
    ) -> list[Constant]:
        names = [name for name in node.input if name]
        evaluate = partial(_evaluate, node, self._opset)
        if node.op_type in OF_SHAPES:
            arrays = [np.broadcast_to(np.int8(0), self.values[name].shape) for name in names]
            return [*map(Constant.of, self._remembered(key, evaluate, arrays))]
        if None in inferred:
            return [*map(Constant.of, evaluate(*(self.values[x].decided(x) for x in names)))]

        sources = [known for name in names if (known := self.values[name].known)]
        if node.op_type == "Identity":
            return sources
        if node.op_type == "Transpose":
            given = [axis for each in node.attribute for axis in each.ints]
            return [sources[0].transpose(*given or reversed(range(sources[0].ndim)))]
        lazy = [
            Constant.computed(partial(_nth, evaluate, k), sources, value.shape, value.dtype)
            for k, value in enumerate(inferred)
            if value
        ]
        data = [self._data(name) for name in names]
        if all(each.is_at_hand for each in lazy) and all(each is not None for each in data):
            return [*map(Constant.of, self._remembered(key, evaluate, data))]
        return lazy

    def _remembered(self, key: Any, evaluate: Any, arrays: Sequence[Any]) -> list[np.ndarray]:
        if key not in self._evaluated:
            self._evaluated[key] = evaluate(*arrays)
        return self._evaluated[key]


def _nth(evaluate: Any, number: int, *arrays: np.ndarray) -> np.ndarray:
    return np.asarray(evaluate(*arrays)[number])


def _evaluate(node: onnx.NodeProto, opset: int, *arrays: np.ndarray) -> list[np.ndarray]:
    feeds = dict(zip(filter(None, node.input), arrays, strict=True))
    try:
        with np.errstate(all="ignore"):
            results: Any = ReferenceEvaluator(node, opsets={"": opset}).run(None, feeds)
            return list(results)
    except Exception as error:  # whatever NumPy makes of a faulty model
        reason = error.__cause__ or error
        raise TileflowError(
            f"the constant {label_of(node)!r} cannot be worked out: {reason}"
        ) from None


def _type_of(value: Value) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)


def _value_of(kind: onnx.TypeProto | None) -> Value | None:
    if kind is None or not kind.tensor_type.HasField("shape"):
        return None
    dims = kind.tensor_type.shape.dim
    if not all(dim.HasField("dim_value") for dim in dims):
        return None
    shape = tuple(dim.dim_value for dim in dims)
    if min(shape, default=0) < 0:
        raise TileflowError(f"its result would have the shape {list(shape)}")
    return Value(shape, helper.tensor_dtype_to_np_dtype(kind.tensor_type.elem_type))


def _own_node(node: onnx.NodeProto) -> Node:
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    texts = {name: x.decode(errors="replace") for name, x in attributes.items() if type(x) is bytes}
    return Node(
        operator=node.op_type,
        name=label_of(node),
        scope=scope_of(node),
        inputs=list(node.input),
        outputs=list(node.output),
        attributes=attributes | texts,
    )
