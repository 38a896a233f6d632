"""From an ONNX model to operations, in stages that each have a module.

1. `roles` says which nodes the tiles must run, and refuses those that they cannot.
2. `inputs` settles the inputs' shapes.
3. `folding` works out all other shapes, and the constants.
4. `fusions` puts single nodes in the place of some spelt-out ones.
5. `operators` turns each node that is left into calls of kernels.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tileflow import Tensor, TileflowError
from tileflow.models import inputs
from tileflow.models.constants import Constant
from tileflow.models.expansion import SPELT_OUT
from tileflow.models.files import Model, constant_of, recent_form
from tileflow.models.folding import folded
from tileflow.models.fusions import fuse
from tileflow.models.inputs import Port
from tileflow.models.networks import Network
from tileflow.models.nodes import NodeGraph, Value, blaming
from tileflow.models.operators import OPERATORS, NodeCall
from tileflow.models.roles import Roles

PASSING_INDICES_ON = "Cast", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"


def import_model(
    network: Network, model: Model, arrays: Mapping[str, Any], symbols: Mapping[str, int]
) -> inputs.InputSizes:
    """Add a model to a network's graph. `arrays` has any inputs that were given, by label."""
    input_names = [port.name for port in model.inputs]
    Roles.of(model.proto.graph, input_names).refuse_unsupported(also=SPELT_OUT)
    proto, opset = recent_form(model)
    roles = Roles.of(proto.graph, input_names)
    roles.refuse_unsupported()

    given = {label: inputs.given_array(label, values) for label, values in arrays.items()}
    sizes = inputs.InputSizes(model.inputs, given, network.options.batch, symbols)
    # Converting an opset may add constants of its own.
    added = {each.name: constant_of(each, model.path.parent) for each in proto.graph.initializer}
    values = {name: Value.constant(each) for name, each in (added | model.weights).items()}
    for port in model.inputs:
        values[port.name] = _input_value(network, port, sizes, given, port.name in roles.deciding)

    nodes = fuse(folded(model, roles, opset, values))
    on_tiles = (port for port in model.inputs if port.name in roles.on_tiles)
    tensors = {port.name: _input_tensor(network, nodes, port) for port in on_tiles}
    _add_nodes(network, nodes, tensors)
    for port in {port.name: port for port in model.outputs}.values():
        _add_output(network, port, nodes.values[port.name], tensors, sizes.symbols)
    return sizes


def _input_value(
    network: Network,
    port: Port,
    sizes: inputs.InputSizes,
    given: Mapping[str, np.ndarray],
    is_deciding: bool,
) -> Value:
    shape = sizes.shapes[port.name]
    if port.dtype is None or (port.dtype.kind not in "biuf" and port.dtype.name != "bfloat16"):
        raise TileflowError(f"the input {port.label} is no tensor of real numbers or booleans")
    network.graph.expect(int(np.prod(shape, dtype=float)))
    if port.label not in given:
        if is_deciding:
            raise TileflowError(f"the input {port.label} decides a shape, so it must be given")
        return Value(shape, port.dtype)
    array = given[port.label]
    if sizes.is_batched(port):
        array = inputs.with_batch(port.label, array, shape[0])
    if is_deciding:
        array = array.astype(port.dtype)
    return Value(shape, port.dtype, Constant.of(array))


def _input_tensor(network: Network, nodes: NodeGraph, port: Port) -> Tensor:
    value, graph = nodes.values[port.name], network.graph
    is_narrow = value.dtype.kind in "iu" and value.dtype.itemsize == 1
    dtype = value.dtype if is_narrow else network.held_type(value.dtype)
    limit = _index_limit(nodes, port.name) if dtype.kind in "iu" else None
    if value.known is None:
        values = inputs.random_input(port.label, value.shape, dtype, graph.seed, limit)
        return graph.input(port.label, values)
    if limit is not None:
        inputs.check_indices(port.label, value.known.array(), limit)
    return graph.input(port.label, inputs.as_held(port.label, value.known.array(), dtype))


def _index_limit(nodes: NodeGraph, name: str) -> int | None:
    """The length of the shortest axis that an input indexes, if it is used for that as it is."""
    same, limits = {name}, []
    for node in nodes.nodes:
        if node.operator in PASSING_INDICES_ON and node.inputs[0] in same:
            same.update(node.outputs)
        elif node.operator in ("Gather", "GatherElements") and node.inputs[1] in same:
            limits.append(nodes.values[node.inputs[0]].shape[node.attributes.get("axis", 0)])
    return min(limits, default=None)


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
