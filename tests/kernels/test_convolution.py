"""Dense and grouped convolution: values against SciPy, the two forms, spreading and refusals."""

import numpy as np
import pytest
from scipy import signal

import tileflow as tfl
from support import assert_bits, assert_forms_agree, assert_run, choices, graph, special_values
from tileflow.kernels.convolution.operation import convolution

TYPES = [("float16", "float16"), ("float16", "float32"), ("float32", "float32")]
# The shapes of x and w, and the options.
LAYERS = {
    "3x3": ((2, 7, 6, 20), (3, 3, 20, 24), {"padding": 1}),
    "stem": ((1, 17, 18, 3), (7, 7, 3, 20), {"stride": 2, "padding": 3}),
    "two taps down": ((2, 9, 5, 7), (4, 2, 7, 9), {"dilation": (2, 1), "padding": [(3, 0), 1]}),
    "pointwise": ((2, 5, 4, 33), (1, 1, 33, 17), {}),
    "strided pointwise": ((3, 7, 6, 35), (1, 1, 35, 18), {"stride": 2}),
    "padded pointwise": ((1, 3, 4, 5), (1, 1, 5, 6), {"stride": 2, "padding": [(0, 3), 1]}),
    "patches": ((2, 8, 12, 3), (4, 4, 3, 19), {"stride": 4}),
    "patches of a sequence": ((2, 12, 3), (4, 3, 5), {"stride": 4}),
    "wide groups": ((1, 5, 5, 40), (3, 2, 20, 36), {"groups": 2}),
    "thin groups": ((2, 6, 5, 28), (3, 3, 4, 28), {"groups": 7, "padding": 1}),
    "grouped pointwise": ((2, 3, 3, 18), (1, 1, 6, 9), {"groups": 3}),
    "depthwise": ((2, 6, 7, 19), (3, 3, 1, 19), {"groups": 19, "padding": 1, "stride": (1, 2)}),
    "channel multiplier": ((1, 6, 5, 5), (3, 3, 1, 15), {"groups": 5}),
    "sequence": ((2, 30, 18), (5, 18, 7), {"stride": 3, "dilation": 2, "padding": [(8, 1)]}),
    "volume": ((2, 4, 5, 6, 4), (3, 2, 3, 2, 6), {"groups": 2, "stride": (1, 2, 1), "padding": 1}),
    "mostly padding": ((1, 2, 1, 2), (3, 2, 2, 3), {"padding": 4}),
    "far taps": ((1, 3, 2, 3), (3, 1, 3, 2), {"padding": [40, 0], "dilation": 40}),
    "single": ((1, 1, 1, 1), (1, 1, 1, 1), {}),
}


