"""Where a model has its samples, which matters once a batch is cut into micro-batches."""

import warnings
from dataclasses import replace

import onnx

from tileflow import TileflowError, TileflowWarning
from tileflow.models.inputs import Port, batch_symbol
from tileflow.models.networks import Network

OPEN_SIZE = ""  # as a dimension of a port
# These may hide the batch in another axis, or read only its size, and still keep the samples apart.
_RESHAPING = {"Flatten", "Reshape", "Shape", "Size"}
_ALONG_AN_AXIS = {"LogSoftmax", "Softmax"}


def batched_ports(network: Network, ports: list[Port]) -> list[Port]:
    """A model's inputs. If their batch is fixed, training takes that as its micro-batch."""
    if batch_symbol(ports) is not None:
        return ports
    fixed = next((port.dims[0] for port in ports if port.dims), None)
    if not network.options.is_training or not isinstance(fixed, int):
        network.require_whole_batch()
        return ports
    network.batch = fixed * network.micro_batches
    if network.options.batch not in (None, network.batch):
        raise TileflowError(
            f"the model's batch is fixed at {fixed}, which is therefore the micro-batch, so batch "
            f"must be {network.batch:,} and not {network.options.batch:,}; change accumulate, or "
            "export the model with a dynamic batch"
        )
    return [_with_open_batch(port, fixed) for port in ports]


def _with_open_batch(port: Port, fixed: int) -> Port:
    if port.dims and port.dims[0] == fixed:
        return replace(port, dims=(OPEN_SIZE, *port.dims[1:]))
    return port


def warn_if_samples_mix(proto: onnx.ModelProto, symbol: str) -> None:
    """Name the first node that combines samples, as far as ONNX's inference can follow them."""
    graph = onnx.shape_inference.infer_shapes(proto).graph
    dims = {each.name: _dims(each) for each in (*graph.input, *graph.value_info, *graph.output)}
    for node in graph.node:
        if _mixes_samples(node, dims, symbol):
            warnings.warn(
                f"the {node.op_type} that makes {node.output[0]!r} combines samples, but sees only "
                "one micro-batch at a time, so the results depend on ipus and accumulate; "
                "parallel=model with accumulate=1 keeps the batch whole",
                TileflowWarning,
                stacklevel=2,
            )
            return


def _dims(value: onnx.ValueInfoProto) -> list[int | str] | None:
    """Its sizes and symbols, unless any is unknown."""
    tensor = value.type.tensor_type
    dims = [dim.dim_value or dim.dim_param for dim in tensor.shape.dim]
    is_known = all(dim and not str(dim).startswith("unk__") for dim in dims)
    return dims if tensor.HasField("shape") and is_known else None


def _mixes_samples(
    node: onnx.NodeProto, dims: dict[str, list[int | str] | None], symbol: str
) -> bool:
    """It does if its result has lost the samples' axis or has two, or if it works along that."""
    has_samples = any(symbol in (dims.get(name) or ()) for name in node.input)
    result = dims.get(node.output[0])
    if not has_samples or result is None or node.op_type in _RESHAPING:
        return False
    if node.op_type in _ALONG_AN_AXIS:
        axis = next((each.i for each in node.attribute if each.name == "axis"), -1)
        return result[axis] == symbol
    has_other_symbols = any(isinstance(dim, str) and dim != symbol for dim in result)
    return result.count(symbol) > 1 or (symbol not in result and not has_other_symbols)
