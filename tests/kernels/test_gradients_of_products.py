"""The gradients of dense and sparse products, against finite differences."""

import numpy as np
import pytest
from differences import assert_gradients

import tileflow as tfl
from tileflow import kernels

TWO_CHIPS = tfl.target("gc200", tiles=4, ipus=2)


def normal(*shapes, dtype="float32"):
    rng = np.random.default_rng(1)
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((5, 7), (7, 3)),
        ((7,), (7,)),
        ((7,), (2, 7, 3)),
        ((2, 5, 7), (7,)),
        ((2, 5, 7), (7, 3)),
        ((2, 3, 5, 7), (2, 3, 7, 4)),
        ((2, 1, 5, 7), (3, 7, 4)),
    ],
)
def test_a_product_has_gradients(a, b):
    assert_gradients(kernels.product, *normal(a, b))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("settings", [{}, {"target": TWO_CHIPS, "parallel": "data"}])
def test_attention_scores_of_views_have_gradients(dtype, settings):
    def scores(graph, x, w):
        heads = (x @ w.T).reshape(2, 6, 2, 8).transpose(0, 2, 1, 3)
        return heads[..., :4] @ heads[..., 4:].transpose(0, 1, 3, 2)

    assert_gradients(scores, *normal((2, 6, 10), (16, 10), dtype=dtype), **settings)


def test_gradients_keep_the_partials_but_not_the_partition():
    graph = tfl.Graph(tfl.target("gc200", tiles=4))
    a, b = map(graph.input, "ab", normal((2, 8, 4), (4, 4), dtype="float16"))
    y = kernels.product(graph, a, b, partials="float32", partition=(4, 1, 1))
    graph.gradients(y, [a, b], y)
    actions = [each.action for each in graph.operations]
    assert [each.result.shape for each in actions] == [(16, 4), (16, 4), (4, 4)]
    assert [each.operation.partition for each in actions] == [(4, 1, 1), None, None]
    assert all(each.operation.partials == np.float32 for each in actions)


def test_weights_with_a_copy_for_each_chip_have_gradients():
    arrays = normal((8, 6), (2, 6, 4))
    arrays[1][1] = arrays[1][0]
    assert_gradients(kernels.matmul, *arrays, target=TWO_CHIPS, parallel="data")


MASK = np.array([[1, 0, 1], [0, 1, 1]], bool)


def assert_sparse_gradients(block, dtype="float32", settings=None, copies=(), **options):
    """The last block of each side is cut short, if it can be."""
    rows, cols = (count * block - block // 4 for count in MASK.shape)
    inputs, width = (rows, cols) if options.get("transposed") else (cols, rows)
    w, s = normal((4, block, block), (16, inputs), dtype=dtype)

    def layer(graph, w, s):
        return kernels.sparse_matmul(graph, w, s.T, MASK, width=width, **options)

    w = np.broadcast_to(w, (*copies, *w.shape))
    return assert_gradients(layer, w, s.T.copy(), **(settings or {}))


@pytest.mark.parametrize("options", [{}, {"transposed": True}, {"planner": "static"}])
@pytest.mark.parametrize(("block", "dtype"), [(1, "float16"), (4, "float32")])
def test_a_sparse_product_has_gradients(block, dtype, options):
    assert_sparse_gradients(block, dtype, **options)


@pytest.mark.parametrize(("block", "copies"), [(1, ()), (8, (2,))])
def test_data_parallel_chips_sum_a_sparse_weight_gradient(block, copies):
    settings = {"target": TWO_CHIPS, "parallel": "data"}
    assert_sparse_gradients(block, "float16", settings, copies)


@pytest.mark.parametrize("method", ["vector", "amp"])
def test_a_sparse_product_chooses_its_gradw(method):
    run = assert_sparse_gradients(16, "float16", gradw_method=method)
    steps = " ".join(run["profile/step_name"].values)
    assert ("gradw (amp)" in steps) == (method == "amp")


def test_single_elements_have_no_gradw_on_the_amp_unit():
    with pytest.raises(tfl.TileflowError, match="gradw_method=amp needs blocks"):
        assert_sparse_gradients(1, gradw_method="amp")


def test_a_block_transpose_has_a_gradient():
    assert_gradients(lambda graph, x: kernels.block_transpose(graph, x, 4), *normal((11, 6)))
