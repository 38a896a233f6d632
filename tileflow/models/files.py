"""Reading an ONNX file, and bringing it to one form: a recent opset, with no local functions."""

import math
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import helper, numpy_helper
from onnx.external_data_helper import uses_external_data

from tileflow.errors import TileflowError, reading
from tileflow.models.constants import SMALL, Constant
from tileflow.models.expansion import spelt_out
from tileflow.models.inputs import Port

LEAST_OPSET = 18  # older ones are converted to it
MOST_NODES = 200_000
STANDARD_DOMAINS = "", "ai.onnx"


@dataclass(frozen=True)
class Model:
    path: Path
    proto: onnx.ModelProto  # without its large weights
    inputs: list[Port]
    outputs: list[Port]
    weights: dict[str, Constant]
    data_files: list[Path]  # that hold external data

    @property
    def opset(self) -> int:
        return _opset(self.proto)

    @property
    def symbols(self) -> list[str]:
        """The inputs' symbolic dimensions."""
        dims = (dim for port in self.inputs for dim in port.dims or ())
        return list(dict.fromkeys(dim for dim in dims if dim and isinstance(dim, str)))


def load(path: Path) -> Model:
    with reading(path):
        status = path.stat()
    return _load(path.absolute(), status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=1)
def _load(path: Path, *version: int) -> Model:
    """A sweep builds one model again and again, so the last is kept while its file is unchanged."""
    with reading(path):
        whole = onnx.load(path, format="protobuf", load_external_data=False)
        _check_structure(whole)
        tensors = {tensor.name: tensor for tensor in whole.graph.initializer}
        files = {
            _data_file(each, path.parent) for each in tensors.values() if uses_external_data(each)
        }
        return Model(
            path=path,
            proto=_without_weights(whole),
            inputs=[_port(each) for each in whole.graph.input if each.name not in tensors],
            outputs=[_port(each) for each in whole.graph.output],
            weights={name: constant_of(tensor, path.parent) for name, tensor in tensors.items()},
            data_files=sorted(files),
        )


def constant_of(tensor: onnx.TensorProto, folder: Path) -> Constant:
    if min(tensor.dims, default=0) < 0:
        raise TileflowError(f"{tensor.name!r} has the shape {list(tensor.dims)}")
    file = _data_file(tensor, folder) if uses_external_data(tensor) else None
    is_absent = file is not None and not file.exists()

    def read() -> np.ndarray:
        if file and not file.exists():
            raise TileflowError(
                f"the model's weights are in {file}, which is not there; without them it can only "
                "be planned (--no-values)"
            )
        with reading(f"the weights {tensor.name!r}"):
            # Reading external data puts it in the tensor, which would then hold it for good.
            return numpy_helper.to_array(deepcopy(tensor) if file else tensor, str(folder))

    dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    return Constant(tuple(tensor.dims), dtype, read, is_absent)


def _data_file(tensor: onnx.TensorProto, folder: Path) -> Path:
    location = {entry.key: entry.value for entry in tensor.external_data}.get("location", "")
    if not (folder / location).resolve().is_relative_to(folder.resolve()):
        raise TileflowError(
            f"{tensor.name!r} is stored in {location!r}, but only the model's folder is read"
        )
    return folder / location


def _port(value: onnx.ValueInfoProto) -> Port:
    kind = value.type.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(kind.elem_type) if kind.elem_type else None
    is_fixed = [dim.HasField("dim_value") and dim.dim_value >= 0 for dim in kind.shape.dim]
    dims = [
        dim.dim_value if fixed else dim.dim_param
        for dim, fixed in zip(kind.shape.dim, is_fixed, strict=True)
    ]
    return Port(value.name, dtype, tuple(dims) if kind.HasField("shape") else None)


def _opset(proto: onnx.ModelProto) -> int:
    versions = (each.version for each in proto.opset_import if each.domain in STANDARD_DOMAINS)
    return max(versions, default=0)


def _check_structure(proto: onnx.ModelProto) -> None:
    """Refuse what the libraries that come next would take long over, or crash on."""
    graph, newest = proto.graph, onnx.defs.onnx_opset_version()
    _check_texts(proto)
    if not graph.output or not proto.opset_import:
        raise ValueError("it is not a whole ONNX model, since it lacks outputs or an opset")
    if _opset(proto) > newest:
        raise ValueError(f"its opset is {_opset(proto)}, and the onnx package knows up to {newest}")
    if (nodes := _inlined_size(proto)) > MOST_NODES:
        raise ValueError(f"it has {nodes:,} nodes, and the limit is {MOST_NODES:,}")
    _check_port_names(graph)
    made = {"", *(each.name for each in (*graph.input, *graph.initializer))}
    for node in graph.node:
        if unmade := set(node.input) - made:
            raise ValueError(
                f"the {node.op_type} node {node.name!r} reads {min(unmade)!r} before anything has "
                "made it, so the graph is cyclic, incomplete or out of order"
            )
        if twice := set(node.output) & made - {""}:
            raise ValueError(f"{min(twice)!r} is made twice")
        made.update(node.output)
    if unmade := {each.name for each in graph.output} - made:
        raise ValueError(f"nothing makes the output {min(unmade)!r}")


