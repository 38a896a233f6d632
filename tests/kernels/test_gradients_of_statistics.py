"""The gradients of reductions, softmax and the norms, and the kernels that only training uses."""

import numpy as np
import pytest
from differences import assert_gradients
from scipy.special import log_softmax

import tileflow as tfl
from support import assert_forms_agree
from tileflow import kernels
from tileflow.kernels.statistics.kernels import batch_statistics_norm
from tileflow.kernels.statistics.losses import cross_entropy, mean_squared_error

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


LABELS = np.int32([[3, -100, 0], [36, 20, 20], [-100, 7, 9], [1, 2, 30]])


def loss_graph(logits, labels, scale=1, **settings):
    graph = tfl.Graph(tfl.target("gc200", tiles=8), **settings)
    logits = graph.input("logits", logits)
    loss = cross_entropy(graph, logits, graph.input("labels", labels))
    graph.output("loss", loss)
    graph.output(
        "gradient", *graph.gradients(loss, [logits], graph.input("scale", np.float32(scale)))
    )
    return graph


@TYPES
def test_cross_entropy_is_the_mean_over_the_labels_that_count(dtype):
    (logits,) = normal(dtype, (4, 3, 37))
    loss = loss_graph(logits, LABELS).plan().run("sync")["outputs/loss"]
    counted = LABELS != -100
    logarithms = log_softmax(np.float64(logits[counted]), axis=1)
    expected = -logarithms[range(10), LABELS[counted]].mean()
    assert (loss.shape, loss.dtype) == ((), np.float32)
    np.testing.assert_allclose(loss, expected, rtol=2 * np.finfo(dtype).eps)


@TYPES
@pytest.mark.parametrize("settings", [{}, REPLICAS])
def test_cross_entropy(settings, dtype):
    assert_gradients(cross_entropy, *normal(dtype, (4, 3, 37)), LABELS, **settings)


def test_cross_entropy_of_transposed_logits():
    assert_gradients(
        lambda graph, x, labels: cross_entropy(graph, (x * 2).T, labels.T),
        *normal("float32", (37, 4, 3)),
        LABELS,
    )


@TYPES
@pytest.mark.parametrize("rounding", ["nearest", "stochastic"])
def test_both_forms_of_cross_entropy_agree(rounding, dtype):
    assert_forms_agree(loss_graph(*normal(dtype, (4, 3, 37)), LABELS, 1e6, rounding=rounding))


def test_a_loss_scale_saves_probabilities_that_half_cannot_hold():
    graph = loss_graph(np.float16([0, -20]), np.int32(0), scale=2**15)
    gradient = graph.plan().run("sync")["outputs/gradient"]
    np.testing.assert_allclose(gradient[1], np.exp(-20) * 2**15, rtol=1e-3)


def test_without_any_label_the_loss_is_nan_and_its_gradient_zero():
    outputs = loss_graph(*normal("float16", (2, 5)), np.int32([-100, -100])).plan().run()["outputs"]
    assert np.isnan(outputs["loss"])
    assert not outputs["gradient"].any()


@pytest.mark.parametrize("label", [-1, 5])
def test_a_label_out_of_range_stops_the_run(label):
    plan = loss_graph(*normal("float32", (2, 5)), np.int32([0, label])).plan()
    with pytest.raises(tfl.TileflowError, match=f"label {label} is out of range for 5 classes"):
        plan.run("sync")


@pytest.mark.parametrize("labels", [np.int32([0, 1, 2]), np.float32([0, 1])])
def test_labels_of_another_shape_or_type_are_refused(labels):
    with pytest.raises(tfl.TileflowError, match="cross_entropy needs"):
        loss_graph(*normal("float32", (2, 5)), labels)


@TYPES
def test_mean_squared_error(dtype):
    x, target = normal(dtype, (6, 7), (6, 7))
    loss = assert_gradients(mean_squared_error, x, target)["outputs/y"]
    assert (loss.shape, loss.dtype) == ((), np.float32)
    expected = np.square(np.float64(x) - target).mean()
    np.testing.assert_allclose(loss, expected, rtol=4 * np.finfo(dtype).eps)
