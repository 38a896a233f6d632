"""A profile names the codelets of each step."""

import numpy as np
import onnx
import onnx.parser
import pytest

import tileflow as tfl

NETWORK = """<ir_version: 10, opset_import: ["" : 18]>
model (float[n, 8, 4, 4] x) => (float[n, 16] y) {
    c = Conv<group = 8, pads = [1, 1, 1, 1]>(x, taps)
    flat = Flatten(c)
    kept = Dropout(flat, ratio, yes)
    y = MatMul(kept, w)
}"""


def names(profile):
    return {name for joined in profile["codelet"].values for name in joined.split(", ")} - {""}


@pytest.fixture
def network(tmp_path):
    rng, model = np.random.default_rng(0), onnx.parser.parse_model(NETWORK)
    constants = {
        "taps": rng.standard_normal((8, 1, 3, 3), np.float32),
        "w": rng.standard_normal((128, 16), np.float32),
        "ratio": np.array(0.1, np.float32),
        "yes": np.array(True),
    }
    for name, values in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("vector", {"SparseDenseMatMulBlockGradW"}),
        ("amp", {"SparseDenseMatMulBlockAmpGradW", "BlockTransposeGradW"}),
    ],
)
def test_training_a_pruned_network_names_poplibs_codelets(network, method, expected):
    how = {"density": 0.5, "gradw_method": method, "momentum": 0.9, "state": "float16"}
    found = names(tfl.build(network, mode="train", batch=16, tiles=4, **how).plan().profile)
    assert {name for name in found if "GradW" in name} == expected
    assert {"ConvPartialVerticalMac", "Dropout", "XMinusaXPlusbY2D"} <= found


@pytest.mark.parametrize(
    ("form", "name"),
    [("x-ax+by", "XMinusaXPlusbY2D"), ("x+by", "ScaledAdd2D"), ("ax+by", "aXPlusbY2D")],
)
def test_each_form_of_the_scaled_add_has_its_own_name(form, name):
    graph = tfl.Graph(tfl.target("gc200", tiles=2))
    x, y = (graph.input(each, np.ones(64, np.float16)) for each in "xy")
    graph.output("sum", tfl.kernels.scaled_add(graph, x, y, b=2, form=form))
    assert names(graph.plan().profile) == {name}


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_a_step_names_each_of_its_codelets_once_and_a_copy_none(tmp_path, suffix):
    @tfl.codelet(updates="x", slots=1)
    def GradW(x):  # the kernels have a codelet of this name too
        x += 1

    @tfl.codelet(updates="x", slots=1)
    def double(x):
        x *= 2

    graph = tfl.Graph(tfl.target("gc200", tiles=4))
    x, y = graph.input("x", np.ones((3, 4), "f")), graph.tensor("y", (3, 4), "f")
    graph.map(x, 0)
    graph.map(y, 3)
    with graph.compute_set("own") as step:
        for row, codelet in enumerate([GradW, double, GradW]):
            step.add(codelet, row, x=x[row])
    graph.copy(x, y)
    graph.output("y", y)
    tfl.save(graph.plan().run("sync"), tmp_path / f"run{suffix}")
    stored = tfl.load(tmp_path / f"run{suffix}")["profile/codelet"]
    assert stored.dims == ("step",)
    assert [name for name in stored.values if name] == ["GradW, double"]
    assert stored.values[-1] == ""
