"""`kernels.product`, and dense products in whole programs."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import tileflow as tfl
from support import assert_run, graph
from tileflow import kernels


def small(*shape):
    return np.random.default_rng(sum(shape)).integers(-2, 3, shape).astype(np.float16)


def exactly(a, b):
    return np.asarray((a.astype(float) @ b.astype(float)) + 0.0, np.float16)


def zeros(g, *shape):
    return g.input("x", tfl.Generated(shape, np.float16, np.zeros_like))


@given(
    mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=3, max_side=5),
    st.sampled_from([1, 40]),
    st.sampled_from([1, 3, 16]),
    st.sampled_from([1, 2, 3]),
    st.sampled_from(["model", "data"]),
    st.sampled_from(["kernel", "linear"]),
)
def test_any_ranks_multiply_as_in_numpy(shapes, longer, tiles, ipus, parallel, placement):
    a_shape, b_shape = map(list, shapes.input_shapes)
    a_shape[-1] = b_shape[-min(2, len(b_shape))] = a_shape[-1] * longer
    a, b = small(*a_shape), small(*b_shape)
    g = tfl.Graph(tfl.target(tiles=tiles, ipus=ipus), parallel=parallel, placement=placement)
    g.output("out", g.input("a", a) @ g.input("b", b))
    assert_run(g.plan().run("sync"), out=exactly(a, b))
    assert (g.reference()["out"] == exactly(a, b)).all()


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [((7, 40), (2, 40, 20)), ((2, 1, 9, 33), (3, 33, 18)), ((6, 2, 200), (6, 200, 3))],
)
@pytest.mark.parametrize("machine", [{"tiles": 4}, {"tiles": 50}, {"tiles": 5, "ipus": 4}])
def test_batches_are_broadcast(a_shape, b_shape, machine):
    g, a, b = graph(**machine), small(*a_shape), small(*b_shape)
    g.output("out", kernels.product(g, g.input("a", a), g.input("b", b), partials="float32"))
    assert_run(g.plan().run("sync"), out=exactly(a, b))


def test_matmul_keeps_a_copy_for_each_chip_and_is_otherwise_a_product():
    g, a, b = graph(3, ipus=2), small(2, 5, 20), small(20, 6)
    g.output("copies", kernels.matmul(g, g.input("a", a[0]), g.input("b", np.stack([b, b]))))
    g.output("batch", kernels.matmul(g, g.input("a", a), g.input("b", b)))
    assert_run(g.plan().run("sync"), copies=exactly(a[0], b), batch=exactly(a, b))
    assert (g.reference()["copies"] == exactly(a[0], b)).all()
    with pytest.raises(tfl.TileflowError, match="must be the 2 chips"):
        kernels.matmul(g, zeros(g, 5, 20), zeros(g, 3, 20, 6))


@pytest.mark.parametrize("is_placed", [False, True])
def test_heads_can_be_views_of_one_tensor(is_placed):
    g, values = graph(20), np.abs(small(2 * 9, 3 * 4 * 8))
    qkv = g.input("qkv", values)
    if is_placed:
        qkv = kernels.relu(g, qkv)

    def heads(x):
        return [x.reshape(2, 9, 3, 4, 8)[:, :, nth].transpose(0, 2, 1, 3) for nth in range(3)]

    q, k, v = heads(qkv)
    g.output("out", q @ k.transpose(0, 1, 3, 2) @ v)
    q, k, v = heads(values)
    assert_run(g.plan().run("sync"), out=exactly(exactly(q, k.transpose(0, 1, 3, 2)), v))


@pytest.mark.parametrize("kib", [61, 64, 72])
def test_slices_run_through_the_entries_of_a_tile(kib):
    g, a, b = graph(2, tile_memory=1024 * kib), small(7, 20, 100), small(7, 100, 24)
    g.output("out", g.input("a", a)[::-1] @ g.input("b", b))
    plan = g.plan()
    assert plan.profile.sizes["step"] > 1
    assert_run(plan.run("sync"), out=exactly(a[::-1], b))


def test_a_batch_with_one_matrix_of_weights_is_a_plain_product():
    profiles = []
    for a_shape in (4, 3, 10, 64), (120, 64):
        g = graph(16)
        g.output("out", zeros(g, *a_shape) @ zeros(g, 64, 32))
        profiles.append(g.plan().profile)
    xr.testing.assert_identical(*(profile.cycles for profile in profiles))


def test_chips_that_divide_a_batch_work_side_by_side():
    profiles = []
    for ipus in 1, 4:
        g = graph(16, ipus=ipus)
        g.output("out", zeros(g, ipus, 3, 40, 64) @ zeros(g, ipus, 3, 64, 32))
        profiles.append(g.plan().profile)
    assert profiles[0].total_cycles == profiles[1].total_cycles
    assert profiles[1].link_bytes.sum() == 0


def cycles_of_products(g, out):
    g.output("out", out)
    profile = g.plan().profile
    return profile.cycles.where(profile.operation == "matmul").sum(["step", "phase"]).max()


@pytest.mark.parametrize("sequence", [128, 512])
@pytest.mark.parametrize("kind", ["q @ k.T", "p @ v"])
@pytest.mark.parametrize("is_placed", [False, True])
def test_96_heads_take_at_most_twice_a_plain_product(sequence, kind, is_placed):
    def operand(g, *shape):
        return kernels.relu(g, zeros(g, *shape)) if is_placed else zeros(g, *shape)

    def heads(g):
        return operand(g, 8 * sequence, 768).reshape(8, sequence, 12, 64).transpose(0, 2, 1, 3)

    g, plain = tfl.Graph(), tfl.Graph()
    if kind == "q @ k.T":
        out, k, n = heads(g) @ heads(g).transpose(0, 1, 3, 2), 64, sequence
    else:
        out, k, n = operand(g, 8, 12, sequence, sequence) @ heads(g), sequence, 64
    plain_out = operand(plain, 96 * sequence, k) @ zeros(plain, k, n)
    assert cycles_of_products(g, out) <= 2 * cycles_of_products(plain, plain_out)


def layers(g, count, rows, weights_shape):
    x = zeros(g, rows, weights_shape[-2])
    for _ in range(count):
        x = kernels.relu(g, kernels.matmul(g, x, zeros(g, *weights_shape)))
    g.output("out", x)
    return g.plan()


@pytest.mark.parametrize("kib", [624, 128])
def test_equal_layers_take_equal_cycles_from_the_second_on(kib):
    plan = layers(tfl.Graph(tfl.target(tile_memory=1024 * kib)), 6, 4096, (1024, 1024))
    by_layer = plan.profile.cycles.sum("phase").max("tile").values.reshape(6, -1)
    assert (by_layer[2:] == by_layer[1]).all()


@pytest.mark.parametrize("has_copies", [False, True])
def test_data_parallel_layers_take_the_time_and_memory_of_one_chip(has_copies):
    profiles = []
    for ipus in 1, 8:
        g = tfl.Graph(tfl.target(tiles=16, ipus=ipus), parallel="data")
        weights_shape = (ipus, 96, 96) if has_copies else (96, 96)
        profiles.append(layers(g, 3, 50 * ipus, weights_shape).profile)
    one, many = profiles
    assert one.total_cycles == many.total_cycles
    assert one.tile_bytes.max() == many.tile_bytes.max()


def test_a_product_has_the_labels_of_its_operands_or_none():
    g = graph(4)
    a = xr.DataArray(small(2, 3, 4), {"head": [*"ab"]}, ("head", "query", "feature"))
    b = xr.DataArray(small(4, 5), {"unit": np.arange(5) + 10}, ("feature", "unit"))
    assert (zeros(g, 3, 4) @ zeros(g, 4, 5)).dims is None
    assert (g.input("a", a) @ zeros(g, 4)).dims == ("head", "query")
    g.output("out", g.input("a", a) @ g.input("b", b))
    out = g.plan().run("sync")["outputs/out"]
    assert (out.sel(head="b", unit=12) == xr.dot(a, b).sel(head="b", unit=12)).all()


@pytest.mark.parametrize(
    ("a_shape", "b_shape", "message"),
    [
        ((3, 4), (5,), r"must be \[m, k\] and \[k, n\]"),
        ((), (1,), r"must be \[m, k\] and \[k, n\]"),
        ((0, 4), (4, 2), "not empty"),
        ((2, 3, 4), (3, 4, 5), "cannot be broadcast"),
    ],
)
def test_wrong_shapes_are_refused_at_the_call(a_shape, b_shape, message):
    g = graph(4)
    with pytest.raises(tfl.TileflowError, match=message):
        zeros(g, *a_shape) @ zeros(g, *b_shape)


def test_a_residual_in_narrow_columns_meets_a_product_without_much_exchange_code():
    """In a plain exchange, a tile would receive over 2,000 fragments, of 12 bytes of code each."""
    g = tfl.Graph()
    residual = zeros(g, 16384, 768)
    g.map_blocked(residual, (7, 192))
    g.output("out", zeros(g, 16384, 64) @ zeros(g, 64, 768) + residual)
    assert g.plan().profile.memory_bytes.sel(category="exchange code").max() < 16 * 1024
