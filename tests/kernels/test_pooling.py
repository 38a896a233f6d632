import itertools
import math

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import tileflow as tfl
from support import MODES, assert_bits, assert_forms_agree, choices, graph, special_values
from tileflow.kernels.pooling.operation import average_pool, max_pool

POOLS = {"max": max_pool, "average": average_pool}


def windows_along(size, taps, stride, padding, dilation, ceil_mode):
    """The places in each window, by the formula in PyTorch's manual."""
    before, after = padding
    rounded = math.ceil if ceil_mode else math.floor
    count = rounded((size + before + after - dilation * (taps - 1) - 1) / stride + 1)
    if ceil_mode and (count - 1) * stride >= size + before:
        count -= 1
    return [[k * stride - before + tap * dilation for tap in range(taps)] for k in range(count)]


def by_hand(kind, x, kernel, stride, padding, dilation, ceil_mode, count_padding=False):
    """One window at a time. It is None if there is no window, or one has no input."""
    field = x.shape[1:-1]
    axes = zip(field, kernel, stride, padding, dilation, strict=True)
    windows = [windows_along(*axis, ceil_mode) for axis in axes]
    out = np.zeros((len(x), *map(len, windows), x.shape[-1]))
    for index in np.ndindex(*out.shape[1:-1]):
        places = [windows[k][at] for k, at in enumerate(index)]
        inside = [[p for p in places[k] if 0 <= p < size] for k, size in enumerate(field)]
        values = [x[:, *place].astype(float) for place in itertools.product(*inside)]
        if not values:
            return None
        padded = [sum(p < size + padding[k][1] for p in places[k]) for k, size in enumerate(field)]
        count = math.prod(padded) if count_padding else len(values)
        out[:, *index] = np.max(values, axis=0) if kind == "max" else np.sum(values, axis=0) / count
    return out if out.size else None


