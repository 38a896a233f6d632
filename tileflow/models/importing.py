"""From an ONNX model to operations, in stages that each have a module.

1. `roles` says which nodes the tiles must run, and refuses those that they cannot.
2. `inputs` settles the inputs' shapes.
3. `folding` works out all other shapes, and the constants.
4. `fusions` puts single nodes in the place of some spelt-out ones.
5. `operators` turns each node that is left into calls of kernels.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tileflow import Graph, Tensor, TileflowError
from tileflow.models import inputs
from tileflow.models.constants import Constant, Training
from tileflow.models.expansion import SPELT_OUT
from tileflow.models.files import Model, constant_of, recent_form
from tileflow.models.folding import folded
from tileflow.models.fusions import fuse
from tileflow.models.inputs import Port
from tileflow.models.networks import Network
from tileflow.models.nodes import Node, NodeGraph, Value, blaming
from tileflow.models.operators import OPERATORS, NodeCall
from tileflow.models.roles import Roles
from tileflow.models.sample_axes import batched_ports, warn_if_samples_mix

PASSING_VALUES_ON = {
    "Cast", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze",
}  # fmt: skip


def import_model(
    network: Network, model: Model, arrays: Mapping[str, Any], symbols: Mapping[str, int]
) -> inputs.InputSizes:
    """Add a model to a network's graph. `arrays` has any inputs that were given, by label."""
    input_names = [port.name for port in model.inputs]
    weights = _marked_for_training(model) if network.options.is_training else model.weights
    trained = [name for name, w in weights.items() if w.training]
    Roles.of(model.proto.graph, input_names, trained).refuse_unsupported(also=SPELT_OUT)
    proto, opset = recent_form(model)
    roles = Roles.of(proto.graph, input_names, trained)
    roles.refuse_unsupported()

    model = replace(model, inputs=batched_ports(network, model.inputs))
    ports = (port for port in model.inputs if port.label in arrays)
    given = {x.label: inputs.given_array(x.label, arrays[x.label], x.dims) for x in ports}
    sizes = inputs.InputSizes(model.inputs, given, network.micro_batch, symbols)
    network.batch_name = sizes.batch_symbol
    if sizes.batch_symbol and network.micro_batches > 1:
        warn_if_samples_mix(proto, sizes.batch_symbol)
    # Converting an opset may add constants of its own.
    added = {each.name: constant_of(each, model.path.parent) for each in proto.graph.initializer}
    values = {name: Value.constant(each) for name, each in (added | weights).items()}
    for port in model.inputs:
        network.graph.expect(math.prod(sizes.shapes[port.name]))
        is_deciding = port.name in roles.deciding
        values[port.name] = _input_value(port, sizes, given.get(port.label), is_deciding)

    nodes = fuse(folded(model, roles, opset, values))
    tensors = {
        port.name: _input_tensor(
            network, nodes, port, given.get(port.label), sizes.is_batched(port)
        )
        for port in model.inputs
        if port.name in roles.on_tiles
    }
    _settle_later_inputs(network.graph, model, roles, tensors)
    _add_nodes(network, nodes, tensors)
    for port in {port.name: port for port in model.outputs}.values():
        _add_output(network, port, nodes.values[port.name], tensors, sizes.symbols)
    return sizes


def _marked_for_training(model: Model) -> dict[str, Constant]:
    """The weights, of which those that are floats and have an axis are trained."""
    norms = (node for node in model.proto.graph.node if node.op_type == "BatchNormalization")
    statistics = {name for node in norms for name in node.input[3:]}
    return {
        name: replace(w, training=Training(name, name in statistics))
        if w.ndim and w.dtype.kind not in "biu"
        else w
        for name, w in model.weights.items()
    }


def _input_value(
    port: Port, sizes: inputs.InputSizes, given: np.ndarray | None, is_deciding: bool
) -> Value:
    shape = sizes.shapes[port.name]
    if port.dtype is None or (port.dtype.kind not in "biuf" and port.dtype.name != "bfloat16"):
        raise TileflowError(f"the input {port.label} is no tensor of real numbers or booleans")
    if not is_deciding:
        return Value(shape, port.dtype)
    if given is None:
        raise TileflowError(f"the input {port.label} decides a shape, so it must be given")
    if sizes.is_batched(port):
        given = inputs.with_batch(port.label, given, shape[0])
    return Value(shape, port.dtype, Constant.of(given.astype(port.dtype)))


