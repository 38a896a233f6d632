"""Imported models give ONNX Runtime's values, with the operations that PopART would run."""

import numpy as np
import onnx
import onnxruntime
import pytest
import xarray as xr
from typer.testing import CliRunner

import tileflow as tfl
from support import assert_bits, assert_run
from tileflow.cli import app
from tileflow.models import files
from tileflow.models.folding import folded
from tileflow.models.fusions import fuse
from tileflow.models.nodes import Value, scope_of
from tileflow.models.roles import Roles

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3, 32)).astype(np.float32)
LAYERS = """(float[batch, 32] x) => (float[batch, 16] y) {
    ["/first/MatMul"] a = MatMul(x, w1)
    ["/first/Relu"] b = Relu(a)
    ["/second/Gemm"] y = Gemm<transB = 1>(b, w2, bias)
}"""
WEIGHTS = {
    "w1": RNG.normal(size=(32, 48)),
    "w2": RNG.normal(size=(16, 48)),
    "bias": RNG.normal(size=16),
}


def run(path, inputs=None, **parameters):
    return tfl.run(path, inputs, **{"tiles": 4, "scheduler": "sync", **parameters})


def assert_as_runtime(path, inputs, **parameters):
    session = onnxruntime.InferenceSession(path)
    result = run(path, inputs, dtype="float32", **parameters)
    assert_run(result)
    for port, expected in zip(session.get_outputs(), session.run(None, inputs), strict=True):
        found = result["outputs"][port.name.replace("/", ".")]
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=2e-5)
    return result


def operators_left(path):
    """Those that the tiles run, of a model whose inputs have fixed shapes."""
    model = files.load(path)
    proto, opset = files.recent_form(model)
    values = {name: Value.constant(each) for name, each in model.weights.items()}
    values |= {port.name: Value(port.dims, port.dtype) for port in model.inputs}
    roles = Roles.of(proto.graph, [port.name for port in model.inputs])
    return [node.operator for node in fuse(folded(model, roles, opset, values)).nodes]


@pytest.mark.parametrize("opset", [9, 13, 18, 21])
def test_layers_run_in_every_opset_with_their_labels(saved, opset):
    result = assert_as_runtime(saved(LAYERS, opset, **WEIGHTS), {"x": X})
    assert result["outputs"]["y"].dims[0] == "batch"
    profile = result["profile"]
    assert profile["samples_per_second"] == pytest.approx(3 / profile["seconds"])
    assert set(result.tileflow.layers(by="scope")["scope"].values) == {"first", "second"}


def test_an_old_softmax_keeps_its_meaning_of_flattening(saved):
    path = saved("(float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Softmax<axis = 1>(x) }", 9)
    assert_as_runtime(path, {"x": X.ravel()[:24].reshape(2, 3, 4)})


def test_shape_arithmetic_is_folded(saved):
    path = saved(
        """(float[3, 32] x) => (float[3, 4, 8] y) {
            shape = Shape(x)
            rows = Gather(shape, zero)
            wanted = Concat<axis = 0>(rows, rest)
            heads = Reshape(x, wanted)
            y = Relu(heads)
        }""",
        zero=[0],
        rest=[4, -1],
    )
    assert operators_left(path) == ["Reshape", "Relu"]
    assert_as_runtime(path, {"x": X})


def test_an_integer_input_decides_a_shape(saved):
    path = saved("(float[3, 32] x, int64[2] shape) => (float[a, b] y) { y = Reshape(x, shape) }")
    assert_as_runtime(path, {"x": X, "shape": np.array([12, 8])})
    with pytest.raises(tfl.TileflowError, match="shape decides a shape, so it must be given"):
        run(path, {"x": X})


NUMBERS = {"half": 0.5, "one": 1.0, "two": 2.0, "three": 3.0, "epsilon": 1e-5, "last": [-1]}
NUMBERS |= {"root2": 2**0.5, "cubic": 0.044715, "slope": (2 / np.pi) ** 0.5}
NUMBERS |= {"gamma": RNG.normal(size=32), "beta": RNG.normal(size=32)}
MEAN_SQUARE = "q = Pow(c, two) v = ReduceMean(q, last) e = Add(v, epsilon) s = Sqrt(e)"
SPELLINGS = [
    ("a = Div(x, root2) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half)", ["Gelu"]),
    ("a = Div(x, root2) b = Erf(a) c = Add(one, b) d = Mul(half, c) y = Mul(x, d)", ["Gelu"]),
    (
        "p = Pow(x, three) k = Mul(p, cubic) s = Add(x, k) a = Mul(s, slope) t = Tanh(a) "
        "g = Add(t, one) h = Mul(x, half) y = Mul(h, g)",
        ["Gelu"],
    ),
    ("s = Sigmoid(x) y = Mul(x, s)", ["Swish"]),
    (
        f"m = ReduceMean(x, last) c = Sub(x, m) {MEAN_SQUARE} n = Div(c, s) g = Mul(n, gamma) "
        "y = Add(g, beta)",
        ["LayerNormalization"],
    ),
    (
        f"c = Relu(x) {MEAN_SQUARE} r = Div(one, s) n = Mul(c, r) y = Mul(gamma, n)",
        ["Relu", "RMSNormalization"],
    ),
    (  # nearly GELU, but with another slope
        "a = Div(x, two) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half)",
        ["Div", "Erf", "Add", "Mul", "Mul"],
    ),
]


