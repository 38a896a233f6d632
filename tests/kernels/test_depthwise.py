import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

import tileflow as tfl
from support import (
    MODES,
    assert_bits,
    assert_forms_agree,
    assert_run,
    choices,
    draws,
    graph,
    special_values,
)
from tileflow import numerics
from tileflow.kernels.depthwise.arithmetic import VMAC
from tileflow.kernels.depthwise.axes import PADDING, Axis
from tileflow.kernels.depthwise.worklists import lists_of, worklists

# Size, channels and stride. A stride of 2 pads only one side, as TensorFlow does.
MOBILENET = [
    (112, 32, 1), (112, 64, 2), (56, 128, 1), (56, 128, 2), (28, 256, 1), (28, 256, 2),
    (14, 512, 1), (14, 512, 2), (7, 1024, 1),
]  # fmt: skip


def scipy_conv(x, w, grad_y, stride, padding, dilation):
    """The three results in float64, one channel at a time."""
    x, w, grad_y = (np.moveaxis(a, -1, 0).astype(np.float64) for a in (x, w, grad_y))
    (top, bottom, left, right), (height, width) = padding, x.shape[2:]
    taps, steps = (np.s_[..., :: pair[0], :: pair[1]] for pair in (dilation, stride))
    kernels = np.zeros((len(w), 1, *((np.array(w.shape[1:]) - 1) * dilation + 1)))
    kernels[taps] = w[:, None]
    padded, results = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)]), []
    for image, kernel, gradient in zip(padded, kernels, grad_y, strict=True):
        y = signal.correlate(image, kernel, "valid", "direct")
        spread = np.zeros_like(y)
        spread[steps] = gradient
        grad_x = signal.convolve(spread, kernel, "full", "direct")[
            :, top : top + height, left : left + width
        ]
        results.append(
            (y[steps], grad_x, signal.correlate(image, spread, "valid", "direct")[0][taps])
        )
    stacked = (np.stack(parts, axis=-1) for parts in zip(*results, strict=True))
    return dict(zip(("y", "grad_x", "grad_w"), stacked, strict=True))


