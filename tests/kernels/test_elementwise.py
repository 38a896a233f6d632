import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import tileflow as tfl
from support import MODES, assert_forms_agree, assert_run, graph, special_values
from tileflow import kernels

DTYPES = st.sampled_from(["float16", "float32"])


@pytest.mark.parametrize(("dtype", "other"), [("f2", "f4"), ("f4", "f2")])
def test_values_across_different_layouts(dtype, other):
    x, y = np.random.default_rng(0).normal(size=(2, 21, 21)).astype(dtype)
    g = graph(6)
    tx, ty = g.input("x", x), g.input("y", y)
    g.map_blocked(tx, (3, 2)), g.map_linear(ty)
    cases = {
        "add": (kernels.add(g, tx, ty.T), x + y.T),
        "multiply": (kernels.multiply(g, ty[1:], tx[:-1]), y[1:] * x[:-1]),
        "scale": (kernels.multiply(g, tx.T, 0.1), x.T * 0.1),
        "relu": (kernels.relu(g, tx), np.where(x > 0, x, 0)),
        "cast": (kernels.cast(g, tx, other), x.astype(other)),
        "fill": (kernels.fill(g, g.clone("z", tx)[::2, 1:], 0.1), np.full((11, 20), 0.1, dtype)),
    }
    for name, (tensor, _) in cases.items():
        g.output(name, tensor)
    assert_run(g.plan().run(), **{name: expected for name, (_, expected) in cases.items()})


def test_special_values():
    g, nan = graph(1), np.uint16(0x7ECE).view("f2")
    x = g.input("x", np.float16([np.inf, -np.inf, -0.0, 60000, np.nan]))
    g.output("sum", kernels.add(g, x, x)), g.output("relu", kernels.relu(g, x))
    g.output("wide", kernels.cast(g, x[:4], "float32"))
    assert_run(
        g.plan().run(), sum=np.float16([nan, nan, -0.0, 65504, nan]),
        relu=np.float16([np.inf, 0, 0, 60000, nan]),
        wide=np.float32([np.inf, -np.inf, -0.0, 60000]),
    )  # fmt: skip


@given(MODES, DTYPES, DTYPES)
def test_simd_form_equals_numpy_form(modes, dtype, other):
    rng, g = np.random.default_rng(modes["seed"]), graph(**modes)
    shape = tuple(rng.integers(1, 25, 2))
    x, y = (g.input(name, special_values(rng, shape, dtype)) for name in "xy")
    g.map_blocked(y, (1, modes["tiles"]))
    results = [
        kernels.add(g, x, y), kernels.multiply(g, y, x), kernels.multiply(g, x[:, ::2], 300),
        kernels.relu(g, x), kernels.cast(g, x, other),
    ]  # fmt: skip
    for k, result in enumerate(results):
        g.output(f"out{k}", result)
    assert_forms_agree(g)


def training_loop(**modes):
    """Every kernel in one graph: the weights of a sparse layer follow a running gradient."""
    rng, g = np.random.default_rng(0), graph(70, **modes)
    image, w = (
        g.input(name, rng.integers(-1, 2, shape).astype("f2"))
        for name, shape in [("image", (4, 6, 6, 4)), ("w", (3, 3, 4))]
    )
    q, mask = g.input("q", rng.integers(-1, 2, (4, 32)).astype("f2")), np.ones((2, 4), bool)
    state = kernels.fill(g, g.tensor("state", (8, 16, 16)), 0)
    with g.repeat(3):
        s = kernels.relu(g, kernels.conv(g, image, w)).reshape(4, 64)
        s = kernels.dropout(g, s, 1 if g.settings["rounding"] == "nearest" else 0.7)
        grad = kernels.sparse_gradw(g, q, s, mask, method="auto", batch_parallel="auto")
        kernels.scaled_add(g, state, grad, a=0.5, b=1)
        g.copy(kernels.multiply(g, q, 2), q)
    g.output("state", state), g.output("s", s)
    return g.plan(), q.variable.values


def test_kernels_compose_and_carry_state():
    plan, q = training_loop()
    result = plan.run()
    grad = (q.T.astype("f4") @ result["outputs/s"].values).reshape(2, 16, 4, 16).swapaxes(1, 2)
    assert result["outputs/s"].max() > 2
    assert_run(result, state=((0.25 + 0.5 * 2 + 4) * grad.reshape(8, 16, 16) + 0).astype("f2"))


@pytest.mark.parametrize(
    ("scheduler", "tiles_per_task"),
    [("threads", 1), ("sync", 7), ("client", "auto"), ("client", 7)],
)
def test_stochastic_bits_do_not_depend_on_how_it_runs(scheduler, tiles_per_task, request):
    plan, _ = training_loop(rounding="stochastic", seed=3)
    expected = plan.run("sync", tiles_per_task=70)
    scheduler = request.getfixturevalue("client") if scheduler == "client" else scheduler
    result = plan.run(scheduler, tiles_per_task=tiles_per_task)
    assert_run(result, state=expected["outputs/state"].values)
    xr.testing.assert_identical(result["profile"], expected["profile"])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda g, x: kernels.add(g, x, x.T), "same shape"),
        (lambda g, x: kernels.add(g, x, kernels.cast(g, x, "f4")), "the same throughout"),
        (lambda g, x: kernels.add(g, x, np.ones((2, 3))), "y must be a number"),
        (lambda g, x: kernels.relu(g, np.ones(3)), "takes tensors"),
        (lambda g, x: kernels.cast(g, x, "int64"), "float16 or float32 or int32 or bool"),
    ],
)
def test_mistakes(mistake, message):
    g = graph(2)
    with pytest.raises(tfl.TileflowError, match=message):
        mistake(g, g.input("x", np.ones((2, 3), "f2")))


@pytest.mark.parametrize("name", ["add", "multiply", "dropout"])
def test_a_result_whose_regions_are_out_of_order_in_memory(name):
    g, values = graph(2), np.arange(8, dtype="f2")
    x = g.input("x", values)
    g.map(x[::2], 0)
    g.map(x[1::2][::-1], 1)
    if name == "dropout":
        out = kernels.dropout(g, x[::-1], 1 - 2**-16, scale=2, reference=x)
    else:
        out = getattr(kernels, name)(g, x, x[::-1])
    g.output("out", out)
    expected = 2 * values[::-1] if name == "dropout" else getattr(np, name)(values, values[::-1])
    assert_run(g.plan().run(), out=expected)
    assert_forms_agree(g)


@pytest.mark.parametrize("workload", ["dropout", "scaled-add"])
def test_partition_is_the_most_tiles(workload):
    expected = tfl.run(workload, tiles=1)["outputs/out"].values
    assert_run(tfl.run(workload, tiles=1, partition=2), out=expected)