@pytest.mark.parametrize(("body", "operators"), SPELLINGS)
def test_spelt_out_functions_are_fused(saved, body, operators):
    path = saved(f"(float[3, 32] x) => (float[3, 32] y) {{ {body} }}", **NUMBERS)
    assert operators_left(path) == operators
    assert_as_runtime(path, {"x": X})


@pytest.mark.parametrize(
    ("outputs", "operators"),
    [("", ["Conv"]), (", float[1, 6, 4, 4] c", ["Conv", "BatchNormalization"])],
)
def test_batch_norm_goes_into_a_convolution_that_nothing_else_reads(saved, outputs, operators):
    rng = np.random.default_rng(1)
    path = saved(
        f"""(float[1, 4, 4, 4] x) => (float[1, 6, 4, 4] y{outputs}) {{
            c = Conv<pads = [1, 1, 1, 1]>(x, w, bias)
            y = BatchNormalization(c, gamma, beta, mean, variance)
        }}""",
        w=rng.normal(size=(6, 4, 3, 3)),
        **{name: rng.uniform(1, 2, 6) for name in ("bias", "gamma", "beta", "mean", "variance")},
    )
    assert operators_left(path) == operators
    assert_as_runtime(path, {"x": X[:2].reshape(1, 4, 4, 4)})


def test_gelu_can_take_the_faster_form(saved):
    text = '(float[3, 32] x) => (float[3, 32] y) {{ y = Gelu<approximate = "{}">(x) }}'
    exact, by_tanh = (saved(text.format(form), 20) for form in ("none", "tanh"))
    changed = run(exact, {"x": X}, gelu="tanh", dtype="float32")["outputs"]["y"]
    assert_bits(changed, assert_as_runtime(by_tanh, {"x": X})["outputs"]["y"])
    assert (changed != assert_as_runtime(exact, {"x": X})["outputs"]["y"]).any()


def test_local_functions_and_attention_are_spelt_out_in_their_scopes(saved):
    function = '<domain: "own", opset_import: ["" : 23]> twice (a) => (b) { b = Add(a, a) }'
    path = saved(
        """(float[1, 2, 6, 8] x) => (float[1, 2, 6, 8] y) {
            q = own.twice(x)
            ["/block/attend/Attention"] y = Attention<is_causal = 1>(q, x, x)
        }""",
        23,
        function,
    )
    layers = assert_as_runtime(path, {"x": X.reshape(1, 2, 6, 8)}).tileflow.layers()
    assert list(layers["scope"].values[layers["operation"] == "softmax"]) == ["block/attend"]


def test_scopes_come_from_both_of_pytorchs_exporters():
    older = onnx.helper.make_node("Relu", ["x"], ["y"], "/layers.0/mlp/Relu")
    newer = onnx.helper.make_node("Relu", ["x"], ["y"], "node_relu")
    scopes = "['', 'layers.0', 'layers.0.mlp', 'relu']"
    onnx.helper.set_metadata_props(newer, {"pkg.torch.onnx.name_scopes": scopes})
    assert (scope_of(older), scope_of(newer)) == ("layers.0/mlp", "layers/0/mlp")


def test_names_with_slashes_and_capitals_are_read_from_a_file(saved, tmp_path):
    path = saved('(float[3, 32] "in/X") => (float[3, 32] "out/Y") { "out/Y" = Neg("in/X") }')
    np.savez(tmp_path / "given.npz", **{"in/X": X, "other": X[:1]})
    for inputs in tmp_path / "given.npz", {"in/X": X}, {"in.X": X}:
        assert_bits(run(path, inputs, dtype="float32")["outputs"]["out.Y"], -X)


