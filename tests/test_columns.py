import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tileflow.columns import distinct

VALUES = st.sampled_from([0, 1, -3, 2**20, 2**45, -(2**63), 2**63 - 1])


@given(st.lists(st.tuples(VALUES, st.integers(0, 2), VALUES, st.booleans()), min_size=1))
def test_distinct_gives_the_first_of_each_row_in_sorted_order(rows):
    example, place = distinct(*map(np.array, zip(*rows, strict=True)))
    expected = sorted(set(rows))
    assert example.tolist() == [rows.index(row) for row in expected]
    assert place.tolist() == [expected.index(row) for row in rows]
