"""Cycles and bytes depend on where elements lie, and not on how that was said."""

from itertools import pairwise

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from support import graph, simple
from tileflow import kernels

LOOK = simple("look", lambda x: None)
FILL = simple("fill", lambda x: x.fill(1), writes=("x",))
TILES = 6


def edges(draw, size, most):
    return sorted({0, size, *draw(st.lists(st.integers(0, size), max_size=most))})


@st.composite
def mappings(draw, shape):
    """Blocks of a matrix, each with its tile, and whether they are stored column by column."""
    rows, columns = (list(pairwise(edges(draw, size, 2))) for size in shape)
    blocks = [(slice(*r), slice(*c)) for r in rows for c in columns]
    tiles = [draw(st.integers(0, TILES - 1)) for _ in blocks]
    return list(zip(blocks, tiles, strict=True)), draw(st.booleans())


def map_in_pieces(g, tensor, mapping, rng):
    """Map each block whole, or with an `rng`, in random pieces that keep its order in memory."""
    blocks, is_by_columns = mapping
    for block, tile in blocks:
        part = tensor[block].T if is_by_columns else tensor[block]
        for piece in [part] if rng is None else pieces_in_order(part, rng):
            g.map(piece, tile)


def pieces_in_order(part, rng):
    cuts = np.unique([0, part.shape[0], *rng.integers(part.shape[0], size=rng.integers(8))])
    for first, stop in pairwise(cuts.tolist()):
        if stop - first == 1 and part.ndim == 2:
            yield from pieces_in_order(part[first], rng)
        else:
            yield part[first:stop]


def respelt(view, rng):
    """The same elements in the same order, by way of other views."""
    if rng is None:
        return view
    return view[::-1, None].T[:, 0, ::-1].T


def as_one_field(view, rng):
    """A vertex's operand in another shape, if that is still a view."""
    rows, columns = view.shape
    if rng is None:
        return view
    return view.reshape(2, rows // 2, columns) if rows % 2 == 0 else view[None]


def copy(g, x, y, rng):
    g.copy(x, y, "copy", method="plain")


def planned_copy(g, x, y, rng):
    g.copy(x, y, "copy")


def vertices(g, x, y, rng):
    with g.compute_set("vertices") as step:
        step.add(LOOK, [0, 1, 4], x=as_one_field(x, rng))
        step.add(FILL, 2, x=as_one_field(y, rng))


def add(g, x, y, rng):
    kernels.add(g, x, y)


def add_in_place(g, x, y, rng):
    y += x


def fill(g, x, y, rng):
    y[...] = 1


def dropout(g, x, y, rng):
    kernels.dropout(g, x, 0.5)


def add_a_row(g, x, y, rng):
    x + y[0]


def product(g, x, y, rng):
    x @ y.T


def total(g, x, y, rng):
    kernels.sum(g, x, axis=0)


@st.composite
def cases(draw):
    side = draw(st.sampled_from([5, 12, 24, 48]))
    rows, columns = (draw(st.integers(1, side) | st.just(side)) for _ in range(2))

    def view():
        top, left = draw(st.integers(0, side - rows)), draw(st.integers(0, side - columns))
        return draw(st.booleans()), np.s_[top : top + rows, left : left + columns]

    dtype = draw(st.sampled_from(["f2", "f4"]))
    return side, dtype, [(draw(mappings((side, side))), *view()) for _ in range(2)]


def profile_of(program, case, ipus, rng):
    side, dtype, operands = case
    g, views = graph(TILES // ipus, ipus=ipus), []
    for mapping, is_transposed, key in operands:
        tensor = g.input("x", np.zeros((side, side), dtype))
        map_in_pieces(g, tensor, mapping, rng)
        views.append(respelt((tensor.T if is_transposed else tensor)[key], rng))
    program(g, *views, rng)
    return g.plan().profile


@pytest.mark.parametrize(
    "program",
    [copy, planned_copy, vertices, add, add_in_place, fill, dropout, add_a_row, product, total],
)
@settings(max_examples=25)
@given(case=cases(), ipus=st.sampled_from([1, 3]), seed=st.integers(0, 1000))
def test_the_profile_does_not_depend_on_the_description(program, case, ipus, seed):
    plain = profile_of(program, case, ipus, None)
    xr.testing.assert_equal(profile_of(program, case, ipus, np.random.default_rng(seed)), plain)
