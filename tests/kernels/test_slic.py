import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import tileflow as tfl
from support import MODES, assert_bits, assert_forms_agree, choices, graph, special_values
from tileflow import kernels
from tileflow.kernels.depthwise import slic_candidates


@st.composite
def problems(draw):
    """The shapes of the images and the weights, and the options."""

    def pair(most):
        return draw(st.tuples(st.integers(1, most), st.integers(1, most)))

    size, kernel, channels = pair(12), pair(6), draw(st.integers(1, 36))
    options = {
        "stride": (draw(st.integers(1, 3)), draw(st.integers(1, 2))),
        "padding": draw(st.tuples(*[st.integers(0, 3)] * 4)),
        "dilation": (draw(st.integers(1, 2)), 1),
        "partials": draw(st.sampled_from(["float16", "float32"])),
    }
    padded = np.add(size, np.reshape(options["padding"], (2, 2)).sum(axis=1))
    assume((np.multiply(options["dilation"], np.subtract(kernel, 1)) < padded).all())
    return (draw(st.integers(1, 3)), *size, channels), (*kernel, channels), options


def small_integers(*shapes):
    """Values whose sums are exact in half."""
    rng = np.random.default_rng(0)
    return [rng.integers(-3, 4, shape).astype("f2") for shape in shapes]


def convolved(g, x, w, **options):
    g.output("y", kernels.conv(g, g.input("x", x), g.input("w", w), **options))
    return g


def assert_exact(g):
    run = g.plan().run()
    for name, expected in g.reference().items():
        np.testing.assert_array_equal(run[f"outputs/{name}"], expected)
    return run


@settings(max_examples=25)
@given(problems(), st.integers(1, 30))
def test_the_forward_pass_and_the_input_gradient_are_exact_on_integers(problem, tiles):
    x_shape, w_shape, options = problem
    g, options = graph(tiles), {**options, "method": "slic"}
    x, w = map(g.input, "xw", small_integers(x_shape, w_shape))
    g.output("y", kernels.conv(g, x, w, **options))
    options["stride"] = 1
    (grad_y,) = small_integers(kernels.conv(g, x, w, **options).shape)
    grad_x = kernels.conv_grad_input(g, g.input("grad_y", grad_y), w, x_shape[1:3], **options)
    g.output("grad_x", grad_x)
    assert_exact(g)


@settings(max_examples=20)
@given(problems(), MODES)
def test_the_forms_agree(problem, modes):
    *shapes, options = problem
    rng = np.random.default_rng(modes["seed"])
    x, w = (special_values(rng, shape) for shape in shapes)
    assert_forms_agree(convolved(graph(**modes), x, w, method="slic", **options))


@pytest.mark.parametrize("group_width", [8, 16])
def test_wide_groups_with_stretches_of_five(group_width, monkeypatch):
    monkeypatch.setattr(slic_candidates, "GROUP_WIDTHS", (group_width,))
    x, w = small_integers((1, 6, 5, 19 + group_width), (3, 3, 19 + group_width))
    g = convolved(graph(1, rounding="stochastic"), x, w, padding=1, method="slic")
    assert choices(assert_exact(g), "conv y")["group_width"] == group_width
    assert_forms_agree(g)


@pytest.mark.parametrize(("partials", "expected"), [("float16", 2052), ("float32", 2054)])
def test_partials_are_rounded_once_for_each_four_taps(partials, expected):
    """The first row makes 2052, and half partials then lose the 1 of each other row."""
    x = np.array([[2048, 1, 1, 2], [1, 0, 0, 0], [1, 0, 0, 0]], "f2").reshape(1, 3, 4, 1)
    g = convolved(graph(1), x, np.ones((3, 4, 1), "f2"), partials=partials, method="slic")
    assert g.plan().run()["outputs/y"].item() == expected


def test_a_nan_reaches_the_four_channels_that_share_an_instruction():
    x = np.ones((1, 1, 1, 8), "f2")
    x[..., 1] = np.nan
    run = convolved(graph(1), x, np.ones((1, 1, 8), "f2"), method="slic").plan().run()
    assert np.isnan(run["outputs/y"].values.ravel()).tolist() == [True] * 4 + [False] * 4


@pytest.mark.parametrize(("side", "kernel", "faster"), [(40, 3, "slic"), (1, 7, "vmac")])
def test_auto_takes_the_faster(side, kernel, faster):
    sizes = {"height": side, "width": side, "kernel": kernel, "padding": kernel // 2}
    cycles = {
        method: tfl.build("conv", tiles=4, method=method, **sizes)
        .plan()
        .profile.total_cycles.item()
        for method in ("vmac", "slic", "auto")
    }
    assert cycles["auto"] == cycles[faster] < max(cycles.values())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stride": 3}, "a stride of 3 along the width"),
        ({"dilation": 2}, "a dilation along the width"),
        ({"stride": 2, "direction": "grad_input"}, "the input gradient of a convolution that has"),
        ({"direction": "grad_weight"}, "a weight gradient"),
        ({"target": "gc2"}, "half partials on a Mk1"),
    ],
)
def test_what_slic_cannot_do_is_refused_and_left_to_vmac_by_auto(options, message):
    sizes = {"tiles": 2, "height": 8, "width": 8, **options}
    with pytest.raises(tfl.TileflowError, match=f"method=slic cannot take {message}"):
        tfl.build("conv", method="slic", **sizes)
    auto, vmac = (tfl.build("conv", method=each, **sizes).plan() for each in ("auto", "vmac"))
    assert auto.profile.total_cycles == vmac.profile.total_cycles


@pytest.mark.parametrize("parallel", ["data", "model"])
@pytest.mark.parametrize("batch", [2, 3])
def test_several_chips(parallel, batch):
    g = tfl.Graph(tfl.target("gc200", tiles=5, ipus=2), parallel=parallel)
    assert_exact(convolved(g, *small_integers((batch, 9, 8, 20), (3, 3, 20)), method="auto"))


def test_rounding_to_nearest_gives_the_same_bits_on_any_grid():
    rng = np.random.default_rng(3)
    x, w = (rng.normal(size=shape).astype("f2") for shape in [(2, 9, 9, 16), (3, 5, 16)])
    first, second = (
        convolved(graph(6), x, w, method="slic", partition=partition).plan().run()["outputs/y"]
        for partition in (None, (2, 3, 2, 4))
    )
    assert_bits(first.values, second.values)


def test_it_runs_in_slices_when_the_windows_do_not_fit():
    g = graph(2, tile_memory="128KiB")
    x, w = map(g.input, "xw", small_integers((26, 16, 16, 8), (3, 3, 8)))
    g.map_blocked(x, (1, 2, 1, 1))
    g.output("y", kernels.conv(g, x, w, stride=2, padding=1, method="slic"))
    assert choices(assert_exact(g), "conv y")["slices"] > 1
