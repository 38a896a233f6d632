"""The runs in messages, against a count made element by element."""

from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tileflow.graph.boxes import Boxes
from tileflow.plan.runs import measure


def addresses(boxes):
    rows = zip(boxes.offset, boxes.shape, boxes.strides, strict=True)
    return np.concatenate(
        [
            first + strides @ np.indices(shape).reshape(len(shape), -1)
            for first, shape, strides in rows
        ]
    )


def by_element(read, write, itemsize):
    order = np.argsort(addresses(read))
    source, destination = (addresses(boxes)[order] * itemsize for boxes in (read, write))
    source_breaks, breaks = np.diff(source) != itemsize, np.diff(destination) != itemsize

    def stretches(start, is_break):
        edges = [0, *np.flatnonzero(is_break) + 1, len(start)]
        return [range(start[a], start[b - 1] + itemsize) for a, b in pairwise(edges)]

    def in_atoms(run, shift, atom):
        whole = [at for at in run if at % atom == 0 and at + atom <= run.stop]
        return atom * len(whole) * (shift % atom == 0)

    joint = [stretches(ends, source_breaks | breaks) for ends in (source, destination)]
    in_words, in_vectors = (
        sum(in_atoms(a, a.start - b.start, atom) for a, b in zip(*joint, strict=True))
        for atom in (4, 8)
    )
    sent, arrived = stretches(source, source_breaks), stretches(destination, breaks)
    return {
        "nbytes": len(source) * itemsize,
        "source_runs": len(sent),
        "arrivals": len(arrived),
        "joint_runs": len(joint[0]),
        "covering_words": sum(len({at // 4 for at in run}) for run in sent),
        "ragged_bytes": sum(-run.start % 4 + run.stop % 4 for run in arrived),
        "word_bytes": in_words - in_vectors,
        "subword_bytes": len(source) * itemsize - in_words,
    }


@st.composite
def messages(draw):
    """A box of three axes in two memories, cut into a grid of pieces that come in any order."""
    shape = np.array(draw(st.lists(st.integers(1, 5), min_size=3, max_size=3)))
    cuts = [sorted({0, size, draw(st.integers(0, size))}) for size in shape.tolist()]
    cells = np.array(draw(st.permutations(list(np.ndindex(*(len(cut) - 1 for cut in cuts))))))
    low, high = (np.array([np.take(cuts[k], cells[:, k] + n) for k in range(3)]).T for n in (0, 1))

    def in_memory():
        order = np.array(draw(st.permutations(range(3))))
        outer = shape[order] + draw(st.lists(st.integers(0, 1), min_size=3, max_size=3))
        strides = np.array([outer[1] * outer[2], outer[2], 1])[np.argsort(order)]
        first = draw(st.integers(0, 8))
        return Boxes(first + low @ strides, high - low, np.tile(strides, (len(low), 1)))

    return in_memory(), in_memory()


@given(messages(), st.sampled_from([1, 2, 4]))
def test_runs_are_those_of_the_elements(message, itemsize):
    read, write = message
    runs = measure(np.zeros(len(read), int), read, write, itemsize, is_padded=False)
    expected = by_element(read, write, itemsize)
    assert {name: getattr(runs, name).item() for name in expected} == expected


def test_a_message_of_very_many_runs_is_measured_by_a_sample():
    shape = np.array([[2**30, 4]])
    read, write = Boxes(np.array([0]), shape, np.array([[8, 1]])), Boxes.packed(0, shape)
    runs = measure(np.array([0]), read, write, 2, is_padded=False)
    counts = runs.source_runs, runs.joint_runs, runs.arrivals, runs.covering_words
    assert [count.item() for count in counts] == [2**30, 2**30, 1, 2**31]
