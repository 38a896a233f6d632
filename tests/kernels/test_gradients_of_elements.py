"""The gradients of the elementwise kernels and of the scaled add."""

import numpy as np
import pytest
from differences import assert_gradients

import tileflow as tfl
from support import assert_forms_agree
from tileflow import kernels

TYPES = pytest.mark.parametrize("dtype", ["float16", "float32"])
OF_ANY = [
    "negative", "absolute", "square", "exp", "sin", "cos", "erf", "relu", "leaky_relu", "tanh",
    "sigmoid", "hard_sigmoid", "swish", "hard_swish", "gelu", "sign",
]  # fmt: skip
OF_POSITIVES = ["sqrt", "rsqrt", "reciprocal", "log"]
BINARY = ["add", "subtract", "multiply", "divide", "maximum", "minimum", "power"]


def normal(dtype, *shapes):
    rng = np.random.default_rng(1)
    return [np.asarray(2 * rng.normal(size=shape), dtype) for shape in shapes]


def positive(dtype, *shapes):
    rng = np.random.default_rng(2)
    return [np.asarray(rng.uniform(0.5, 2, size=shape), dtype) for shape in shapes]


def gradients_at(function, *arrays):
    """The gradients of the sum of a function's results, as the tiles compute them."""
    graph = tfl.Graph(tfl.target("gc200", tiles=2))
    tensors = [graph.input(f"x{k}", array) for k, array in enumerate(arrays)]
    total = kernels.sum(graph, function(graph, *tensors), None)
    for k, gradient in enumerate(graph.gradients(total, tensors)):
        graph.output(f"d{k}", gradient)
    outputs = graph.plan().run("sync")["outputs"]
    return [outputs[f"d{k}"].values.tolist() for k in range(len(arrays))]


@TYPES
@pytest.mark.parametrize("name", OF_ANY + OF_POSITIVES)
def test_a_function_of_one_view(name, dtype):
    values = (positive if name in OF_POSITIVES else normal)(dtype, (9, 14))
    assert_gradients(lambda graph, x: getattr(kernels, name)(graph, x.T[::2]).T, *values)


@TYPES
def test_gelu_by_erf(dtype):
    assert_gradients(lambda graph, x: kernels.gelu(graph, x, "none"), *normal(dtype, (50,)))


@pytest.mark.parametrize("name", ["floor", "ceil"])
def test_steps_have_no_slope(name):
    assert gradients_at(getattr(kernels, name), np.float32([0.5, -1.5])) == [[0, 0]]


@TYPES
@pytest.mark.parametrize("name", BINARY)
def test_both_operands_broadcast(name, dtype):
    assert_gradients(getattr(kernels, name), *positive(dtype, (3, 1, 5), (4, 1)))


@pytest.mark.parametrize("name", BINARY)
def test_numbers_on_either_side(name):
    kernel = getattr(kernels, name)
    assert_gradients(
        lambda graph, x: kernel(graph, 1.3, x) + 3 * kernel(graph, x, 1.3),
        *positive("float16", (12,)),
    )


@pytest.mark.parametrize("name", BINARY)
@pytest.mark.parametrize(("dtype", "other"), [("float16", "float32"), ("float32", "float16")])
def test_one_element_of_the_other_type(name, dtype, other):
    assert_gradients(getattr(kernels, name), *positive(dtype, (3, 5)), np.full(1, 1.25, other))


def test_in_place():
    def function(graph, x, bias, scale):
        y = x * scale
        y += bias
        y[1:] -= x[:-1]
        y *= 3
        y[:, ::2] /= 4
        return y

    assert_gradients(function, *normal("float32", (4, 6), (6,), ()))


def test_a_factor_of_a_product_in_place_is_refused():
    def function(graph, x, y):
        return kernels.multiply(graph, x + 1, y, in_place=True)

    with pytest.raises(tfl.TileflowError, match="gradient of multiply needs"):
        gradients_at(function, *normal("float32", (4,), (4,)))


