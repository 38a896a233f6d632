"""The folded forms against the plain arrays that they stand for."""

import numpy as np
from numpy.testing import assert_array_equal

from tileflow.folded import Folded, Lifetimes


def test_a_folded_array_is_its_rows_side_by_side():
    folded = Folded(np.array([[0, 0], [1, 2], [3, 4]]), np.array([[1, 0], [2, 2]]))
    assert folded.expanded().tolist() == [[1, 2, 0, 0], [3, 4, 3, 4]]
    assert folded.argmax() == (1, 1)


def test_selections_and_reductions_are_those_of_the_plain_array():
    rng = np.random.default_rng(0)
    rows = rng.integers(0, 99, (6, 3, 2)).astype(float)
    rows[5] = np.nan  # which no step has
    folded = Folded(rows, rng.integers(0, 5, (7, 3))[:, [0, 1, 0, 2]])
    plain, steps, tiles = folded.expanded(), np.array([6, 0, 0]), np.array([11, 2, 3])
    assert_array_equal(folded.select(steps, tiles), plain[steps][:, tiles])
    assert_array_equal(folded.in_step(4), plain[4])
    assert_array_equal(folded.sum_over_steps(), plain.sum(axis=0))
    assert_array_equal(folded.max_over_steps(), plain.max(axis=0))
    assert_array_equal(folded.by_chip(np.max), plain.reshape(7, 4, 3, 2).max(axis=2))
    assert_array_equal(Folded.viewing(plain, 4).expanded(), plain)
    refolded = Folded.from_blocks([plain[:3], plain[3:]], 4)
    assert_array_equal(refolded.expanded(), plain)
    assert len(refolded.rows) == len(np.unique(folded.index))


def test_lifetimes():
    live = Lifetimes(3, np.array([0, 1, 2]), np.array([2, 4, 2]), np.array([5, 7, 9]))
    assert live.expanded().tolist() == [[5, 0, 0], [5, 7, 0], [0, 7, 0]]
    assert live.max_over_steps().tolist() == [5, 7, 0]
    assert live.sum_over(np.arange(3)).tolist() == [5, 12, 7]
