"""Reductions, softmax and the norms, against NumPy, SciPy and PopLibs' formulas."""

import numpy as np
import pytest
from scipy import special

import tileflow as tfl
from support import assert_bits, assert_forms_agree, assert_run, graph, special_values
from tileflow import kernels

MEANINGS = {
    "sum": np.sum,
    "mean": np.mean,
    "max": np.max,
    "min": np.min,
    "sum_of_squares": lambda x, **options: np.sum(x * x, **options),
}


def half(x):
    return np.asarray(x, np.float32).astype(np.float16).astype(np.float32)


def placed(g, rng, values):
    """An input as a random view of a variable, with a random mapping."""
    order = rng.permutation(values.ndim) if rng.random() < 0.5 else np.arange(values.ndim)
    stored = values.transpose(order)
    margin = int(rng.random() < 0.2)
    x = g.input("x", np.pad(stored, margin))
    if rng.random() < 0.6:
        grid = np.ones(x.ndim, int)
        for axis in rng.permutation(x.ndim):
            grid[axis] = rng.integers(min(x.shape[axis], g.target.total_tiles // grid.prod())) + 1
        g.map_blocked(x, grid.tolist())
    return x[tuple(slice(margin, margin + n) for n in stored.shape)].transpose(*np.argsort(order))


def random_problem(rng):
    shape = rng.choice([1, 2, 5, 8, 12, 33], rng.integers(1, 5))
    while shape.prod() > 4000:
        shape = shape[1:]
    return tuple(shape.tolist()), tuple(np.flatnonzero(rng.random(len(shape)) < 0.6).tolist())


def output(g, tensor):
    g.output("y", tensor)
    run = g.plan().run("sync")
    assert_run(run)
    return run["outputs/y"].values


@pytest.mark.parametrize("seed", range(40))
def test_reductions_of_whole_numbers_are_exact_on_any_view_and_mapping(seed):
    rng = np.random.default_rng(seed)
    (shape, axes), function = random_problem(rng), list(MEANINGS)[seed % 5]
    values = rng.integers(-9, 10, shape).astype(rng.choice(["f2", "f4"]))
    g = graph(int(rng.choice([1, 7, 150])), ipus=int(rng.choice([1, 2])))
    options = {"axis": axes, "keepdims": bool(seed % 2)}
    y = output(g, kernels.reduce(g, placed(g, rng, values), function, dtype="f4", **options))
    expected = MEANINGS[function](values.astype(float), **options)
    np.testing.assert_allclose(y, expected, rtol=2e-7 * (function == "mean"), strict=False)
    np.testing.assert_allclose(g.reference()["y"], expected)
    assert y.shape == expected.shape


@pytest.mark.parametrize("seed", range(30))
def test_the_forms_agree_on_special_values(seed):
    rng = np.random.default_rng(seed)
    (shape, axes), (dtype, result) = random_problem(rng), rng.choice(["float16", "float32"], 2)
    g = graph(int(rng.integers(1, 6)), seed, rng.choice(["nearest", "stochastic"]))
    x = placed(g, rng, special_values(rng, shape, dtype))
    g.output("y", kernels.reduce(g, x, list(MEANINGS)[seed % 5], axes, dtype=result))
    if seed % 3 == 0:
        g.output("norm", kernels.layer_norm(g, x))
    assert_forms_agree(g)


def test_only_partial_results_are_exchanged():
    g = graph(16)
    x = g.input("x", np.ones((64, 256), "f2"))
    g.map_blocked(x, (4, 4))
    g.output("y", kernels.reduce(g, x, "sum", 1))
    # Each row has four partial sums in float32, one of which is already where it is needed.
    assert g.plan().profile.bytes_received.sum() == 64 * 3 * 4


def test_a_long_sum_of_halves_is_kept_in_float32_through_three_stages():
    g = graph(200)
    y = output(g, kernels.reduce(g, g.input("x", np.full(200_000, 1000, "f2")), "mean"))
    assert y == 1000
    assert g.plan().profile.sizes["step"] == 3


def test_nan_loses_a_maximum():
    g = graph(2)
    x = g.input("x", np.float32([[1, np.nan, -3], [-np.inf] * 3]))
    assert_bits(output(g, kernels.reduce(g, x, "max", 1)), np.float32([1, -np.inf]))


@pytest.mark.parametrize("seed", range(10))
def test_softmax_and_its_logarithm_in_float32(seed):
    rng = np.random.default_rng(seed)
    (shape, _), name = random_problem(rng), ["softmax", "log_softmax"][seed % 2]
    values, axis = rng.normal(500, 20, shape).astype("f4"), int(rng.integers(len(shape)))
    g = graph(int(rng.choice([1, 9])), ipus=1 + seed // 8)
    y = output(g, getattr(kernels, name)(g, placed(g, rng, values), axis))
    expected = getattr(special, name)(values.astype(float), axis)
    np.testing.assert_allclose(y, expected, rtol=2e-5, atol=1e-6)
    np.testing.assert_allclose(g.reference()["y"], expected, atol=1e-12)


def test_half_softmax_rounds_after_each_pass_and_survives_masks():
    values = np.random.default_rng(0).normal(0, 2, (12, 4)).astype("f2")
    values[:3, 0], values[:3, 1], values[3] = -65504, 300, -65504
    g = graph(3)
    y = output(g, kernels.softmax(g, g.input("x", values)))
    x = values.astype("f4")
    powers = half(np.exp(half(np.maximum(x - x.max(1, keepdims=True), -65504))))
    assert_bits(y, (powers * half(1 / powers.sum(1, keepdims=True))).astype("f2"))


def normalised(x, axes, is_centred=True):
    x = x.astype(float)
    x = x - x.mean(axes, keepdims=True) * is_centred
    return x / np.sqrt((x * x).mean(axes, keepdims=True) + 1e-5)


@pytest.mark.parametrize("tiles", [1, 5, 64])
@pytest.mark.parametrize("kind", ["layer", "rms", "group", "batch"])
def test_norms_in_float32_with_outliers(kind, tiles):
    rng = np.random.default_rng(tiles)
    values = rng.normal(size=(4, 3, 5, 12)).astype("f4")
    values[..., 7] *= 300
    gamma, beta, mean, variance = arrays = rng.uniform(0.5, 2, (4, 12)).astype("f4")
    g = tfl.Graph(tfl.target("gc200", tiles=tiles, ipus=1 + (tiles == 5)), parallel="data")
    x, given = placed(g, rng, values), [g.input(f"p{k}", each) for k, each in enumerate(arrays)]
    if kind == "layer":
        y = kernels.layer_norm(g, x, *given[:2], axis=2)
        expected = normalised(values, (2, 3)) * gamma + beta
    elif kind == "rms":
        y, expected = kernels.rms_norm(g, x, given[0]), normalised(values, 3, False) * gamma
    elif kind == "group":
        y = kernels.group_norm(g, x, None, given[1], groups=3)
        expected = normalised(values.reshape(4, 15, 3, 4), (1, 3)).reshape(values.shape) + beta
    else:
        y = kernels.batch_norm(g, x, *given)
        expected = (values - mean.astype(float)) / np.sqrt(variance + 1e-5) * gamma + beta
    np.testing.assert_allclose(output(g, y), expected, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(g.reference()["y"], expected, rtol=1e-6, atol=1e-6)


def test_half_layer_norm_rounds_as_poplibs_and_squares_do_not_overflow():
    rng = np.random.default_rng(0)
    x = rng.integers(-40, 40, (6, 32)).astype("f4")
    x[:, 3] = 900
    gamma, beta = half(rng.normal(size=(2, 32)))
    g = graph(4)
    tensors = (g.input(f"x{k}", each.astype("f2")) for k, each in enumerate([x, gamma, beta]))
    y = output(g, kernels.layer_norm(g, *tensors))
    mean = half(x.mean(1, keepdims=True))
    factor = half(1 / np.sqrt((x * x).mean(1, keepdims=True) - mean * mean + np.float32(1e-5)))
    assert_bits(y, (half(half(half(x - mean) * factor) * gamma) + beta).astype("f2"))


def test_a_variance_that_the_half_mean_makes_negative_is_zero_as_in_poplibs():
    """The mean of 100.046875 rounds up to 100.0625, whose square exceeds the mean square by 2.1."""
    x = np.half([[99, 101, 99.0625, 101.125]])
    g = graph(1)
    y = output(g, kernels.layer_norm(g, g.input("x", x)))
    factor = half(1 / np.sqrt(np.float32(1e-5)))
    assert_bits(y, ((x.astype("f4") - 100.0625) * factor).astype("f2"))


@pytest.mark.parametrize("kernel", [kernels.softmax, kernels.layer_norm, kernels.rms_norm])
def test_a_tensor_without_rows_gives_none(kernel):
    g = graph(2)
    assert output(g, kernel(g, g.input("x", np.zeros((0, 4), "f4")))).shape == (0, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g, x: kernels.reduce(g, x, "median"), "function"),
        (lambda g, x: kernels.reduce(g, x, "max", 2), "no axis 2"),
        (lambda g, x: kernels.reduce(g, x[:0], "max", 0), "no axis 0 with terms"),
        (lambda g, x: kernels.reduce(g, x, "max", (1, -1)), "twice"),
        (lambda g, x: kernels.softmax(g, np.ones(3)), "takes tensors"),
        (lambda g, x: kernels.layer_norm(g, x, x[:, 0]), "cannot broadcast"),
        (lambda g, x: kernels.layer_norm(g, x, epsilon=-1), "epsilon"),
        (lambda g, x: kernels.rms_norm(g, x, g.tensor("gamma", (6,), "f2")), "same throughout"),
        (lambda g, x: kernels.group_norm(g, x, groups=4), "4 equal groups"),
        (lambda g, x: kernels.batch_norm(g, x, x[0], x[0], x[0], x[:, 0]), "variance needs"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    g = graph(2)
    with pytest.raises(tfl.TileflowError, match=message):
        call(g, g.input("x", np.ones((4, 6), "f4")))
