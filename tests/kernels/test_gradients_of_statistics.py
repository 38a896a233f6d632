"""The gradients of reductions, softmax and the norms, and the kernels that only training uses."""

import numpy as np
import pytest
from differences import assert_gradients

import tileflow as tfl
from tileflow import kernels
from tileflow.kernels.statistics.kernels import batch_statistics_norm

TYPES = pytest.mark.parametrize("dtype", ["float16", "float32"])
REPLICAS = {"target": tfl.target("gc200", ipus=2, tiles=4), "parallel": "data"}


def normal(dtype, *shapes):
    rng = np.random.default_rng(1)
    return [np.asarray(1 + rng.normal(size=shape), dtype) for shape in shapes]


@TYPES
@pytest.mark.parametrize("function", ["sum", "mean", "max", "min", "sum_of_squares"])
@pytest.mark.parametrize("axis", [(0, 2), None])
def test_reduce(function, axis, dtype):
    assert_gradients(
        lambda graph, x: kernels.reduce(graph, x.T, function, axis), *normal(dtype, (3, 5, 7))
    )


@pytest.mark.parametrize("function", ["mean", "max", "sum_of_squares"])
@pytest.mark.parametrize(("dtype", "other"), [("float16", "float32"), ("float32", "float16")])
def test_reduce_to_the_other_type(function, dtype, other):
    assert_gradients(
        lambda graph, x: kernels.reduce(graph, x, function, 1, dtype=other, keepdims=True),
        *normal(dtype, (3, 7)),
    )


def test_equal_maxima_share_the_gradient():
    graph = tfl.Graph(tfl.target("gc200", tiles=2))
    x = graph.input("x", np.float32([3, 1, 3]))
    graph.output("dx", *graph.gradients(kernels.reduce(graph, x, "max"), [x]))
    assert graph.plan().run("sync")["outputs/dx"].values.tolist() == [0.5, 0, 0.5]


@TYPES
def test_sum_of_terms_that_are_later_changed(dtype):
    def function(graph, x):
        y = x * 2
        total = kernels.sum(graph, y[:, 1:], 0, "float32")
        y += 1
        return total

    assert_gradients(function, *normal(dtype, (4, 6)))


@TYPES
@pytest.mark.parametrize("kernel", [kernels.softmax, kernels.log_softmax])
@pytest.mark.parametrize("axis", [0, -1])
def test_softmax(kernel, axis, dtype):
    assert_gradients(lambda graph, x: kernel(graph, x, axis).T, *normal(dtype, (6, 3, 10)))


NORMS = {
    "layer": (kernels.layer_norm, (10,), (10,)),
    "bare": (lambda graph, x: kernels.layer_norm(graph, x.T, axis=1),),
    "only beta": (lambda graph, x, beta: kernels.layer_norm(graph, x, None, beta), (3, 1)),
    "whole gamma": (kernels.layer_norm, (4, 3, 10)),
    "rms": (lambda graph, *tensors: kernels.rms_norm(graph, *tensors, epsilon=0.5), (10,)),
    "group": (lambda graph, *tensors: kernels.group_norm(graph, *tensors, groups=2), (10,), (10,)),
    "batch": (lambda graph, *tensors: batch_statistics_norm(graph, *tensors)[0].T, (10,), (10,)),
}


@TYPES
@pytest.mark.parametrize("name", NORMS)
def test_norms(name, dtype):
    function, *shapes = NORMS[name]
    assert_gradients(function, *normal(dtype, (4, 3, 10), *shapes))


@pytest.mark.parametrize("name", ["layer", "batch"])
def test_norms_across_replicas(name):
    function, *shapes = NORMS[name]
    assert_gradients(function, *normal("float32", (4, 3, 10), *shapes), **REPLICAS)


@TYPES
def test_batch_norm_for_inference(dtype):
    *others, deviation = normal(dtype, (4, 3, 6), *[(6,)] * 4)
    assert_gradients(kernels.batch_norm, *others, 0.5 + deviation**2)


@TYPES
@pytest.mark.parametrize("channels", [1, 6])
def test_batch_statistics(channels, dtype):
    x, gamma, beta = normal(dtype, (5, 7, channels), (channels,), (channels,))
    graph = tfl.Graph(tfl.target("gc200", tiles=4))
    tensors = [graph.input(f"x{k}", each) for k, each in enumerate([x, gamma, beta])]
    for name, each in zip("ymv", batch_statistics_norm(graph, *tensors, epsilon=0.1), strict=True):
        graph.output(name, each)
    outputs = graph.plan().run("sync")["outputs"]
    mean, variance = np.float64(x).mean((0, 1)), np.float64(x).var((0, 1))
    expected = (x - mean) / np.sqrt(variance + 0.1) * gamma + beta
    np.testing.assert_allclose(outputs["y"], expected, atol=20 * np.finfo(dtype).eps)
    np.testing.assert_allclose(outputs["m"], mean, rtol=1e-5)
    np.testing.assert_allclose(outputs["v"], variance, rtol=1e-5)