def _input_tensor(
    network: Network, nodes: NodeGraph, port: Port, given: np.ndarray | None, is_batched: bool
) -> Tensor:
    value = nodes.values[port.name]
    is_narrow = value.dtype.kind in "iu" and value.dtype.itemsize == 1
    dtype = value.dtype if is_narrow else network.held_type(value.dtype)
    uses = _uses(nodes, port.name)
    if dtype.kind == "f" and any(network.is_kept_wide(x.scope, x.operator) for x, _ in uses):
        dtype = np.dtype(np.float32)
    limit = _index_limit(nodes, uses) if dtype.kind in "iu" else None
    return network.input(port.label, given, value.shape, dtype, limit=limit, is_batched=is_batched)


def _uses(nodes: NodeGraph, name: str) -> list[tuple[Node, int]]:
    """The nodes that read an input's values as they are, each with its position as an operand."""
    same, uses = {name}, []
    for node in nodes.nodes:
        uses += [(node, k) for k, operand in enumerate(node.inputs) if operand in same]
        if node.operator in PASSING_VALUES_ON and node.inputs[0] in same:
            same.update(node.outputs)
    return uses


def _index_limit(nodes: NodeGraph, uses: list[tuple[Node, int]]) -> int | None:
    """The length of the shortest axis that some uses index, if any does."""
    lookups = (x for x, k in uses if x.operator in ("Gather", "GatherElements") and k == 1)
    lengths = (nodes.values[x.inputs[0]].shape[x.attributes.get("axis", 0)] for x in lookups)
    return min(lengths, default=None)


def _settle_later_inputs(
    graph: Graph, model: Model, roles: Roles, tensors: Mapping[str, Tensor]
) -> None:
    """A later run of the plan may give an input that is never read, and none that decided it."""
    for port in model.inputs:
        if port.name in roles.deciding and port.name in tensors:
            graph.freeze(tensors[port.name])
        elif port.name not in roles.deciding and port.name not in tensors:
            graph.prepared_inputs(_no_inputs, {port.label: None})


def _no_inputs(unread: Any) -> dict[str, Any]:
    return {}


def _add_nodes(network: Network, nodes: NodeGraph, tensors: dict[str, Tensor]) -> None:
    readers = nodes.readers()
    for node in nodes.nodes:
        with blaming(node.operator, node.name), network.layer(node.scope, node.operator):
            call = NodeCall(network, node, nodes, tensors)
            results = OPERATORS[node.operator].add(call)
            results = [results] if isinstance(results, Tensor) else list(results)
            if lacking := [name for name in node.outputs[len(results) :] if name and readers[name]]:
                raise TileflowError(f"its output {lacking[0]!r} is not supported")
            for name, result in zip(node.outputs, results, strict=False):
                if name and result.shape != nodes.values[name].shape:
                    shapes = list(result.shape), list(nodes.values[name].shape)
                    raise TileflowError(
                        "it gives the shape {}, where ONNX infers {}".format(*shapes)
                    )
                tensors[name] = result


def _add_output(
    network: Network,
    port: Port,
    value: Value,
    tensors: Mapping[str, Tensor],
    symbols: Mapping[str, int],
) -> None:
    """Its dimensions have the names that the model's inputs have for them."""
    if value.is_constant and value.known:
        tensor = network.weight(f"{port.label} (constant)", value.known)
    else:
        tensor = tensors[port.name]
    dims = [f"{port.label}_dim_{axis}" for axis in range(tensor.ndim)]
    for axis, dim in enumerate(port.dims[: tensor.ndim] if port.dims else ()):
        is_symbol = isinstance(dim, str) and dim.isidentifier() and dim not in dims
        if is_symbol and symbols.get(str(dim)) == tensor.shape[axis]:
            dims[axis] = str(dim)
    network.graph.output(port.label, tensor.labelled(dims))
