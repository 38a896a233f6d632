"""Faulty models and inputs are refused before any work, with the cause."""

import numpy as np
import onnx
import pytest

import tileflow as tfl

PRODUCT = "(float[n, 4] x) => (float[n, 400] y) { y = MatMul(x, w) }"
W = np.ones((4, 400))


def assert_refused(path, message, inputs=None, **parameters):
    with pytest.raises(tfl.TileflowError, match=message):
        tfl.run(path, inputs, tiles=4, scheduler="sync", **parameters)


def test_a_file_that_is_torn_anywhere_or_missing(saved):
    path = saved(PRODUCT, w=W)
    whole = path.read_bytes()
    for length in *range(0, len(whole), 97), *range(len(whole) - 12, len(whole)):
        path.write_bytes(whole[:length])
        assert_refused(path, "cannot read")
    assert_refused(path.with_name("absent.onnx"), "absent.onnx")


def test_unsupported_operators_are_all_listed(saved):
    path = saved(
        """(float[4, 4] x) => (float y) {
            [first] a = Tan(x)
            [second] b = own.Mine(a)
            [third] c = Tan(b)
            [fourth] y = Det(c)
            [unused] z = Cosh(x)
        }"""
    )
    assert_refused(path, "\n  Det: 'fourth'\n  Tan: 'first', 'third'\n  own.Mine: 'second'$")


def test_cycles_among_nodes_and_among_functions(saved):
    nodes = "(float[4] x) => (float[4] y) { a = Add(x, y) y = Relu(a) }"
    assert_refused(saved(nodes), "reads 'y' before anything has made it, so the graph is cyclic")
    function = '<domain: "own", opset_import: ["own" : 1]> f (a) => (b) { b = own.f(a) }'
    call = "(float[4] x) => (float[4] y) { y = own.f(x) }"
    assert_refused(saved(call, functions=function), "its function 'f' is cyclic")


def test_functions_that_double_at_each_level(saved):
    header = '<domain: "own", opset_import: ["" : 18, "own" : 1]>'
    levels = [f"f{k} (a) => (c) {{ b = own.f{k + 1}(a) c = own.f{k + 1}(b) }}" for k in range(40)]
    functions = "".join(header + each for each in [*levels, "f40 (a) => (b) { b = Relu(a) }"])
    path = saved("(float[4] x) => (float[4] y) { y = own.f0(x) }", functions=functions)
    assert_refused(path, "it has 1,099,511,627,776 nodes, and the limit is")


@pytest.mark.parametrize(
    "body",
    [
        "big = ConstantOfShape(huge) y = Add(x, big)",
        "y = Expand(x, huge)",
        "y = Pad(x, pads)",
        "r = Range(zero, end, one) big = Cast<to = 1>(r) y = Add(x, big)",
        "big = ConstantOfShape(huge) total = ReduceSum(big) y = Add(x, total)",
        "r = Range(zero, end, one) most = ReduceMax(r) y = Expand(x, most)",
    ],
)
def test_absurd_sizes(saved, body):
    numbers = {"huge": [10**7, 10**7], "pads": [0, 10**13], "zero": 0, "one": 1, "end": 10**13}
    path = saved(f"(float[1] x) => (float[a, b] y) {{ {body} }}", **numbers)
    assert_refused(path, "does not fit|the limit is|cannot be known before a run")


def test_an_absurd_batch(saved):
    path = saved(PRODUCT, w=W)
    assert_refused(path, "does not fit", batch=10**9)
    assert_refused(path, "does not fit", {"x": np.ones((1, 4))}, batch=10**9)


def test_wrong_shapes_in_the_model_and_in_its_inputs(saved):
    assert_refused(saved(PRODUCT, w=W[:3]), r"MatMul node 'y'.*shapes \[1, 4\], \[3, 400\]")
    assert_refused(saved(PRODUCT, w=W), r"x must be \[n, 4\], not \[2, 5\]", {"x": np.ones((2, 5))})
    reshape = saved("(float[3, 4] x) => (float[5, 2] y) { y = Reshape(x, shape) }", shape=[5, 2])
    assert_refused(reshape, "Reshape node 'y'")
    assert_refused(reshape, "batch=2, but the model's inputs have no symbolic first", batch=2)
    pair = saved("(float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }")
    assert_refused(pair, "n is 2, but 3 in b", {"a": np.ones(2), "b": np.ones(3)})


def test_weights_that_are_shorter_than_their_shape(saved):
    path = saved(PRODUCT, w=W)
    model = onnx.load(path)
    model.graph.initializer[0].raw_data = bytes(100)
    onnx.save(model, path)
    assert_refused(path, "cannot read the weights 'w'")


@pytest.mark.parametrize("location", ["../weights.bin", "link.bin"])
def test_data_outside_the_models_folder(saved, tmp_path, location):
    model, folder = onnx.load(saved(PRODUCT, w=W)), tmp_path / "model"
    weights = model.graph.initializer[0]
    (tmp_path / "weights.bin").write_bytes(weights.raw_data)
    folder.mkdir()
    (folder / "link.bin").symlink_to(tmp_path / "weights.bin")
    weights.ClearField("raw_data")
    weights.data_location = weights.EXTERNAL
    weights.external_data.add(key="location", value=location)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    assert_refused(folder / "model.onnx", "only the model's folder is read")


def test_indices_out_of_range(saved):
    table = {"table": np.ones((7, 4)), "five": 5}
    direct = saved("(int64[2] ids) => (float[2, 4] y) { y = Gather(table, ids) }", **table)
    for index in 7, -8, 2**40:
        assert_refused(direct, rf"ids\[1\] is {index}, which is out", {"ids": np.array([0, index])})
    assert_refused(direct, "numbers that are not whole", {"ids": np.array([0, 0.5])})
    text = "(int64[2] ids) => (float[2, 4] y) { k = Add(ids, five) y = Gather(table, k) }"
    assert_refused(saved(text, **table), "out of range", {"ids": np.array([0, 2])})


def test_a_file_with_any_byte_changed_runs_or_is_refused(saved):
    path = saved(
        '(float[n, 2] x) => (float[n, 2] y) { ["/a/b"] h = MatMul(x, w) y = Softmax<axis = 1>(h) }',
        w=np.eye(2),
    )
    whole, refusals = path.read_bytes(), 0
    for place in range(len(whole)):
        flipped = path.with_name(f"flipped{place}.onnx")
        flipped.write_bytes(whole[:place] + bytes([whole[place] ^ 0x80]) + whole[place + 1 :])
        try:
            tfl.build(flipped, tiles=4)
        except tfl.TileflowError:
            refusals += 1
    assert refusals > len(whole) / 2


def test_what_would_be_misread(saved):
    pair = '(float[2] "a/b", float[2] "a.b") => (float[2] y) { y = Sub("a/b", "a.b") }'
    assert_refused(saved(pair), "differ only by a slash and a full stop")
    assert_refused(saved('(float[2] x) => (float[2] "") { y = Neg(x) }'), "outputs has no name")
    narrow = "(uint8[2] a, uint8[2] b) => (uint8[2] y) { y = Sub(a, b) }"
    assert_refused(saved(narrow), "arithmetic on uint8 is not supported")
    grown = "(float[1] x) => (float[1] y) { c = ConstantOfShape(n) t = ReduceSum(c) y = Add(x, t) }"
    assert_refused(saved(grown, n=[2**28]), "the limit is 134,217,728")
