"""The binary kernels, through Python's operators: broadcasting, scalars and in-place forms."""

import operator

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import tileflow as tfl
from support import MODES, assert_forms_agree, assert_run, graph, special_values
from tileflow import kernels

OPERATORS = [operator.add, operator.sub, operator.mul, operator.truediv, operator.gt]
NAN = np.uint16(0x7ECE).view("f2")


def numbers(shape, dtype="f4", seed=0):
    """Small whole numbers other than zero."""
    return np.asarray(np.random.default_rng(seed).integers(1, 30, shape), dtype)


def scatter(g, x, rng):
    """Map a tensor in blocks or runs, in any order of its axes and either direction, or not."""
    view = x.transpose(*rng.permutation(x.ndim))
    view = view[::-1] if x.ndim and rng.random() < 0.3 else view
    tiles, kind = g.target.total_tiles, rng.integers(3)
    if kind == 0 and x.ndim:
        g.map_blocked(view, [tiles] + [1] * (x.ndim - 1))
    elif kind == 1:
        bounds = np.unique([0, x.size, *rng.integers(0, x.size, 6)])[:, None]
        runs = x.reshape(-1).boxes(bounds[:-1], np.diff(bounds, axis=0))
        g.map(runs, rng.integers(0, tiles, len(runs)))
    return x


def broadcastable_shapes(rng):
    shape = rng.integers(1, 8, rng.integers(0, 5))
    sides = [np.where(rng.random(len(shape)) < share, 1, shape) for share in (0.15, 0.5)]
    sides[1] = sides[1][rng.integers(0, len(shape) + 1) :]
    return [tuple(sides[k]) for k in rng.permutation(2)]


@given(st.integers(0, 2**32), st.sampled_from(OPERATORS), st.sampled_from(["f2", "f4"]))
def test_any_shapes_on_any_mappings_give_numpys_values(seed, function, dtype):
    rng, g = np.random.default_rng(seed), graph(4)
    arrays = [numbers(shape, dtype, seed + k) for k, shape in enumerate(broadcastable_shapes(rng))]
    g.output("out", function(*(scatter(g, g.input("x", array), rng) for array in arrays)))
    assert_run(g.plan().run(tiles_per_task=3), out=function(*arrays))
    assert (g.reference()["out"] == function(*(x.astype("f8") for x in arrays))).all()


@given(MODES, st.sampled_from(["float16", "float32"]))
def test_simd_form_equals_numpy_form(modes, dtype):
    rng, g = np.random.default_rng(modes["seed"]), graph(**modes)
    x, y = (
        scatter(g, g.input("x", special_values(rng, shape or 1, dtype)), rng)
        for shape in broadcastable_shapes(rng)
    )
    for function in OPERATORS:
        g.output(function.__name__, function(x, y))
        g.output(f"number {function.__name__}", function(3, x))
    total = x + y
    total /= y
    g.output("total", total)
    assert_forms_agree(g)


UPDATES = [
    "x += x.T",
    "x[1:] += x[:-1]",
    "x[:, :-1] -= x[:, 1:]",
    "x += x[::-1]",
    "x *= x",
    "x -= x[0]",
    "x.T[::2] += x[1:4, 2:3]",
    "x /= x[2, 2]",
    "x[0] += x[1]",
    "x[2:] = x[0, 0]",
]


@pytest.mark.parametrize("tiles", [1, 3])
@pytest.mark.parametrize("update", UPDATES)
def test_in_place_on_overlapping_views_in_a_loop(update, tiles):
    g, expected = graph(tiles), numbers((6, 6))
    x = g.input("x", expected.copy())
    g.map_blocked(x, (1, tiles))
    with g.repeat(2):
        exec(update, {"x": x})
    for _ in range(2):
        exec(update, {"x": expected})
    g.output("x", x)
    assert_run(g.plan().run(), x=expected)
    np.testing.assert_allclose(g.reference()["x"], expected, rtol=1e-6)


def received(g):
    return g.plan().profile.bytes_received.sum("step").values.tolist()


@pytest.mark.parametrize(
    ("shape", "elements"), [((64,), [64, 64, 64]), ((10, 1), [4, 4, 4]), ((), [1, 1, 1])]
)
def test_a_tile_receives_only_its_part_of_a_small_operand_and_only_once(shape, elements):
    """Each tile has 3 1/3 rows, and the last tile has nothing but the small operand."""
    g = graph(4)
    x, small = g.input("x", numbers((10, 64))), g.input("small", numbers(shape))
    g.map_linear(x, 3), g.map(small, 3)
    g.output("out", small * x)
    assert received(g) == [4 * count for count in elements] + [0]


