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