def _check_texts(message: Any) -> None:
    """The library gives a text that is not UTF-8 as bytes."""
    if isinstance(message, onnx.TensorProto):  # listing its fields would copy its data
        texts, parts = [message.name], list(message.external_data)
    else:
        texts, parts = [], []
        for field, value in message.ListFields():
            is_single = isinstance(value, str | bytes) or hasattr(value, "ListFields")
            if field.type in (field.TYPE_STRING, field.TYPE_MESSAGE):
                found: list[Any] = texts if field.type == field.TYPE_STRING else parts
                found += [value] if is_single else value
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("it is damaged, since a name in it is not text")
    for part in parts:
        _check_texts(part)


def _check_port_names(graph: onnx.GraphProto) -> None:
    weights = {each.name for each in graph.initializer}
    for names in {x.name for x in graph.input} - weights, {x.name for x in graph.output}:
        if "" in names:
            raise ValueError("one of its inputs or outputs has no name")
        if len({name.replace("/", ".") for name in names}) < len(names):
            raise ValueError("two of its inputs or outputs differ only by a slash and a full stop")


def _inlined_size(proto: onnx.ModelProto) -> int:
    calls = {(each.domain, each.name): list(_calls(each)) for each in proto.functions}
    sizes: dict[tuple[str, str], int] = {}
    try:
        for name in TopologicalSorter(calls).static_order():
            sizes[name] = sum(sizes[callee] for callee in calls[name]) if name in calls else 1
    except CycleError as error:
        raise ValueError(f"its function {error.args[1][0][1]!r} is cyclic") from None
    return sum(sizes.get(callee, 1) for callee in _calls(proto.graph))


def _calls(body: onnx.GraphProto | onnx.FunctionProto) -> Iterator[tuple[str, str]]:
    for node in body.node:
        yield node.domain, node.op_type
        for attribute in node.attribute:
            for graph in *attribute.graphs, *([attribute.g] if attribute.HasField("g") else []):
                yield from _calls(graph)


def _without_weights(whole: onnx.ModelProto) -> onnx.ModelProto:
    """The model with its functions inlined, and its large weights declared as inputs."""
    graph = whole.graph
    inputs = {each.name: each for each in graph.input}
    small = []
    for tensor in graph.initializer:
        inputs[tensor.name] = helper.make_tensor_value_info(
            tensor.name, tensor.data_type, tensor.dims
        )
        if math.prod(tensor.dims) <= SMALL and not uses_external_data(tensor):
            small.append(tensor)
    bare = helper.make_graph(graph.node, "model", list(inputs.values()), graph.output, small)
    proto = helper.make_model(bare, opset_imports=whole.opset_import, functions=whole.functions)
    return onnx.inliner.inline_local_functions(proto) if whole.functions else proto


@lru_cache(maxsize=1)
def _converted(serialised: bytes) -> onnx.ModelProto:
    proto = onnx.load_from_string(serialised)
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = proto.ir_version, {"": _opset(proto)}
    for node in proto.graph.node:
        onnx.checker.check_node(node, context)
        _drop_unused_pad_value(node)
    for output in proto.graph.output:  # a stale declaration would stop the converter's inference
        output.type.tensor_type.ClearField("shape")
    return onnx.version_converter.convert_version(proto, LEAST_OPSET)


def _drop_unused_pad_value(node: onnx.NodeProto) -> None:
    """The converter fails on a Pad that has a value which its mode does not use."""
    attributes = {each.name: each for each in node.attribute}
    has_both = node.op_type == "Pad" and {"mode", "value"} <= attributes.keys()
    if has_both and attributes["mode"].s != b"constant":
        node.attribute.remove(attributes["value"])


def recent_form(model: Model) -> tuple[onnx.ModelProto, int]:
    """The model's graph in an opset that the importer reads, and that opset."""
    with reading(model.path):
        is_recent = model.opset >= LEAST_OPSET
        proto = model.proto if is_recent else _converted(model.proto.SerializeToString())
        return spelt_out(proto), max(model.opset, LEAST_OPSET)