@pytest.mark.parametrize(("dtype", "other"), [("float16", "float32"), ("float32", "float16")])
def test_cast(dtype, other):
    assert_gradients(lambda graph, x: kernels.cast(graph, x.T, other), *normal(dtype, (3, 5)))


@TYPES
def test_where(dtype):
    def function(graph, mask, x, y):
        return kernels.where(graph, mask, x, y) + kernels.where(graph, ~mask, 2, x)

    assert_gradients(function, np.arange(5) % 2 == 0, *normal(dtype, (3, 5), (3, 1)))


@TYPES
@pytest.mark.parametrize("name", ["clip", "hard_sigmoid"])
@pytest.mark.parametrize("parameters", [(-0.375, 0.75), (0.75, 0.25)])
def test_parameters_that_are_tensors(name, parameters, dtype):
    scalars = [np.full(1, each, dtype) for each in parameters]
    assert_gradients(getattr(kernels, name), *normal(dtype, (40,)), *scalars)


def test_a_learned_leak_and_a_clip_on_one_side():
    assert_gradients(
        lambda graph, x, alpha: kernels.clip(graph, kernels.leaky_relu(graph, x, alpha), high=1),
        *normal("float32", (40,), ()),
    )


def test_corners_follow_pytorch():
    x = np.float32([-1, 0, 1])
    assert gradients_at(kernels.relu, x) == [[0, 0, 1]]
    assert gradients_at(kernels.absolute, x) == [[-1, 0, 1]]
    assert gradients_at(kernels.maximum, x, 0 * x) == [[0, 0.5, 1], [1, 0.5, 0]]
    assert gradients_at(lambda graph, x: x**0, x) == [[0, 0, 0]]
    assert gradients_at(kernels.gelu, np.float16([-60000, 0, 60000])) == [[0, 0.5, 1]]


@pytest.mark.parametrize(
    ("dtype", "rounding"),
    [("float16", "nearest"), ("float16", "stochastic"), ("float32", "nearest")],
)
def test_both_forms_of_the_gradients_in_one_pass_agree(dtype, rounding):
    values, grad = normal(dtype, (70,), (70,))
    values[:3] = grad[2:5] = np.inf, np.nan, np.finfo(dtype).smallest_subnormal
    graph = tfl.Graph(tfl.target("gc200", tiles=2), rounding=rounding)
    x, grad = graph.input("x", values), graph.input("grad", grad)
    for name in "relu", "clip", "tanh", "gelu", "swish", "leaky_relu":
        graph.output(name, *graph.gradients(getattr(kernels, name)(graph, x), [x], grad))
    assert_forms_agree(graph)


@TYPES
def test_fill(dtype):
    def function(graph, x, value):
        y = x * 2
        y[0] = 5
        kernels.fill(graph, y[:, 1::2], value)
        return y

    assert_gradients(function, *normal(dtype, (3, 6)), np.ones(1, "float32"))


@pytest.mark.parametrize(
    ("form", "a", "dtype"),
    [("x-ax+by", 0.3, "float16"), ("ax+by", 0.3, "float32"), ("x+by", 1, "float16")],
)
def test_scaled_add(form, a, dtype):
    def function(graph, x, y, b):
        return kernels.scaled_add(graph, x * 2, y.T, a=a, b=b, form=form)

    assert_gradients(function, *normal(dtype, (4, 6), (6, 4)), np.full(1, 0.5, "float32"))


def test_a_bias_is_summed_across_replicas():
    assert_gradients(
        lambda graph, x, bias: kernels.gelu(graph, x + bias),
        *normal("float32", (8, 12), (12,)),
        target=tfl.target("gc200", ipus=2, tiles=4),
        parallel="data",
    )


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("shape", [(5, 8), (3, 1, 8)])
def test_a_wide_operand_that_few_samples_share_has_a_gradient(shape, dtype):
    rng = np.random.default_rng(0)
    x, table = (rng.normal(size=size).astype(dtype) for size in ((3, 5, 8), shape))
    assert_gradients(kernels.multiply, x, table)