def test_half_weights_and_external_data_give_the_same_bits(saved, tmp_path):
    halves = {name: w.astype(np.float16) for name, w in WEIGHTS.items()}
    wide = saved(LAYERS, **{name: w.astype(np.float32) for name, w in halves.items()})
    narrow = onnx.load(saved(LAYERS.replace("float", "float16"), **halves))
    external = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    onnx.save(narrow, tmp_path / "narrow.onnx", **external)
    expected = run(wide, {"x": X})
    assert_run(run(tmp_path / "narrow.onnx", {"x": X}), y=expected["outputs"]["y"])

    (tmp_path / "elsewhere").mkdir()
    alone = (tmp_path / "narrow.onnx").rename(tmp_path / "elsewhere/narrow.onnx")
    planned = run(alone, batch=3, values=False)
    assert planned["profile"]["total_cycles"] == expected["profile"]["total_cycles"]
    with pytest.raises(tfl.TileflowError, match=r"weights.bin, which is not there.*--no-values"):
        run(alone)


def test_tied_weights_are_held_once(saved):
    path = saved(
        """(int64[5] ids) => (float[5, 64] y) {
            a = Gather(table, ids)
            b = Gemm<transB = 1>(a, table)
            c = MatMul(b, table)
            turned = Transpose(table)
            y = MatMul(c, turned)
        }""",
        table=np.random.default_rng(2).normal(size=(64, 32)) / 8,
    )
    assert_as_runtime(path, {"ids": np.array([0, 63, -1, 7, 7])})
    table_bytes = 64 * 32 * 2
    assert table_bytes <= tfl.build(path, tiles=4).input_bytes < 2 * table_bytes


def test_random_inputs_are_valid_and_sized_by_parameters(saved):
    path = saved(
        "(int64[n, Length] ids) => (float[n, Length] y) { y = Gather(table, ids) }",
        table=np.arange(1.0, 8),
    )
    y = run(path, batch=20, **{"dim.length": 5})["outputs"]["y"]
    assert y.sizes == {"n": 20, "Length": 5}
    assert set(y.values.ravel()) == set(range(1, 8))
    with pytest.raises(tfl.TileflowError, match=r"Did you mean 'dim\.length'"):
        run(path, length=5)


def test_scopes_kept_in_float32_do_not_overflow(saved):
    path = saved(
        """(float[4] x) => (float[4] y) {
            ["/big/Mul"] a = Mul(x, x)
            ["/big/Sqrt"] b = Sqrt(a)
            ["/rest/Neg"] y = Neg(b)
        }"""
    )
    x = np.array([1, 2, 512, 1024], np.float32)
    for patterns in "big", "MUL + sq*":
        assert_run(run(path, {"x": x}, float32=patterns), y=-x.astype(np.float16))
    assert run(path, {"x": x})["outputs"]["y"][3] != -1024
    with pytest.raises(tfl.TileflowError, match="float32=bag matches no scope or operator"):
        run(path, float32="bag")


@pytest.mark.parametrize("block", [1, 4, 16])
def test_density_keeps_the_strongest_blocks(saved, block):
    rng = np.random.default_rng(3)
    blocks = 32 // block, 48 // block
    is_strong = rng.permutation(np.prod(blocks)).reshape(blocks) < np.prod(blocks) // 2
    kept = np.kron(is_strong, np.ones((block, block)))
    w = rng.choice([-1.0, 1.0], (32, 48)) * (1 + 2 * kept)
    x = rng.integers(-2, 3, (2, 3, 32)).astype(np.float32)
    path = saved("(float[2, 3, 32] x) => (float[2, 3, 48] y) { y = MatMul(x, w) }", w=w)
    result = run(path, {"x": x}, density=0.5, block=block)
    assert_run(result, y=(x @ (w * kept)).astype(np.float16))


def test_a_misfit_is_told_the_largest_batch(saved):
    path = saved("(float[n, 4096] x) => (float[n, 4096] y) { y = Exp(x) }")
    with pytest.raises(tfl.OutOfTileMemory, match="The largest batch that fits is") as refusal:
        run(path, batch=400, tiles=2)
    largest = int(str(refusal.value).split()[-1].strip("."))
    fits = [tfl.build(path, batch=largest + more, tiles=2).plan().fits for more in (0, 1)]
    assert fits == [True, False]