def arrays(draw, batch, size, channels, kernel, stride, padding, dilation):
    spans = (
        np.add(size, np.reshape(padding, (2, 2)).sum(1))
        - np.multiply(dilation, np.subtract(kernel, 1))
        - 1
    )
    shapes = (
        (batch, *size, channels),
        (*kernel, channels),
        (batch, *(spans // stride + 1), channels),
    )
    return {
        name: draw(shape).astype(np.float16)
        for name, shape in zip(("x", "w", "grad_y"), shapes, strict=True)
    }


def random_geometry(rng, largest):
    kernel, stride, dilation = (tuple(rng.integers(1, n, 2).tolist()) for n in (5, 4, 3))
    padding = tuple(rng.integers(0, 4, 4).tolist())
    least = np.multiply(dilation, np.subtract(kernel, 1)) + 1 - np.reshape(padding, (2, 2)).sum(1)
    size = np.maximum(least, 1) + rng.integers(0, largest, 2)
    shape = rng.integers(1, 4), size, rng.integers(1, 11), kernel
    return shape, {"stride": stride, "padding": padding, "dilation": dilation}


def check(shape, geometry, seed, **options):
    """Exact on small integers; on normal data, within a few roundings of half precision."""
    rng = np.random.default_rng(seed)
    inputs = arrays(lambda shape: rng.integers(-1, 2, shape), *shape, **geometry)
    expected = {
        name: (x + 0.0).astype(np.float16) for name, x in scipy_conv(**inputs, **geometry).items()
    }
    assert_run(tfl.run("conv", inputs, direction="all", **geometry, **options), **expected)

    inputs = arrays(lambda shape: rng.normal(size=shape), *shape, **geometry)
    result = tfl.run("conv", inputs, direction="all", **geometry, **options)
    scales = scipy_conv(**{name: x.astype("f8") ** 2 for name, x in inputs.items()}, **geometry)
    for name, exact in scipy_conv(**inputs, **geometry).items():
        assert (
            np.abs(result["outputs"][name].values - exact)
            <= 2.0**-7 * np.sqrt(scales[name]) + 2.0**-22
        ).all()


@pytest.mark.parametrize(("size", "channels", "stride"), MOBILENET)
@pytest.mark.slow
def test_mobilenet_on_a_whole_chip(size, channels, stride):
    padding = (1, 1, 1, 1) if stride == 1 else (0, 1, 0, 1)
    check(
        (4, (size, size), channels, (3, 3)),
        {"stride": (stride, stride), "padding": padding, "dilation": (1, 1)},
        size,
    )


@given(st.integers(0, 2**32), st.integers(1, 64), st.sampled_from(["float16", "float32"]))
def test_random_geometries(seed, tiles, partials):
    placement = "linear" if seed % 4 == 0 else "kernel"
    check(
        *random_geometry(np.random.default_rng(seed), 12),
        seed,
        tiles=tiles,
        partials=partials,
        placement=placement,
        scheduler="sync",
        tiles_per_task=16,
    )


@settings(max_examples=30)
@given(MODES, st.sampled_from(["float16", "float32"]))
def test_simd_form_equals_numpy_form(modes, partials):
    rng = np.random.default_rng(modes["seed"])
    shape, geometry = random_geometry(rng, 3)
    inputs = arrays(lambda shape: special_values(rng, shape), *shape, **geometry)
    assert_forms_agree(
        tfl.build("conv", inputs, direction="all", partials=partials, **geometry, **modes)
    )


@pytest.mark.parametrize(
    ("shape", "target"),
    [
        ((1, (70, 70), 3, (3, 3)), "gc200"),
        ((1, (1, 4200), 1, (1, 1)), "gc2"),
        ((1, (300, 300), 1, (1, 1)), "gc200"),
    ],
)
def test_limits_are_met_by_more_vertices_on_a_tile(shape, target):
    """In turn: 1,023 entries in a list, a loop of 4,095, and offsets of 16 bits."""
    geometry = {
        "stride": (9, 9) if shape[1][0] == 300 else (1, 1),
        "padding": (0,) * 4,
        "dilation": (1, 1),
    }
    options = {"tiles": 1, "target": target, "target.tile_memory": "8MiB"}
    check(shape, geometry, 0, **options)
    with pytest.raises(tfl.TileflowError, match="limits"):
        check(shape, geometry, 0, partition="1x1x1x1", **options)


EXAMPLE = [2, 0, 2, 2, 0, 3, 7, 2, 1, 0, 3, 2]


def one_vertex(table, x, w, outputs, **modes):
    g = graph(1, **modes)
    x, w = (g.input(name, np.float16(a)[:, None].repeat(4, 1)) for name, a in (("x", x), ("w", w)))
    out, lists = g.tensor("out", (outputs, 4)), tfl.Field.table(np.uint16(table), [len(table)])
    with g.compute_set("vmac") as step:
        step.add(VMAC, 0, x=x, w=w, out=out, lists=lists, depth=1, in_step=1, tap_step=1)
    g.output("out", out[:, 0])
    return g


def test_worked_example_of_a_worklist():
    x, w = np.arange(10), np.arange(1, 7)
    result = one_vertex([3, 0, 0, 0, 0, 0, *EXAMPLE], x, w, 4).plan().run()
    assert_run(result, out=np.float16([0, 0, x[2:5] @ w[:3] + x[7:] @ w[3:], x[3:6] @ w[:3]]))
    clear, multiply, reduce = (
        29 + 4,
        np.array([80, 17, 17, 17, 17, 17]),
        np.array([22, 22, 22, 22, 3, 3]),
    )
    assert (result["profile/slots"][0, 0] == clear + multiply + reduce).all()
    assert result["profile/memory_bytes"].sel(category="scratch") == 6 * 4 * 8
    noisy = one_vertex([3, 0, 0, 0, 0, 0, *EXAMPLE], x, w, 4, rounding="stochastic")
    assert draws(noisy)[0].tolist() == [9 + 2 * 2 + 2, 2, 2, 2, 0, 0]


def test_worked_example_of_the_reduction():
    table = [1, 1, 1, 1, 1, 0, *(word for k in range(5) for word in (0, 0, k, 0))]
    assert_run(one_vertex(table, [2048, 1, 1, 1, 1], [1], 1).plan().run(), out=np.float16([2052]))


def test_a_dot_product_is_cut_between_workers():
    """Two outputs are cut in three each, and five taps go 1, 2, 2."""
    lists = lists_of(worklists(1, Axis(1, 1, 1), Axis(6, 5, 2)))
    expected = [[0, 0, 0, 0], [0, 1, 1, 1], [0, 3, 3, 1], [1, 0, 1, 0], [1, 1, 2, 1], [1, 3, 4, 1]]
    assert [entries.tolist() for entries in lists] == [[entry] for entry in expected]


def test_ties_keep_the_order_of_the_kernel_rows():
    for entries in lists_of(worklists(1, Axis(22, 3, 20), Axis(8, 3, 6))):
        assert entries[:, 1].tolist() == [0, 3, 6] * 20


def test_each_image_is_rounded_into_the_weight_gradient():
    inputs = {"x": np.reshape([2048, 1, 1], (3, 1, 1, 1)), "grad_y": np.ones((3, 1, 1, 1))}
    for partials, expected in ("float16", 2048), ("float32", 2050):
        result = tfl.run(
            "conv",
            inputs,
            kernel=1,
            direction="grad_weight",
            tiles=1,
            partials=partials,
            partition="1x1x1x1",
        )
        assert_bits(result["outputs/grad_w"], np.float16([[[expected]]]))


def test_only_halos_and_weights_are_exchanged():
    result = tfl.run(
        "conv", batch=1, height=16, width=16, channels=4, padding=1, tiles=2, partition="1x2x1x1"
    )
    assert choices(result, "conv y") == {"partition": "1x2x1x1"}
    assert result["profile/bytes_received"][0].values.tolist() == [16 * 8, 16 * 8 + 9 * 8]
    assert result["profile/flops"] == 2 * 4 * 46 * 46  # 46 of each axis's 48 taps miss the padding
    assert result["profile/busy_workers"].sum() == numerics.WORKERS * 2


@pytest.mark.parametrize("seed", range(12))
def test_the_reference_is_scipys(seed):
    rng = np.random.default_rng(seed)
    (_, *sizes), geometry = random_geometry(rng, 8)
    inputs = arrays(lambda shape: rng.integers(-9, 9, shape), 3, *sizes, **geometry)
    chips = {"ipus": 2, "parallel": "data"} if seed % 2 else {}
    reference = tfl.build("conv", inputs, direction="all", **geometry, **chips).reference()
    for name, expected in scipy_conv(**inputs, **geometry).items():
        np.testing.assert_array_equal(reference[name], expected)


def test_data_parallel_chips_have_weights_of_their_own():
    g = tfl.Graph(tfl.target(tiles=4, ipus=2), parallel="data")
    x, w = g.input("x", np.ones((4, 6, 6, 4), "f2")), g.input("w", np.ones((3, 3, 4), "f2"))
    g.output("y", tfl.kernels.conv(g, x, w, partition="2x2x1x1"))
    run = g.plan().run()
    assert_run(run, y=np.full((4, 4, 4, 4), 9, "f2"))
    assert choices(run, "conv y") == {"partition": "2x2x1x1", "chips": "2x1x1x1"}
    assert run["profile/link_bytes"].sum() == 0


SMALL = st.integers(1, 6)
AXES = st.builds(Axis, SMALL, SMALL, SMALL, SMALL, SMALL, st.integers(-6, 12), SMALL, st.booleans())


def meetings(axis):
    """The input [output, tap] that each pair meets, by trying them all."""
    return axis.input_met(np.arange(axis.outputs)[:, None], np.arange(axis.taps))


@settings(max_examples=200)
@given(AXES)
def test_dot_products_have_just_the_terms_that_miss_the_padding(axis):
    found, (input_step, tap_step) = np.full((axis.outputs, axis.taps), PADDING), axis.steps
    for output, (terms, first_input, first_tap) in enumerate(np.transpose(axis.dot_products())):
        term = np.arange(terms)
        found[output, first_tap + term * tap_step] = first_input + term * input_step
    assert (found == meetings(axis)).all()


@settings(max_examples=200)
@given(AXES, SMALL, st.booleans())
def test_a_part_has_just_the_inputs_that_it_meets(axis, count, cuts_taps):
    size = axis.taps if cuts_taps else axis.outputs
    bounds = np.unique(np.arange(count + 1) * size // count)
    parts = axis.cut_taps(bounds) if cuts_taps else axis.cut_outputs(bounds)
    pieces = np.split(meetings(axis), bounds[1:-1], axis=int(cuts_taps))
    for expected, start, stop, kind in zip(pieces, *parts[:3], strict=True):
        found, met = meetings(parts.kinds[kind]), expected[expected != PADDING]
        assert (np.where(found == PADDING, PADDING, found + start) == expected).all()
        assert stop - start == (np.ptp(met) + 1 if met.size else 0)


def test_an_axis_is_cut_without_visiting_its_outputs_and_taps():
    """These are 10^15 pairs, in parts of three kinds: at either edge, and in between."""
    axis = Axis(inputs=10**10, taps=100_001, outputs=10**10, pad=50_000)
    parts = axis.cut_outputs(np.arange(0, 10**10 + 1, 100_000))
    assert sorted(kind.inputs for kind in parts.kinds) == [150_000, 150_000, 200_000]
    assert (parts.start[2], parts.stop[2]) == (150_000, 350_000)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"height": 300, "width": 300, "kernel": 255, "padding": 127}, "holds at least"),
        ({"height": 1, "width": 1, "kernel": 1, "channels": 50_000_000}, "12,500,000 groups"),
    ],
)
def test_what_is_too_large_to_plan_is_refused(options, message):
    with pytest.raises(tfl.TileflowError, match=message):
        tfl.build("conv", **{"batch": 1, "channels": 4} | options).plan()


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (None, {"height": 2}, "padded height is only 2"),
        (None, {"padding": "1x2x3"}, "padding must be"),
        (None, {"partition": "9x1x1x1"}, "more parts"),
        ({"x": np.ones((1, 4, 4, 2))}, {}, "w is missing"),
        ({"x": np.ones((1, 4, 4, 2)), "w": np.ones((3, 3, 4))}, {}, "channels is 2 in x, 4 in w"),
        (
            {"x": np.ones((1, 4, 4, 2)), "grad_y": np.ones((1, 3, 3, 2))},
            {"direction": "grad_weight", "kernel": 3},
            "output is 2 x 2",
        ),
        (
            {"w": np.ones((3, 3, 2)), "grad_y": np.ones((1, 3, 3, 2))},
            {"direction": "grad_input"},
            "give height and width",
        ),
    ],
)
def test_mistakes(inputs, options, message):
    with pytest.raises(tfl.TileflowError, match=message):
        tfl.run("conv", inputs, **options)
