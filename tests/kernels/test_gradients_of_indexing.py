"""The gradients of gathering, joining and padding."""

import re

import numpy as np
import pytest
from differences import assert_gradients

import tileflow as tfl
from support import assert_forms_agree
from tileflow import kernels
from tileflow.kernels.indexing.scatter import ScatterAdd

TYPES = pytest.mark.parametrize("dtype", ["float16", "float32"])


def normal(dtype, *shapes):
    rng = np.random.default_rng(1)
    return [np.asarray(rng.normal(size=shape), dtype) for shape in shapes]


def indices_below(size, shape):
    return np.asarray(np.random.default_rng(2).integers(-size, size, shape), np.int32)


def lookup_gradient(table, indices, grad, target):
    """A graph whose output is the gradient of a table, then that table and its gradient."""
    graph = tfl.Graph(target)
    table = graph.input("table", table)
    rows = kernels.gather(graph, table, graph.input("indices", indices))
    (gradient,) = graph.gradients(rows, [table], graph.input("grad", grad))
    graph.output("gradient", gradient)
    return graph, table, gradient


@TYPES
@pytest.mark.parametrize(("axis", "shape"), [(0, (4, 9)), (1, (2, 3)), (2, ())])
def test_gather(axis, shape, dtype):
    assert_gradients(
        lambda graph, table, indices: kernels.gather(graph, table.T, indices, axis),
        *normal(dtype, (5, 7, 6)),
        indices_below(5, shape),
    )


@pytest.mark.parametrize("parallel", ["data", "model"])
def test_gather_on_two_chips(parallel):
    assert_gradients(
        kernels.gather,
        *normal("float32", (50, 12)),
        indices_below(50, (4, 10)),
        target=tfl.target("gc200", ipus=2, tiles=4),
        parallel=parallel,
    )


def test_halves_are_summed_in_float32():
    """In half, a sum of ones would stop at 2048."""
    ones = np.ones((5000, 4), np.float16)
    graph, _, _ = lookup_gradient(
        ones[:2], np.ones(5000, np.int32), ones, tfl.target("gc200", tiles=1)
    )
    assert graph.plan().run("sync")["outputs/gradient"].values.tolist() == [[0] * 4, [5000] * 4]


def test_the_gradient_of_a_table_lies_where_the_table_does():
    table, grad = normal("float16", (300, 16), (40, 16))
    target = tfl.target("gc200", tiles=16)
    _, table, gradient = lookup_gradient(table, indices_below(300, 40), grad, target)
    assert list(gradient.regions()) == list(table.regions())


def test_updates_arrive_in_slices_if_memory_is_short():
    graph = tfl.Graph(tfl.target("gc200", tiles=8, tile_memory="56KiB"))
    updates = graph.input("updates", *normal("float32", (6000, 2)))
    indices = graph.input("indices", indices_below(12000, 6000))
    graph.output("sums", graph.apply(ScatterAdd(12000), updates, indices))
    run = graph.plan().run("sync")
    assert re.search(r"scatter add: partition=\S+ slices=[2-9]", tfl.summary(run))
    assert run.tileflow.errors(graph.reference()).norm < 1e-6


@TYPES
def test_both_forms_of_the_scatter_add_agree(dtype):
    table, grad = normal(dtype, (30, 7), (90, 7))
    grad[0, :3] = np.inf, np.nan, np.finfo(dtype).smallest_subnormal
    graph, _, _ = lookup_gradient(table, indices_below(30, 90), grad, tfl.target("gc200", tiles=4))
    assert_forms_agree(graph)


@TYPES
def test_gather_elements(dtype):
    assert_gradients(
        lambda graph, x, indices: kernels.gather_elements(graph, x.T, indices, 1),
        *normal(dtype, (5, 4)),
        indices_below(5, (3, 8)),
    )


@pytest.mark.parametrize("batch_dims", [0, 1])
def test_gather_nd(batch_dims):
    assert_gradients(
        lambda graph, x, indices: kernels.gather_nd(graph, x, indices, batch_dims),
        *normal("float32", (3, 3, 4, 2)),
        indices_below(3, (3, 6, 2)),
    )


@TYPES
@pytest.mark.parametrize("axis", [0, 1])
def test_concatenate(axis, dtype):
    assert_gradients(
        lambda graph, x, y: kernels.concatenate(graph, [x, y.T, x], axis),
        *normal(dtype, (4, 4), (4, 4)),
    )


@TYPES
@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad(mode, dtype):
    assert_gradients(
        lambda graph, x: kernels.pad(graph, x.T, [(7, 1), (0, 0), (2, 0)], mode),
        *normal(dtype, (1, 2, 3)),
    )


def test_pad_with_a_tensor():
    assert_gradients(
        lambda graph, x, value: kernels.pad(graph, x, [(1, 2), (0, 3)], value=value),
        *normal("float32", (3, 4), (1,)),
    )


@TYPES
@pytest.mark.parametrize("shape", [(3, 1), ()])
def test_broadcast_to(shape, dtype):
    assert_gradients(
        lambda graph, x: kernels.broadcast_to(graph, x, (2, 3, 5)), *normal(dtype, shape)
    )