def test_the_command_line_runs_and_sweeps_a_file(saved, tmp_path):
    path, given = saved(LAYERS, **WEIGHTS), tmp_path / "x.npz"
    np.savez(given, x=X)
    for arguments in (
        ["run", path, "tiles=4", "--input", given, "--out", tmp_path / "run.nc"],
        ["sweep", path, "tiles=4", "batch=1,64", "--out", tmp_path / "study.nc"],
    ):
        done = CliRunner().invoke(app, [*map(str, arguments)])
        assert done.exit_code == 0, done.output
    with xr.open_dataset(tmp_path / "run.nc", group="outputs") as outputs:
        np.testing.assert_array_equal(outputs["y"], run(path, {"x": X})["outputs"]["y"])
    with xr.open_dataset(tmp_path / "study.nc") as study:
        rates = study["samples_per_second"]
        assert rates.sel(batch=64) > rates.sel(batch=1)


def test_a_stored_sweep_is_not_resumed_with_another_model(saved, tmp_path):
    path, options = saved(LAYERS, **WEIGHTS), {"tiles": 4, "store": tmp_path / "study.nc"}
    first = tfl.sweep(path, batch=[1, 2], **options)
    assert tfl.rerun(first.sel(batch=2))["outputs"]["y"].shape == (2, 16)
    saved(LAYERS.replace("Relu(", "Erf("), **WEIGHTS).replace(path)
    second = tfl.sweep(path, batch=[1, 2], **options)
    assert (second["total_cycles"] > first["total_cycles"]).all()


@pytest.mark.parametrize(
    ("opset", "body", "weights"),
    [
        (12, "y = MaxPool<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1>(x)", {}),
        (10, 'y = Pad<mode = "edge", pads = [0, 0, 1, 0, 0, 2], value = 0.0>(x)', {}),
        (18, "y = GroupNormalization<num_groups = 2>(x, g, b)", {"g": [1.0, 2.0], "b": [0.0, 1.0]}),
    ],
)
def test_operators_that_onnx_has_since_mended(saved, opset, body, weights):
    path = saved(f"(float[1, 4, 5] x) => (float[1, 4, n] y) {{ {body} }}", opset, **weights)
    assert_as_runtime(path, {"x": X[0, :20].reshape(1, 4, 5)})


@pytest.mark.parametrize("values", [1e6, 1e-12, [1.0, -1e5]])
def test_a_constant_that_a_half_cannot_hold_is_told(saved, values):
    path = saved("(float[2] x) => (float[2] y) { y = Mul(x, c) }", c=values)
    with pytest.warns(tfl.TileflowWarning, match="the constant 'c' has the value .* a half cannot"):
        run(path)
    x = X[0, :2]
    assert_run(run(path, {"x": x}, float32="Mul"), y=x * np.float32(values))


def test_masks_saturate_without_a_word(saved):
    text = "(float[3] mask) => (float[3] y) { a = Add(mask, c) y = Softmax(a) }"
    path = saved(text, c=[0, -1e9, 0])
    assert_run(run(path, {"mask": np.float32([0, 0, -np.inf])}), y=np.float16([1, 0, 0]))


def test_a_plan_runs_again_only_on_inputs_that_did_not_shape_it(saved):
    path = saved(
        """(float[2, 2] x, int64 n, float[2] unread) => (float[2, 2] y, int64[k] z) {
            y = Gemm<transB = 1>(x, w)
            r = Range(zero, n, one)
            z = Add(r, n)
        }""",
        w=[[1.0, 2.0], [3.0, 4.0]],
        zero=0,
        one=1,
    )
    plan = tfl.build(path, {"n": np.array(4)}, tiles=4).plan()
    again = plan.run(inputs={"x": np.eye(2), "unread": np.ones(2)})
    assert_run(again, y=np.float16([[1, 3], [2, 4]]), z=np.int32([4, 5, 6, 7]))
    for name, values in ("n", np.array(10)), ("w", np.eye(2)):
        with pytest.raises(
            tfl.TileflowError, match=f"the plan was made for the values of '{name}'"
        ):
            plan.run(inputs={name: values})


def test_a_labelled_input_is_turned_to_the_models_dimensions(saved):
    path = saved("(float[n, t] x) => (float[n, t] y) { y = Neg(x) }")
    assert_run(run(path, {"x": xr.DataArray(X.T, dims=["t", "n"])}, dtype="float32"), y=-X)


def test_long_chains_of_constants_are_each_made_once(saved):
    links = " ".join(f"c{k + 1} = Max(c{k}, c{k})" for k in range(1200))
    values = np.arange(2000.0)
    path = saved(f"(float[1] x) => (float[2000] y) {{ {links} y = Mul(x, c1200) }}", c0=values)
    assert_run(run(path, {"x": np.ones(1)}), y=values.astype(np.float16))


def test_scopes_can_be_printed():
    assert scope_of(onnx.helper.make_node("Relu", ["x"], ["y"], "/a\x1b[2J/Relu")) == "a?[2J"