def test_a_row_that_wraps_gets_the_two_ends_of_a_bias():
    g = graph(3)
    x, bias = g.input("x", numbers((2, 64))), g.input("bias", numbers(64))
    g.map(x.reshape(-1).boxes([[0], [60], [70]], [[60], [10], [58]]), [0, 1, 0]), g.map(bias, 2)
    g.output("out", x + bias)
    assert received(g) == [4 * 64, 4 * 10, 0]


@pytest.mark.parametrize("in_place", [False, True])
def test_a_bias_moves_nothing_else_when_the_layout_is_in_panels(in_place):
    g, values = graph(2), numbers((8, 32))
    x, bias = g.input("x", values), g.input("bias", values[0])
    panels = x.reshape(2, 4, 4, 8).transpose(0, 2, 1, 3)
    g.map(panels[0], 0), g.map(panels[1], 1), g.map(bias, 0)
    g.output("out", kernels.add(g, x, bias, in_place=in_place))
    assert received(g) == [0, 4 * 32]
    assert g.plan().profile.sizes["step"] == 1
    assert_run(g.plan().run(), out=values + values[0])


@pytest.mark.parametrize("in_place", [False, True])
def test_the_work_runs_where_the_placed_operand_lives(in_place):
    g = graph(3)
    free, placed = g.input("free", numbers((4, 4))), g.input("placed", numbers((4, 4)))
    g.map(placed, 2)
    g.output("out", out := kernels.subtract(g, free, placed, in_place=in_place))
    assert received(g) == [0, 0, 0]
    assert [tile for tile, _ in out.regions()] == [2]


def test_an_unmapped_bias_goes_to_the_tiles_that_read_it():
    g, values = graph(4), numbers((8, 64), "f2")
    x, bias = g.input("x", values), g.input("bias", values[0])
    g.map_blocked(x, (1, 4))
    g.output("out", x + bias)
    assert received(g) == [0, 0, 0, 0]
    assert_run(g.plan().run(), out=values + values[0])


def test_planning_costs_what_the_regions_cost():
    g = graph(4, tile_memory=2**31)
    column, row = (kernels.fill(g, g.tensor("x", shape), 1) for shape in [(2**15, 1), 2**15])
    g.output("outer", column * row)
    assert max(received(g)) <= 2 * (2**15 + 2**13)


def one_tile_profile(shape, small, panels=1, dtype="f2"):
    """Of a sum on one tile, whose memory has the columns in so many panels."""
    g = graph(1)
    x, y = g.input("x", numbers(shape, dtype)), g.input("y", numbers(small, dtype))
    g.map(x.reshape(shape[0], panels, -1).transpose(1, 0, 2) if panels > 1 else x, 0)
    g.output("out", x + y)
    profile = g.plan().profile
    return profile.total_cycles.item(), profile.counted.all().item()


def test_panels_with_a_bias_cost_what_the_recorded_slices_do():
    """vectorInnerAdd_half.S takes 305 slots for three slices of [49, 16], and 94 for [38, 16]."""
    in_panels, is_counted = one_tile_profile((49, 48), 48, panels=3)
    whole, _ = one_tile_profile((38, 16), 16)
    assert in_panels - whole == 6 * (305 - 94)
    assert is_counted


@pytest.mark.parametrize(
    ("shape", "small", "dtype"),
    [((2, 768), 768, "f2"), ((96, 16), 16, "f4"), ((512, 3), 3, "f2"), ((8, 197), (8, 1), "f2")],
)
def test_a_broadcast_that_suits_no_codelet_is_an_estimate(shape, small, dtype):
    cycles, is_counted = one_tile_profile(shape, small, dtype=dtype)
    full_size, _ = one_tile_profile(shape, shape, dtype=dtype)
    assert full_size < cycles < 4 * full_size
    assert not is_counted


@pytest.mark.parametrize(("dtype", "other"), [("f2", "f4"), ("f4", "f2"), ("f2", "f2")])
@pytest.mark.parametrize("shape", [(), (1,)])
def test_a_one_element_tensor_gives_the_bits_of_a_number(dtype, other, shape):
    def outputs(as_tensors):
        g = graph(3, rounding="stochastic")
        x, y = (g.input(name, numbers(300, dtype, ord(name))) for name in "xy")
        a, b = (np.full(shape, value, other) for value in (0.3, -1.7))
        a, b = (g.input("s", s) if as_tensors else s.item() for s in (a, b))
        results = [x + a, b - x, a / x, x > b, kernels.fill(g, g.clone("z", x), a)]
        results += [kernels.dropout(g, x, a), kernels.dropout(g, x, a, scale=b, stream="portable")]
        results += [kernels.scaled_add(g, y, x, a=a, b=b, form="ax+by")]
        for k, result in enumerate(results):
            g.output(f"out{k}", result)
        return g.plan().run()

    expected = outputs(as_tensors=False)["outputs"].data_vars
    assert_run(outputs(as_tensors=True), **{name: x.values for name, x in expected.items()})


