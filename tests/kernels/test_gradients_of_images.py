"""The gradients of convolutions, pooling and dropout, against finite differences."""

from functools import partial

import numpy as np
import pytest
from differences import assert_gradients

import tileflow as tfl
from support import assert_forms_agree
from tileflow import kernels

DATA_PARALLEL = {"target": tfl.target("gc200", tiles=4, ipus=2), "parallel": "data"}


def normal(*shapes, dtype="float32"):
    rng = np.random.default_rng(1)
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]


@pytest.mark.parametrize(
    ("x", "w", "options"),
    [
        ((2, 6, 5, 3), (3, 3, 3, 4), {"padding": 1}),
        ((2, 9, 8, 3), (7, 7, 3, 4), {"padding": 3, "stride": 2}),
        ((2, 4, 4, 5), (1, 1, 5, 4), {}),
        ((2, 6, 5, 5), (1, 1, 5, 4), {"stride": 2}),
        ((1, 4, 6, 3), (2, 2, 3, 4), {"stride": 2}),
        ((2, 17, 4), (3, 2, 6), {"stride": 4, "dilation": 2, "padding": [(7, 0)], "groups": 2}),
        ((2, 11, 3), (2, 1, 3), {"stride": 2, "dilation": 3, "groups": 3}),
        ((1, 1, 2), (1, 2, 2), {"stride": 3, "padding": 2}),
        ((2, 12, 7, 4), (3, 2, 2, 6), {"stride": (3, 1), "dilation": 2, "padding": 1, "groups": 2}),
        ((3, 8, 11, 2), (2, 5, 2, 3), {"stride": (4, 2)}),
        ((1, 1, 4, 2), (2, 2, 2, 3), {"stride": 5, "padding": [(3, 0), (1, 1)]}),
        ((1, 4, 3, 5, 2), (2, 1, 3, 2, 3), {"stride": (2, 1, 1), "padding": (0, 2, 1)}),
    ],
)
def test_a_convolution_has_gradients(x, w, options):
    assert_gradients(partial(kernels.convolution, **options), *normal(x, w))


def test_a_strided_input_gradient_does_only_the_forward_arithmetic():
    def flops(has_gradient):
        graph = tfl.Graph(tfl.target("gc200", tiles=4))
        x, w = map(graph.input, "xw", normal((1, 16, 16, 16), (3, 3, 16, 16)))
        y = kernels.convolution(graph, x, w, stride=2, padding=1)
        graph.output("out", graph.gradients(y, [x], y)[0] if has_gradient else y)
        return float(graph.plan().profile.flops.sum())

    assert flops(True) == pytest.approx(2 * flops(False), rel=0.05)


@pytest.mark.parametrize("settings", [{}, DATA_PARALLEL])
def test_a_stem_of_halves_has_gradients(settings):
    arrays = normal((2, 9, 10, 3), (5, 5, 3, 4), dtype="float16")
    assert_gradients(partial(kernels.convolution, stride=2, padding=2), *arrays, **settings)


def test_a_weight_gradient_does_not_copy_out_every_window():
    graph = tfl.Graph(tfl.target("gc200", tiles=4))
    x, w = map(graph.input, "xw", normal((2, 32, 32, 8), (9, 1, 8, 8)))
    y = kernels.convolution(graph, x, w, padding=[4, 0])
    graph.output("out", graph.gradients(y, [w], y)[0])
    windows_bytes = 9 * x.size * x.dtype.itemsize
    assert graph.plan().profile.tile_bytes.sum("tile").max() < windows_bytes