@st.composite
def problems(draw):
    """The kind, the shape of the images and the options."""
    rank, kind = draw(st.integers(1, 3)), draw(st.sampled_from(list(POOLS)))

    def each(values):
        return draw(st.tuples(*[values] * rank))

    kernel = each(st.integers(1, 4))
    options = {
        "kernel": kernel,
        "stride": each(st.integers(1, 3)),
        "padding": [draw(st.tuples(*[st.integers(0, taps - 1)] * 2)) for taps in kernel],
        "dilation": each(st.sampled_from([1, 1, 2])),
        "ceil_mode": draw(st.booleans()),
    }
    if kind == "average":
        options["count_padding"] = draw(st.booleans())
    shape = draw(st.integers(1, 3)), *each(st.integers(1, 21 // rank)), draw(st.integers(1, 11))
    assume(by_hand(kind, np.zeros(shape), **options) is not None)
    return kind, shape, options


def pooled(g, kind, x, **options):
    g.output("y", POOLS[kind](g, g.input("x", x), **options))
    return g.plan().run()


@settings(max_examples=40)
@given(problems(), st.sampled_from(["f2", "f4"]), st.integers(1, 40), st.booleans())
def test_results_and_references_are_those_of_each_window(problem, dtype, tiles, is_view):
    kind, shape, options = problem
    values = np.random.default_rng(0).uniform(-1, 1, shape).astype(dtype)
    g = graph(tiles)
    if is_view:
        x = g.input("x", np.moveaxis(values, -1, 1).copy())
        g.map_linear(x)
        x = x.transpose(0, *range(2, len(shape)), 1)
    else:
        x = g.input("x", values)
    g.output("y", POOLS[kind](g, x, **options))

    expected = by_hand(kind, values, **options)
    tolerance = 0 if kind == "max" else 4 * np.finfo(dtype).eps
    np.testing.assert_allclose(g.reference()["y"], expected, rtol=0, atol=1e-14)
    np.testing.assert_allclose(g.plan().run()["outputs/y"], expected, rtol=0, atol=tolerance)


@settings(max_examples=30)
@given(problems(), st.sampled_from(["float16", "float32"]), MODES)
def test_the_forms_agree(problem, dtype, modes):
    kind, shape, options = problem
    g = graph(**modes)
    x = g.input("x", special_values(np.random.default_rng(modes["seed"]), shape, dtype))
    g.output("y", POOLS[kind](g, x, **options))
    assert_forms_agree(g)


def test_the_stride_is_the_kernel_by_default():
    run = pooled(graph(2), "average", np.arange(16, dtype="f2").reshape(1, 4, 4, 1), kernel=2)
    assert run["outputs/y"].values.ravel().tolist() == [2.5, 4.5, 10.5, 12.5]


def test_a_maximum_passes_over_nan_and_prefers_positive_zero():
    x = np.array([np.nan, -3, -0.0, 0, 0, -0.0, -np.inf, np.nan, np.inf, 1], "f2")
    run = pooled(graph(1), "max", x.reshape(1, -1, 1), kernel=2)
    assert_bits(run["outputs/y"].values.ravel(), np.array([-3, 0, 0, -65504, np.inf], "f2"))


def test_an_average_of_halves_accumulates_in_half():
    """After 2048, each further 1 is lost."""
    x = np.array([8192, 4, 4, 4], "f2").reshape(1, 4, 1)
    assert pooled(graph(1), "average", x, kernel=4)["outputs/y"].item() == 2048


def test_only_an_average_whose_divisors_differ_has_an_estimated_division():
    x = np.ones((1, 12, 12, 4), "f2")
    for count_padding, steps in (True, 1), (False, 2):
        options = {"kernel": 3, "stride": 1, "padding": 1, "count_padding": count_padding}
        names = pooled(graph(2), "average", x, **options)["profile"].step_name.values
        assert sum("average pool" in name for name in names) == steps


@pytest.mark.parametrize("parallel", ["data", "model"])
@pytest.mark.parametrize("batch", [2, 3])
def test_several_chips(parallel, batch):
    x = np.random.default_rng(1).normal(size=(batch, 9, 8, 10)).astype("f4")
    g = tfl.Graph(tfl.target("gc200", tiles=5, ipus=2), parallel=parallel)
    run = pooled(g, "average", x, kernel=3, stride=2, padding=1)
    expected = by_hand("average", x, (3, 3), (2, 2), [(1, 1)] * 2, (1, 1), False)
    np.testing.assert_allclose(run["outputs/y"], expected, atol=1e-6)


def test_it_runs_in_slices_when_the_windows_do_not_fit():
    values = np.random.default_rng(2).normal(size=(26, 16, 16, 8)).astype("f2")
    g = graph(2, tile_memory="112KiB")
    x = g.input("x", values)
    g.map_blocked(x, (1, 2, 1, 1))
    g.output("y", max_pool(g, x, 2))
    run = g.plan().run()
    assert choices(run, "max pool")["slices"] > 1
    assert_bits(run["outputs/y"].values, values.reshape(26, 8, 2, 8, 2, 8).max(axis=(2, 4)))


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((4, 4), {}, "1, 2 or 3 field axes"),
        ((1, 4, 4, 2), {"kernel": 0}, "kernel must be"),
        ((1, 4, 4, 2), {"kernel": (2, 2, 2)}, "each of the 2 field axes"),
        ((1, 4, 4, 2), {"kernel": 5}, "spans 5, but the padded axis 1 only 4"),
        ((1, 4, 4, 2), {"padding": [(0, 1, 2), 0]}, "padding must be"),
        ((1, 4, 4, 2), {"padding": (0, 2)}, "axis 2 would hold nothing but padding"),
        ((1, 4, 4, 2), {"ceil_mode": 0.5}, "ceil_mode must be"),
        ((1, 300, 300, 1), {"kernel": 300}, "more work than the codelet's limits"),
    ],
)
def test_bad_arguments_are_refused(shape, options, message):
    g = graph(4)
    with pytest.raises(tfl.TileflowError, match=message):
        max_pool(g, g.input("x", np.zeros(shape, "f2")), **{"kernel": 2, **options})
