import numpy as np
import pytest

import tileflow as tfl
from support import ADD, ASSIGN, assert_run, graph


def test_linear_mapping_is_poplibs():
    sizes = [part[0].stop - part[0].start for _, part in tfl.Graph().tensor("x", 1000).regions()]
    assert (len(sizes), sizes[:4], sum(sizes)) == (15, [64, 68, 68, 64], 1000)


def test_blocked_mapping():
    g = graph(4)
    g.map_blocked(x := g.tensor("x", (5, 8)), (2, 2))
    assert list(x.regions()) == list(
        enumerate([np.s_[0:2, 0:4], np.s_[0:2, 4:8], np.s_[2:5, 0:4], np.s_[2:5, 4:8]])
    )


def test_scalars_empty_tensors_and_a_program_without_steps():
    g = graph(2)
    x = g.input("x", np.arange(6, dtype=">f4").reshape(2, 3))
    g.output("one", x[1, 2]), g.output("none", x[:0]), g.output("scalar", g.input("s", np.int8(3)))
    g.output("empty", g.input("e", np.zeros((0, 4), bool)))
    assert_run(
        g.plan().run(), one=np.float32(5), none=np.zeros((0, 3), "f4"), scalar=np.int8(3),
        empty=np.zeros((0, 4), bool),
    )  # fmt: skip


def test_two_writers_are_named():
    g = graph(4)
    x, y = g.input("x", np.ones((4, 4), "f2")), g.tensor("y", (4, 4))
    with g.compute_set("halves") as step:
        step.add(ASSIGN, 1, x=x[:, :3], y=y[:, :3])
        step.add(ASSIGN, 3, x=x[2:, 2:], y=y[2:, 2:])
    message = r"'halves'.*assign on tile 1, field 'y'.*assign on tile 3.*both write y\[2, 2\]"
    with pytest.raises(tfl.TileflowError, match=message):
        g.plan()


def test_a_read_before_the_write_in_a_repeat_is_named():
    g = graph(4)
    x, y = g.input("x", np.ones(4, "f2")), g.tensor("y", 4)
    with g.repeat(2):
        with g.compute_set("sum") as step:
            step.add(ADD, 3, x=y[1:], y=x[1:])
        g.copy(x, y)
    with pytest.raises(
        tfl.TileflowError, match=r"'sum'.*add on tile 3, field 'x'.*y\[1\].*nothing"
    ):
        g.plan()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda g, x: x.T.reshape(5), "no such view"),
        (lambda g, x: x[9], "out of bounds"),
        (lambda g, x: x[[0, 1]], "only integers and slices"),
        (lambda g, x: x.boxes([3, 0], [2, 6]), "outside"),
        (lambda g, x: g.map(x, 4), "no tile 4"),
        (lambda g, x: g.map(x, 0.5), "whole numbers"),
        (lambda g, x: (g.map(x[:3], 0), g.map(x[2:], 1), x.homes()), r"x\[2, 0\] is mapped twice"),
        (lambda g, x: (g.map(x[:3], 0), x.homes()), "6 of the 24 elements"),
        (lambda g, x: (x.homes(), g.map(x, 0)), "already has its tile mapping"),
        (lambda g, x: g.map_blocked(x, (3, 2)), "at most 4 tiles"),
        (lambda g, x: g.copy(x, x.T), "cannot copy"),
        (lambda g, x: g.copy(x, x, method="fast"), "method.*auto.*plain"),
        (lambda g, x: g.input("wide", np.ones(3)), "float64"),
        (lambda g, x: g.output("y", graph(4).tensor("x", 1)), "another graph"),
        (lambda g, x: g.repeat(-1).__enter__(), "count"),
    ],
)
def test_mistakes(mistake, message):
    g = graph(4)
    with pytest.raises(tfl.TileflowError, match=message):
        mistake(g, g.tensor("x", (4, 6)))
