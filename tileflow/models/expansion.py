"""Operators that tiles run as ONNX itself spells them out, in terms of simpler ones."""

import onnx
import onnx.inliner

from tileflow.models.nodes import label_of

SPELT_OUT = {
    "Attention", "Elu", "PRelu", "ReduceL1", "ReduceLogSum", "RotaryEmbedding", "Selu", "Shrink",
    "Softsign", "ThresholdedRelu",
}  # fmt: skip


def spelt_out(proto: onnx.ModelProto) -> onnx.ModelProto:
    calls = [node for node in proto.graph.node if node.op_type in SPELT_OUT]
    if not calls:
        return proto
    functions = sorted({(node.domain, node.op_type) for node in calls})
    typed = onnx.shape_inference.infer_shapes(proto)  # some bodies depend on their inputs' types
    inlined = onnx.inliner.inline_selected_functions(typed, functions, inline_schema_functions=True)
    own_values = {name for node in proto.graph.node for name in (*node.input, *node.output)}
    _name_after_calls(inlined.graph, calls, own_values)
    return inlined


def _name_after_calls(
    graph: onnx.GraphProto, calls: list[onnx.NodeProto], own_values: set[str]
) -> None:
    """Give the nodes of each body the name and the scope of its call, which inlining has lost."""
    call_of = {name: call for call in calls for name in call.output if name}
    for node in reversed(graph.node):
        call = next((call_of[name] for name in node.output if name in call_of), None)
        if call is not None:
            node.name = label_of(call)
            node.metadata_props.extend(call.metadata_props)
            call_of |= dict.fromkeys(set(node.input) - own_values - {""}, call)