def expected(x, w, stride=1, padding=0, dilation=1, groups=1):
    rank = x.ndim - 2
    stride, dilation = np.broadcast_to(stride, rank), np.broadcast_to(dilation, rank)
    sides = [np.broadcast_to(p, 2) for p in ([padding] * rank if type(padding) is int else padding)]
    x = np.pad(x.astype(float), [(0, 0), *sides, (0, 0)])
    dilated = np.zeros((*(np.subtract(w.shape[:-2], 1) * dilation + 1), *w.shape[-2:]))
    dilated[*(np.s_[::d] for d in dilation)] = w
    inputs, outs = np.split(x, groups, axis=-1), w.shape[-1] // groups
    maps = [
        signal.correlate(inputs[k // outs], dilated[None, ..., k], "valid", "direct")
        for k in range(w.shape[-1])
    ]
    return np.concatenate(maps, axis=-1)[:, *(np.s_[::s] for s in stride)]


def small_integers(shape, dtype, seed=0):
    """Every sum of their products is exact, in any order."""
    return np.random.default_rng([seed, *shape]).integers(-2, 3, shape).astype(dtype)


def built(g, x, w, **options):
    g.output("y", convolution(g, g.input("x", x), g.input("w", w), **options))
    return g


def assert_exact(g, x, w, partials=None, **options):
    result = built(g, x, w, partials=partials, **options).plan().run()
    exact = expected(x, w, **options) + 0
    assert_run(result, y=exact.astype(x.dtype))
    np.testing.assert_array_equal(g.reference()["y"], exact)
    return result


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(("types", "tiles"), [*zip(TYPES, (64, 1, 7), strict=True)])
def test_values_are_those_of_scipy(name, types, tiles):
    (x, w, options), (dtype, partials) = LAYERS[name], types
    x, w = small_integers(x, dtype), small_integers(w, dtype, 1)
    assert_exact(graph(tiles), x, w, partials, **options)


@pytest.mark.parametrize(
    "name", ["3x3", "stem", "two taps down", "strided pointwise", "thin groups", "volume"]
)
@pytest.mark.parametrize(("dtype", "partials"), TYPES)
def test_the_forms_agree_on_special_values(name, dtype, partials):
    (x, w, options), rng = LAYERS[name], np.random.default_rng(len(name))
    g = graph(3, rounding="stochastic", machine="gc2" if len(name) % 3 == 0 else "gc200")
    x, w = special_values(rng, (1, *x[1:]), dtype), special_values(rng, w, dtype)
    assert_forms_agree(built(g, x, w, partials=partials, **options))


def test_half_partials_round_after_each_tap_and_float_partials_do_not():
    x = np.zeros((1, 5, 16), "f2")
    x[0, :, 0] = 2048, 1, 1, 1, 1  # a half cannot hold 2,049
    w = np.ones((5, 16, 1), "f2")
    for partials, total in ("float16", 2048), ("float32", 2052):
        assert_run(built(graph(1), x, w, partials=partials).plan().run(), y=np.half([[[total]]]))


def test_padding_takes_no_arithmetic():
    """An infinite weight would turn a zero of the padding into NaN."""
    w = np.ones((3, 16, 1), "f2")
    w[0] = np.inf
    y = built(graph(1), np.ones((1, 2, 16), "f2"), w, padding=1).plan().run()["outputs/y"].values
    assert y[0, 0, 0] == 32
    assert np.isnan(y[0, 1, 0])


def test_the_cycles_of_one_vertex_are_as_counted_by_hand():
    """Each worker has one row of 8 outputs, at each of 9 positions, for 2 x 2 grains."""
    g = built(graph(1), np.zeros((1, 8, 10, 32), "f2"), np.zeros((3, 3, 32, 32), "f2"))
    profile = g.plan().profile
    clearing, multiplying = 10 + 2 * (5 + 32), 9 + 36 * (9 + 24 + 4 * 8)
    workers = profile.cycles.sel(phase="compute") - profile.supervisor_cycles - profile.copy_cycles
    assert workers.sum() == 6 * (clearing + multiplying)
    assert profile.flops == 2 * 6 * 8 * 9 * 32 * 32
    assert profile.counted.all()


def test_a_pointwise_layer_takes_the_time_of_its_matrix_product():
    x, w = np.zeros((2, 6, 5, 64), "f2"), np.zeros((1, 1, 64, 48), "f2")
    product = graph(16)
    product.output("y", product.input("x", x.reshape(60, 64)) @ product.input("w", w[0, 0]))
    profile = built(graph(16), x, w).plan().profile
    assert profile.total_cycles == product.plan().profile.total_cycles
    assert set(profile.operation.values) == {"convolution"}


@pytest.mark.parametrize(
    ("x", "w", "options"),
    [
        ((1, 3, 3, 400), (3, 3, 400, 16), {"padding": 1}),
        ((1, 4, 4, 500), (1, 1, 500, 16), {"stride": 2}),
    ],
)
def test_a_deep_layer_on_a_small_field_cuts_its_sums_among_tiles(x, w, options):
    x, w = (np.sign(small_integers(shape, "f2")) for shape in (x, w))
    result = assert_exact(graph(64), x, w, **options)
    taps, ins = map(int, choices(result, "convolution")["partition"].split("x")[5:7])
    assert taps * ins > 1


@pytest.mark.parametrize(
    ("x", "w", "options", "memory"),
    [
        ((1, 4, 4, 256), (3, 3, 256, 16), {"padding": 1}, "80KiB"),
        ((1, 90, 60, 3), (5, 5, 3, 2), {"padding": 2, "stride": 3}, "62KiB"),
        ((6, 9, 9, 64), (1, 1, 64, 16), {"stride": 2}, "58KiB"),
    ],
)
def test_a_layer_that_is_short_of_memory_runs_in_slices(x, w, options, memory):
    x, w = (np.sign(small_integers(shape, "f2")) for shape in (x, w))
    result = assert_exact(graph(2, tile_memory=memory), x, w, **options)
    assert choices(result, "convolution")["slices"] > 1


@pytest.mark.parametrize("name", ["3x3", "pointwise", "strided pointwise", "thin groups"])
@pytest.mark.parametrize(("ipus", "parallel"), [(2, "data"), (4, "model")])
def test_several_chips_share_the_work(name, ipus, parallel):
    x, w, options = LAYERS[name]
    g = tfl.Graph(tfl.target("gc200", tiles=3, ipus=ipus), parallel=parallel)
    x, w = small_integers((4, *x[1:]), "f2"), small_integers(w, "f2")
    profile = assert_exact(g, x, w, **options)["profile"]
    by_chip = profile.cycles.sel(phase="compute").sum("step").groupby("ipu").max()
    assert np.count_nonzero(by_chip) > 1


@pytest.mark.parametrize("is_mapped", [False, True])
@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (1, 1), (1, 2), (2, 2)])
def test_operands_may_be_any_views(kernel, stride, is_mapped):
    x, w = small_integers((2, 5, 6, 9), "f4"), small_integers((7, 5, kernel, kernel), "f4")
    g = graph(5)
    tensors = g.input("x", x), g.input("w", w)
    for tensor in tensors * is_mapped:
        g.map_linear(tensor)

    def views(x, w):
        return x.transpose(0, 2, 3, 1)[:, ::-1, 1:], w.transpose(2, 3, 1, 0)

    g.output("y", convolution(g, *views(*tensors), stride=stride))
    assert_run(g.plan().run(), y=np.float32(expected(*views(x, w), stride) + 0))


