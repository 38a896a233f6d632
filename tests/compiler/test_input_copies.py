"""Constant inputs are loaded on each set of chips that needs them."""

import dask.array as da
import numpy as np
import pytest

import tileflow as tfl
from support import assert_run, graph

X = np.arange(64 * 32, dtype="f4").reshape(64, 32) % 7
W = np.arange(32 * 32, dtype="f4").reshape(32, 32) % 5

OPERANDS = {
    "the same": lambda x, w, chip: (x[:32], w),
    "rows": lambda x, w, chip: (x[32 * chip :][:32], w),
    "reversed": lambda x, w, chip: (x.reshape(2, 32, 32)[chip, ::-1], w.T),
    "every other row": lambda x, w, chip: (x[chip::2], w),
}


def products(operands, chips=(0, 1)):
    g = graph(4, ipus=2)
    x, w = g.input("x", X), g.input("w", W)
    for chip in chips:
        with g.on(chip):
            a, b = operands(x, w, chip)
            g.output(f"y{chip}", a @ b)
    return g


@pytest.mark.parametrize("operands", OPERANDS.values(), ids=OPERANDS)
def test_chips_that_share_inputs_work_side_by_side(operands):
    both, one = products(operands).plan(), products(operands, chips=[0]).plan()
    assert both.profile.link_bytes.sum() == 0
    assert both.profile.total_cycles <= 1.1 * one.profile.total_cycles

    expected = {f"y{chip}": np.matmul(*operands(X + 1, W, chip)) for chip in (0, 1)}
    generated = tfl.Generated(X.shape, "f4", lambda index: index % 7 + 1)
    for values in X + 1, da.from_array(X + 1), da.from_array(X + 1, (9, 20)), generated:
        assert_run(both.run(inputs={"x": values}, tiles_per_task=3), **expected)


@pytest.mark.parametrize("is_written", [False, True])
def test_an_input_that_is_mapped_or_written_crosses_the_links_once(is_written):
    g = graph(4, ipus=2)
    w = g.input("w", W)
    with g.on(0):
        if is_written:
            w *= 1
        else:
            g.map_linear(w)
    with g.on(1):
        g.output("y", w * w)
    assert_run(run := g.plan().run(), y=W * W)
    assert run["profile/interchip_bytes_received"].sum() == W.nbytes


def test_a_plan_from_inside_a_loop_does_not_copy_what_the_loop_goes_on_to_write():
    g = tfl.Graph(tfl.target("gc200", tiles=4, ipus=2), parallel="data")
    x, w, total = g.input("x", X), g.input("w", W), g.input("total", np.zeros_like(X))
    with g.repeat(2):
        total += x @ w
        g.plan()
        w *= 2
    g.output("total", total)
    assert_run(g.plan().run(), total=3 * X @ W)