@pytest.mark.parametrize("settings", [{}, DATA_PARALLEL])
@pytest.mark.parametrize("groups", [1, 2])
def test_a_convolution_of_views_of_halves_has_gradients(groups, settings):
    def layer(graph, x, w):
        x, w = x.transpose(0, 2, 3, 1), w.transpose(2, 3, 1, 0)
        y = kernels.convolution(graph, x, w, stride=(2, 1), padding=1, groups=groups)
        return y.transpose(0, 3, 1, 2)

    arrays = normal((2, 4, 6, 5), (6, 4 // groups, 3, 3), dtype="float16")
    assert_gradients(layer, *arrays, **settings)


POOLINGS = [
    ((2, 8, 7, 5), {"kernel": 3, "stride": 2, "padding": 1}),
    ((2, 5, 4, 3), {"kernel": (5, 4)}),
    ((1, 11, 2), {"kernel": 3, "stride": 3, "dilation": 2, "ceil_mode": True}),
    ((1, 4, 5, 3, 2), {"kernel": 2}),
]


@pytest.mark.parametrize("pool", [kernels.max_pool, kernels.average_pool])
@pytest.mark.parametrize(("shape", "options"), POOLINGS)
def test_pooling_has_a_gradient(pool, shape, options):
    assert_gradients(partial(pool, **options), *normal(shape))


@pytest.mark.parametrize(
    "pool", [kernels.max_pool, partial(kernels.average_pool, count_padding=True)]
)
def test_pooling_of_a_view_of_halves_has_a_gradient(pool):
    def pooled(graph, x):
        y = pool(graph, x.transpose(0, 2, 3, 1), (3, 2), stride=(2, 3), padding=[1, 0])
        return y.transpose(0, 3, 1, 2)

    distinct = np.random.default_rng(2).permutation(2 * 5 * 6 * 7).astype(np.float16)
    assert_gradients(pooled, distinct.reshape(2, 5, 6, 7) / 64, **DATA_PARALLEL)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_both_forms_of_a_maximum_s_gradient_agree(dtype):
    graph = tfl.Graph(tfl.target("gc200", tiles=5), rounding="stochastic")
    values, grad = normal((2, 7, 9, 5), (2, 7, 9, 5), dtype=dtype)
    x = graph.input("x", values.round())
    y = kernels.max_pool(graph, x, 3, stride=1, padding=1)
    graph.output("dx", graph.gradients(y, [x], graph.input("grad", grad))[0])
    assert_forms_agree(graph)


@pytest.mark.parametrize("tiles", [1, 24])
def test_the_first_of_tied_maxima_gets_the_gradient(tiles):
    rng = np.random.default_rng(3)
    values, grads = rng.integers(0, 2, (1, 12, 10, 1)), rng.integers(1, 9, (1, 6, 5, 1))
    padded, expected = np.pad(values[0, ..., 0], 1, constant_values=-1), np.zeros((14, 12))
    for row, col in np.ndindex(6, 5):
        down, across = divmod(padded[2 * row : 2 * row + 3, 2 * col : 2 * col + 3].argmax(), 3)
        expected[2 * row + down, 2 * col + across] += grads[0, row, col, 0]

    graph = tfl.Graph(tfl.target("gc200", tiles=tiles), rounding="stochastic")
    x, grad = graph.input("x", np.float16(values)), graph.input("grad", np.float16(grads))
    y = kernels.max_pool(graph, x, 3, stride=2, padding=1)
    graph.output("dx", graph.gradients(y, [x], grad)[0][0, ..., 0])
    np.testing.assert_array_equal(graph.reference()["dx"], expected[1:-1, 1:-1])
    np.testing.assert_array_equal(graph.plan().run("sync")["outputs/dx"], expected[1:-1, 1:-1])


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ({"padding": (1, 0, 2, 3), "stride": 2, "method": "slic"}, {}),
        ({"dilation": (2, 1), "stride": (1, 3), "partials": "float32"}, DATA_PARALLEL),
    ],
)
def test_a_depthwise_convolution_has_gradients(options, settings):
    arrays = normal((2, 7, 8, 6), (3, 3, 6), dtype="float16")
    assert_gradients(partial(kernels.conv, **options), *arrays, **settings)


def test_a_depthwise_input_gradient_has_none_of_its_own():
    arrays = normal((1, 2, 2, 4), (3, 3, 4), dtype="float16")
    with pytest.raises(tfl.TileflowError, match="conv grad input has no gradient"):
        assert_gradients(partial(kernels.conv_grad_input, size=(4, 4)), *arrays)


@pytest.mark.parametrize("settings", [{}, DATA_PARALLEL])
@pytest.mark.parametrize("stream", ["hardware", "portable"])
def test_a_dropout_of_a_view_has_a_gradient(stream, settings):
    def dropped(graph, x):
        return kernels.dropout(graph, x.T[:, 1:], 0.6, modifier=3, stream=stream).T

    assert_gradients(dropped, *normal((38, 10)), **settings)


@pytest.mark.parametrize("options", [{"modifier": 7}, {"stream": "portable"}])
def test_a_dropout_reuses_its_mask_in_every_turn(options):
    graph, turns = tfl.Graph(tfl.target("gc200", tiles=4)), 3
    x = graph.input("x", np.ones((9, 31), np.float16))
    grad = graph.input("grad", np.ones((31, 9), np.float16)).T
    keep = graph.input("keep", np.float16([0.5]))
    # Each turn has its own bit of these sums.
    totals = [graph.input(name, np.zeros(x.shape, np.float16)) for name in ("forward", "backward")]
    with graph.repeat(turns):
        y = kernels.dropout(graph, x, keep, scale=1, **options)
        for total, term in zip(totals, [y, *graph.gradients(y, [x], grad)], strict=True):
            total *= 2
            total += term
    for total in totals:
        graph.output(total.name, total)
    outputs = graph.plan().run("sync")["outputs"]
    np.testing.assert_array_equal(outputs["backward"].values, outputs["forward"].values)
    assert len(np.unique(outputs["forward"])) == 2**turns


def test_a_dropout_refuses_what_has_no_gradient():
    with pytest.raises(tfl.TileflowError, match="mask cannot be drawn again"):
        assert_gradients(partial(kernels.dropout, keep=0.5), *normal(8))
    with pytest.raises(tfl.TileflowError, match="no gradient for its keep or its scale"):
        assert_gradients(partial(kernels.dropout, modifier=1), *normal(8), np.float32([0.5]))