def test_a_scalar_too_large_for_a_half_saturates_and_is_reported():
    g = graph(1)
    g.output("out", g.input("x", np.float16([0.5, -1])) * g.input("s", np.float32(1e6)))
    run = g.plan().run()
    assert_run(run, out=np.float16([32752, -65504]))
    assert run["profile/overflowed"].any()


def test_special_values_in_quotients_and_comparisons():
    g = graph(1)
    x, y = np.array([[1, 0, 1, 60000, np.nan], [0, 0, np.inf, 0.5, 1]])
    for dtype in "f2", "f4":
        a, b = g.input("x", x.astype(dtype)), g.input("y", y.astype(dtype))
        g.output(f"quotient_{dtype}", a / b), g.output(f"less_{dtype}", a < b)
    nan, less = np.uint32(0x7FD9C07E).view("f4"), np.array([0, 0, 1, 0, 0], bool)
    assert_run(
        g.plan().run(),
        quotient_f2=np.float16([NAN, NAN, 0, 65504, NAN]),
        quotient_f4=np.float32([np.inf, nan, 0, 120000, nan]),
        less_f2=less,
        less_f4=less,
    )


def test_the_lanes_past_the_end_of_a_quotient_raise_no_flag():
    g = graph(1)
    x = g.input("x", np.float16([1, 2, 3]))
    g.output("out", x / x)
    assert not g.plan().run()["profile/became_nan"].any()


def test_a_comparison_ends_a_loop():
    g = graph(2)
    x = g.input("x", np.float32(100))
    flag = x > 1
    with g.repeat_while(flag, limit=50):
        x /= 2
        flag[...] = x > 1
    g.output("x", x)
    assert_run(g.plan().run(), x=np.float32(100 / 128))
    assert g.reference()["x"] == 100 / 128


def test_replicas_each_have_the_bias_and_use_no_link():
    g, values = tfl.Graph(tfl.target(tiles=2, ipus=3), parallel="data"), numbers((6, 40))
    x = g.input("x", values) + g.input("bias", values[0])
    x *= g.input("column", values[:, :1])
    ones = kernels.fill(g, g.clone("ones", x), g.input("one", np.float16(1)))
    kernels.scaled_add(g, x, ones, b=g.input("b", np.float32(-2)), form="x+by")
    g.output("out", kernels.relu(g, x))
    run = g.plan().run()
    assert_run(run, out=np.maximum((values + values[0]) * values[:, :1] - 2, 0))
    assert run["profile/link_bytes"].sum() == 0
    assert len({tile // 2 for tile, _ in x.regions()}) == 3


def labelled(g, **coords):
    shape = [len(labels) for labels in coords.values()]
    return g.input("x", xr.DataArray(numbers(shape), coords, list(coords)))


def test_the_result_has_the_labels_of_the_full_size_operand():
    g = graph(2)
    g.output("out", labelled(g, col=[5, 6]) - labelled(g, row=[1, 2, 3], col=[5, 6]))
    out = g.plan().run()["outputs/out"]
    assert (out.dims, out.row.values.tolist()) == (("row", "col"), [1, 2, 3])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda g, x: x + labelled(g, row=[1, 2]), "transpose one"),
        (lambda g, x: x + labelled(g, col=[6, 5]), "other labels along col"),
        (lambda g, x: x + labelled(g, other=[1, 2, 3]), "broadcast together"),
        (lambda g, x: operator.iadd(x[0], x), r"cannot hold a result of shape \[2, 2\]"),
        (lambda g, x: kernels.add(g, 1, x, in_place=True), "add in place takes tensors"),
        (lambda g, x: kernels.divide(g, 1, 2), "divide takes tensors"),
        (lambda g, x: x * (x > 0), "needs float16 or float32"),
        (lambda g, x: kernels.fill(g, x, x[0]), "a number or a tensor of one element"),
    ],
)
def test_mistakes(mistake, message):
    g = graph(2)
    with pytest.raises(tfl.TileflowError, match=message):
        mistake(g, labelled(g, row=[1, 2], col=[5, 6]))


def test_python_cannot_branch_on_a_comparison():
    x = graph(1).input("x", numbers(4))
    assert x
    with pytest.raises(tfl.TileflowError, match="cannot test it; use graph"):
        bool(x > 0)


@pytest.mark.parametrize("array", [numbers(4), xr.DataArray(numbers(4))])
def test_an_array_as_an_operand_is_told_the_remedy(array):
    with pytest.raises(tfl.TileflowError, match="put an array on the tiles"):
        graph(1).input("x", numbers(4)) + array
