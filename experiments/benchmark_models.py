"""The speed of whole networks on a GC200, as ratios to ONNX Runtime on the same two cores.

    python experiments/benchmark_models.py [resnet] [layers] [training] [MODEL.onnx]...

`resnet` is the built-in ResNet-50. Models run at batch 1, in half in tileflow and as they are in
ONNX Runtime. A file whose external data is absent gets random weights, in a temporary folder.
"""

import math
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

CORES = 2
if hasattr(os, "sched_setaffinity"):  # before Dask counts the cores
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])

import numpy as np  # noqa: E402
import onnx  # noqa: E402
import onnxruntime  # noqa: E402
from benchmark import main, peak_megabytes, rng, timed  # noqa: E402
from onnx import helper, numpy_helper  # noqa: E402

import tileflow as tfl  # noqa: E402


def random_weights(shape, dtype=np.float32):
    """They keep the size of a convolution's activations. Vectors are positive, as variances are."""
    if len(shape) < 2:
        return rng.uniform(0.01, 0.1, shape).astype(dtype)
    return (rng.standard_normal(shape, np.float32) / math.sqrt(math.prod(shape[1:]))).astype(dtype)


def with_weights(path, folder):
    """The model itself if it has its weights, and otherwise a copy that has random ones."""
    model = onnx.load(path, load_external_data=False)
    external = [tensor for tensor in model.graph.initializer if tensor.external_data]
    places = [{entry.key: entry.value for entry in tensor.external_data} for tensor in external]
    if all((path.parent / place["location"]).exists() for place in places):
        return path
    copy = folder / "model.onnx"
    with (folder / "weights").open("wb") as file:
        for tensor in external:
            values = random_weights(tuple(tensor.dims), dtype_of(tensor.data_type))
            place = {"location": "weights", "offset": file.tell(), "length": values.nbytes}
            file.write(values.tobytes())
            del tensor.external_data[:]
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
    copy.write_bytes(model.SerializeToString())
    return copy


def dtype_of(element_type):
    return helper.tensor_dtype_to_np_dtype(element_type)


def example_inputs(model):
    """Random floats, and ones for indices and masks. Every symbolic dimension is 1."""
    weights, inputs = {tensor.name for tensor in model.graph.initializer}, {}
    for port in (each for each in model.graph.input if each.name not in weights):
        shape = [dim.dim_value or 1 for dim in port.type.tensor_type.shape.dim]
        dtype = dtype_of(port.type.tensor_type.elem_type)
        values = rng.standard_normal(shape) if dtype.kind == "f" else np.ones(shape)
        inputs[port.name] = values.astype(dtype)
    return inputs


def resnet50_for_onnx_runtime():
    """The layers of the built-in `resnet`, with weights of its own."""
    nodes, weights = [], []

    def node(operator, *inputs, **attributes):
        nodes.append(helper.make_node(operator, inputs, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def weight(*shape):
        weights.append(numpy_helper.from_array(random_weights(shape), f"w{len(weights)}"))
        return weights[-1].name

    def convolution(x, inputs, outputs, kernel=1, stride=1):
        w, bias = weight(outputs, inputs, kernel, kernel), weight(outputs)
        return node("Conv", x, w, bias, strides=[stride] * 2, pads=[kernel // 2] * 4)

    x, channels = node("Relu", convolution("image", 3, 64, 7, 2)), 64
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, blocks in enumerate([3, 4, 6, 3]):
        for block in range(blocks):
            width, stride = 64 * 2**stage, 2 if stage and not block else 1
            y = node("Relu", convolution(x, channels, width))
            y = node("Relu", convolution(y, width, width, 3, stride))
            y = convolution(y, width, 4 * width)
            shortcut = x if block else convolution(x, channels, 4 * width, 1, stride)
            x, channels = node("Relu", node("Add", y, shortcut)), 4 * width
    x = node("Flatten", node("GlobalAveragePool", x))
    logits = node("Gemm", x, weight(1000, channels), weight(1000), transB=1)

    port = partial(helper.make_tensor_value_info, elem_type=onnx.TensorProto.FLOAT)
    ports = [port("image", shape=[1, 3, 224, 224])], [port(logits, shape=[1, 1000])]
    graph = helper.make_graph(nodes, "resnet50", *ports, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def onnx_runtime_seconds(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    timed(lambda: session.run(None, inputs), 3)
    return timed(lambda: session.run(None, inputs), 21)


def measure(workload, inputs):
    """The warm seconds of each stage, and the peak memory of a plan with two runs."""

    def planned():
        return tfl.build(workload, inputs).plan()

    plan = planned()
    timed(partial(plan.run, progress=False), 2)
    peak = peak_megabytes()
    seconds = {
        "build and plan": timed(planned, 3),
        "a planned run": timed(partial(plan.run, progress=False), 5),
        "a new plan's first run": timed(partial(planned().run, progress=False), 1),
        "a run with errors": timed(partial(plan.run, progress=False, errors=True), 1),
    }
    return seconds, peak


def report(title, seconds, baseline, peak, model_bytes):
    print(f"{title}\n  {'ONNX Runtime':24}{baseline:7.3f} s")
    for stage, taken in seconds.items():
        print(f"  {stage:24}{taken:7.3f} s  {taken / baseline:.0f} times as long")
    print(f"  {'peak memory':24}{peak:7.0f} MB, for a model of {model_bytes / 1e6:.0f} MB")


def weight_bytes(model):
    tensors = model.graph.initializer
    return sum(math.prod(each.dims) * dtype_of(each.data_type).itemsize for each in tensors)


def resnet():
    seconds, peak = measure("resnet", None)
    model = resnet50_for_onnx_runtime()
    baseline = onnx_runtime_seconds(model.SerializeToString(), example_inputs(model))
    report("the built-in ResNet-50", seconds, baseline, peak, weight_bytes(model))


def onnx_file(name):
    with tempfile.TemporaryDirectory() as folder:
        path = with_weights(Path(name), Path(folder))
        model = onnx.load(path, load_external_data=False)
        inputs, model_bytes = example_inputs(model), weight_bytes(model)
        del model
        labelled = {port.replace("/", "."): values for port, values in inputs.items()}
        seconds, peak = measure(str(path), labelled)
        report(name, seconds, onnx_runtime_seconds(path, inputs), peak, model_bytes)


def layers():
    def plan(count):
        return tfl.build("transformer", layers=count).plan()

    plan(1)
    few, many = (timed(partial(plan, count), 5) for count in (12, 24))
    print("building and planning the built-in transformer")
    print(f"  12 layers take {few:.2f} s and 24 {many:.2f} s, or {many / few:.2f} times as long")


def training():
    def inference():
        return tfl.build("transformer").plan()

    def on_pod():
        pod = {"ipus": 64, "stages": 4, "accumulate": 512, "batch": 8 * 512 * 16}
        return tfl.build("transformer", mode="train", optimizer="adam", **pod).plan()

    assert inference().fits and on_pod().fits
    alone, trained = timed(inference, 5), timed(on_pod, 3)
    print("building and planning BERT-base")
    print(f"  inference on one chip takes {alone:.2f} s")
    print(f"  training on 64, in 4 stages with 512 micro-batches of 8, takes {trained:.2f} s")
    print(f"  that is {trained / alone:.1f} times as long, in {peak_megabytes():.0f} MB")


if __name__ == "__main__":
    files = {name: partial(onnx_file, name) for name in sys.argv[1:] if name.endswith(".onnx")}
    main({"resnet": resnet, "layers": layers, "training": training, **files})
