"""The way back through views, copies and updates. The kernels' own gradients have other tests."""

from dataclasses import dataclass

import numpy as np
import pytest
from differences import assert_gradients

import tileflow as tfl
from tileflow import kernels

X, Y = np.random.default_rng(0).normal(size=(2, 4, 6)).astype(np.float32)


def overwritten_in_part(graph, x, y):
    z = x * y
    z[1:3] = y[::2] * x[:2]
    z[0] = 5
    return z * x


def updated_in_part(graph, x, y):
    z = x + y
    z[:, 1:] += y[:, :-1] * x[:, 1:]
    z[::-1] -= x
    return z * z


def copied_to_each_row(graph, x, y):
    rows = graph.tensor("rows", (3, 4, 6), x.dtype)
    graph.copy(x * y, rows)
    return rows[1:] * rows[:2]


@pytest.mark.parametrize(
    "function",
    [
        lambda graph, x, y: x,
        lambda graph, x, y: x * x * y + x,
        lambda graph, x, y: (x.T * y[::-1].T).reshape(4, 6) * y,
        lambda graph, x, y: x[:3, ::2] * x[1:, 1::2] * y[0, :3],
        lambda graph, x, y: (x * y).reshape(2, 2, 6).transpose(1, 2, 0)[None, ::-1],
        lambda graph, x, y: (x + y)[2] * (x + y)[3, 0],
        overwritten_in_part,
        updated_in_part,
        copied_to_each_row,
    ],
)
def test_views_copies_and_updates(function):
    assert_gradients(function, X, Y)


def new_graph():
    graph = tfl.Graph(tfl.target("gc200", tiles=4))
    return graph, graph.input("x", X), graph.input("y", Y)


def test_a_source_can_be_made_from_another():
    graph, x, y = new_graph()
    with graph.scope("layer"):
        z = x * y
    dx, dz = graph.gradients(kernels.sum(graph, z * z, None), [x, z])
    graph.output("dx", dx)
    graph.output("dz", dz)
    run = graph.plan().run()
    np.testing.assert_allclose(run["outputs/dz"], 2 * X * Y, rtol=1e-6)
    np.testing.assert_allclose(run["outputs/dx"], 2 * X * Y * Y, rtol=1e-6)
    assert "layer/gradient" in run.tileflow.layers()["scope"]


@pytest.mark.parametrize("is_unrolled", [False, True])
def test_descent_takes_each_gradient_at_the_present_value(is_unrolled):
    graph, x, _ = new_graph()

    def descend():
        (dx,) = graph.gradients(kernels.sum(graph, x * x, None), [x])
        kernels.scaled_add(graph, x, dx, b=-0.25, form="x+by")

    if is_unrolled:
        for _ in range(3):
            descend()
    else:
        with graph.repeat(3):
            descend()
    graph.output("end", x)
    np.testing.assert_array_equal(graph.plan().run()["outputs/end"], X / 8)


@dataclass(frozen=True)
class Cube(tfl.Operation):
    def result(self, x):
        return tfl.Result("cube", x.shape, x.dtype)

    def reference(self, x):
        return x**3

    def emit(self, graph, choice, x):
        return x * x * x


@dataclass(frozen=True)
class CubeWithGradient(Cube):
    is_faulty: bool = False

    def gradient(self, backward):
        (x,) = backward.operands
        gradient = backward.grad * x * x * 3
        return [gradient.T if self.is_faulty else gradient]


def test_an_operation_of_the_users_brings_its_gradient_or_is_named():
    assert_gradients(lambda graph, x: graph.apply(CubeWithGradient(), x), X)
    graph, x, y = new_graph()
    graph.gradients(graph.apply(Cube(), y) * x, [x], y)  # the cube is not on the way
    with pytest.raises(tfl.TileflowError, match="the operation cube has no gradient"):
        graph.gradients(graph.apply(Cube(), x), [x], y)
    with pytest.raises(tfl.TileflowError, match=r"gives <.*\[6, 4\]> as the gradient of <.*'x'"):
        graph.gradients(graph.apply(CubeWithGradient(is_faulty=True), x), [x], y)


def test_a_value_that_was_changed_in_place_is_never_read():
    graph, x, y = new_graph()
    z = x * y
    y += 1
    with pytest.raises(tfl.TileflowError, match="needs 'y' as it was, but that has been changed"):
        graph.gradients(z, [x], x)


def test_what_has_no_gradient_is_named():
    graph, x, y = new_graph()
    looped, coded = x * 2, graph.clone("coded", x)
    with graph.repeat(2):
        looped += y
    with graph.compute_set("mine") as step:
        negate = tfl.codelet(writes="out", slots=1)(lambda x, out: np.negative(x, out=out))
        step.add(negate, 0, x=x, out=coded)
    for arguments, message in [
        ((looped, [x], y), "through a loop, which has none"),
        ((coded, [x], y), "through the step 'mine', which has none"),
        ((x * y, [x]), "more than one element, so give its gradient"),
        ((x * y, [x], y.T), "grad must have the shape and type of"),
        ((x > y, [x], y), "only floats have gradients"),
        ((x * y, x, y), "sources must be a list of tensors"),
    ]:
        with pytest.raises(tfl.TileflowError, match=message):
            graph.gradients(*arguments)


def test_a_dropout_cannot_be_differentiated_more_often_than_it_runs():
    graph, x, y = new_graph()
    dropped = kernels.dropout(graph, x, 0.5, modifier=1)
    with graph.repeat(2), pytest.raises(tfl.TileflowError, match="dropout must be taken in the"):
        graph.gradients(dropped, [x], y)


def test_a_loss_has_an_error_against_its_reference():
    graph, x, y = new_graph()
    graph.output("loss", kernels.mean_squared_error(graph, x, y))
    error = graph.plan().run().tileflow.errors(np.mean(np.square(X - Y, dtype=float)))
    assert error["norm"] < 1e-6