def test_the_bits_do_not_depend_on_the_tiles_in_a_task():
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(1, 6, 6, 40)).astype("f2"), rng.normal(size=(3, 3, 40, 20)).astype("f2")
    plan = built(graph(12, rounding="stochastic"), x, w).plan()
    assert_bits(*(plan.run(tiles_per_task=n)["outputs/y"].values for n in (1, 12)))


def test_weights_are_spread_evenly_over_a_whole_chip():
    g = tfl.Graph("c600")
    x, w = (
        g.input("x", np.zeros((1, 7, 7, 512), "f2")),
        g.input("w", np.zeros((3, 3, 512, 512), "f2")),
    )
    convolution(g, x, w, padding=1)
    tile, _, shape = w.homes()
    assert np.bincount(tile, shape.prod(axis=1)).max() < 1.5 * w.size / 1472


def test_labels_are_kept_where_an_axis_is_unchanged():
    g = graph(2)
    x = g.input("x", np.zeros((2, 4, 4, 3), "f4")).labelled("nhwc", {"h": np.arange(4) * 10})
    y = convolution(g, x, g.input("w", np.zeros((3, 3, 3, 5), "f4")), padding=(1, 0))
    assert y.dims == ("n", "h", "out_w", "out_c")
    assert list(y.coords) == ["h"]


@pytest.mark.parametrize(
    ("x", "w", "options", "message"),
    [
        ((4, 3), (3, 2), {}, "1, 2 or 3 field axes"),
        ((1, 4, 4, 3), (2, 3, 2), {}, "1, 2 or 3 field axes"),
        ((0, 4, 3), (2, 3, 2), {}, "not empty"),
        ((1, 4, 6), (2, 2, 2), {"groups": 2}, "takes 4 channels"),
        ((1, 4, 6), (2, 3, 5), {"groups": 2}, "into 2 groups"),
        ((1, 4, 3), (2, 3, 2), {"groups": 0}, "groups must be"),
        ((1, 4, 3), (3, 3, 2), {"dilation": 2}, "spans 5 along field axis 0"),
        ((1, 4, 3), (2, 3, 2), {"stride": 0}, "stride must be"),
        ((1, 4, 3), (2, 3, 2), {"stride": (1, 1)}, "each of the 1 field axes"),
        ((1, 4, 3), (2, 3, 2), {"padding": -1}, "padding must be"),
        ((1, 4, 3), (2, 3, 2), {"padding": [(1, 2, 3)]}, "padding must be"),
        ((1, 4, 3), (2, 3, 2), {"partials": "float16"}, "float32 partials"),
    ],
)
def test_bad_arguments_are_refused(x, w, options, message):
    with pytest.raises(tfl.TileflowError, match=message):
        built(graph(2), np.zeros(x, "f4"), np.zeros(w, "f4"), **options)
