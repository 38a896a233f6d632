"""Where strided boxes overlap, at a cost that follows the boxes and not their elements.

Boxes with different strides are hard to intersect, but in a *frame* it is easy. A frame is a chain
of strides, each a multiple of the next, which gives every address coordinates as a shape does. A
strided box is cut into a few *cells*, which are plain ranges of those coordinates. An axis whose
stride is not in the frame is cut into single indices: slower, and still right.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from tileflow.columns import expand, total
from tileflow.graph.boxes import Boxes, simplify
from tileflow.numerics import jit


class Overlap(NamedTuple):
    """The pieces that two lists of boxes share, ordered by the box of the first list."""

    a: np.ndarray  # each piece's box in the first list
    b: np.ndarray  # and in the second
    at_a: Boxes  # the piece, in the addresses that came with the first list
    at_b: Boxes  # the same elements, in those of the second


class Cells(NamedTuple):
    box: np.ndarray  # the box that each cell was cut from
    low: np.ndarray  # [cells, frame]: its first coordinates
    at: Boxes  # its extent in the frame, and the addresses of its elements

    def only(self, rows: np.ndarray) -> "Cells":
        return Cells(self.box[rows], self.low.take(rows, 0), self.at[rows])


class _Tree(NamedTuple):
    """A binary tree of bounding boxes over cells. Node k has the children 2k and 2k + 1."""

    cells: Cells
    order: np.ndarray  # the cell of each leaf
    rank: np.ndarray | None  # of each leaf by its address, unless they are in that order
    low: np.ndarray  # [nodes, frame]
    high: np.ndarray


def overlap(a: Boxes, at_a: Boxes, b: Boxes, at_b: Boxes) -> Overlap:
    """Intersect the boxes `a` and `b`.

    `at_a` and `at_b` have their shapes, and give each element a second address, such as its place
    in a buffer. The pieces are returned in those addresses.
    """
    return BoxIndex(b, at_b).overlap(a, at_a)


class BoxIndex:
    """The second list of an `overlap`, prepared once so that it can meet many first lists."""

    def __init__(self, boxes: Boxes, at: Boxes) -> None:
        self._boxes, self._at = simplify(boxes, at)
        self._extents = _extents_by_stride(self._boxes)
        self._trees: dict[bytes, _Tree] = {}  # by frame

    def overlap(self, a: Boxes, at_a: Boxes) -> Overlap:
        a, at_a = simplify(a, at_a)
        frame = _choose_frame(_extents_by_stride(a) + self._extents)
        if (tree := self._trees.get(frame.tobytes())) is None:
            tree = self._trees[frame.tobytes()] = _tree(cut(self._boxes, self._at, frame), frame)
        x, y = cut(a, at_a, frame), tree.cells
        i, j = _join(x, tree)
        x, y = x.only(i), y.only(j)
        low = np.maximum(x.low, y.low)
        shape = np.minimum(x.low + x.at.shape, y.low + y.at.shape) - low

        def locate(cells: Cells) -> Boxes:
            skipped = np.einsum("ij,ij->i", low - cells.low, cells.at.strides)
            return Boxes(cells.at.offset + skipped, shape, cells.at.strides)

        return Overlap(x.box, y.box, locate(x), locate(y))


def clash(boxes: Boxes) -> tuple[int, int, int] | None:
    """Two of the boxes that share an element, and its address, if there are any."""
    order = np.argsort(boxes.offset, kind="stable")
    (ordered,) = simplify(boxes[order])
    if (ordered.offset[1:] > ordered.last[:-1]).all():
        return None
    frame = _choose_frame(_extents_by_stride(ordered))
    cells = cut(ordered, ordered, frame)
    # Every cell meets itself, so one pair more than there are cells is a clash.
    i, j = _join(cells, _tree(cells, frame), limit=len(cells.box) + 1)
    if (i == j).all():
        return None
    k = (i != j).argmax()
    first, second = sorted(order[cells.box[[i[k], j[k]]]].tolist())
    return first, second, int(np.maximum(cells.low[i[k]], cells.low[j[k]]) @ frame)


def _extents_by_stride(boxes: Boxes) -> Counter[int]:
    """The summed lengths of the axes that have each stride.

    An empty tensor's strides may be 0, which no frame can have.
    """
    long = (boxes.shape > 1) & (boxes.strides != 0)
    strides, which = np.unique(boxes.strides[long], return_inverse=True)
    extents = total(which, boxes.shape[long], len(strides))
    return Counter(dict(zip(strides.tolist(), extents.tolist(), strict=True)))


def _choose_frame(extents: Counter[int]) -> np.ndarray:
    """The chain of strides that spares the most cutting."""
    frame = {1}
    for stride in sorted(extents, key=lambda stride: (-extents[stride], stride)):
        if all(stride % other == 0 or other % stride == 0 for other in frame):
            frame.add(stride)
    return np.array(sorted(frame, reverse=True))


def cut(boxes: Boxes, at: Boxes, frame: np.ndarray) -> Cells:
    """Cut simplified boxes, with their second addresses, into the cells of a frame."""
    return _as_cells(boxes, at, frame) or _cut_axis_by_axis(boxes, at, frame)


def _as_cells(boxes: Boxes, at: Boxes, frame: np.ndarray) -> Cells | None:
    """The boxes, if each of them is one cell already."""
    if not boxes.size.all():
        return None
    extent, steps = np.ones((2, len(boxes), len(frame)), np.int64)
    for axis in range(boxes.rank):
        count = boxes.shape[:, axis]
        for level, stride in enumerate(frame):
            lies_along = (boxes.strides[:, axis] == stride) & (count > 1)
            np.copyto(extent[:, level], count, where=lies_along)
            np.copyto(steps[:, level], at.strides[:, axis], where=lies_along)
    addresses, low = Boxes(at.offset, extent, steps), _coordinates(boxes.offset, frame)
    has_every_axis = (addresses.size == boxes.size).all()
    if has_every_axis and (low[:, 1:] + extent[:, 1:] <= frame[:-1] // frame[1:]).all():
        return Cells(np.arange(len(boxes)), low, addresses)
    return None


def _coordinates(address: np.ndarray, frame: np.ndarray) -> np.ndarray:
    coordinates = np.empty((len(address), len(frame)), np.int64)
    for level, stride in enumerate(frame):
        coordinates[:, level] = index = address // stride
        address = address - index * stride
    return coordinates


def _cut_axis_by_axis(boxes: Boxes, at: Boxes, frame: np.ndarray) -> Cells:
    # One row for each cell: its box, offset, second offset, the count and second stride of the
    # axis being cut, and then its extent and its second stride along each axis of the frame.
    BOX, OFFSET, AT, COUNT, STEP, EXTENT = range(6)
    STEPS = EXTENT + len(frame)
    box = np.flatnonzero(boxes.size)
    rows = np.ones((len(box), STEPS + len(frame)), np.int64)
    rows[:, BOX], rows[:, OFFSET], rows[:, AT] = box, boxes.offset[box], at.offset[box]

    def skip(rows: np.ndarray, count: np.ndarray, stride: np.ndarray) -> np.ndarray:
        rows = rows.copy()
        rows[:, OFFSET] += count * stride
        rows[:, AT] += count * rows[:, STEP]
        return rows

    def span(rows: np.ndarray, level: int, count: np.ndarray) -> np.ndarray:
        rows = rows[count > 0]
        rows[:, EXTENT + level], rows[:, STEPS + level] = count[count > 0], rows[:, STEP]
        return rows

    def take(rows: np.ndarray, axis: int) -> np.ndarray:
        """Turn to an axis, and return its strides, with 0 where it has a single index."""
        box = rows[:, BOX]
        rows[:, COUNT], rows[:, STEP] = boxes.shape[box, axis], at.strides[box, axis]
        return np.where(rows[:, COUNT] > 1, boxes.strides[box, axis], 0)

    # Axes outside the frame go first, because each of their indices moves the others within it.
    loose = ~_is_in(boxes.strides, frame) & (boxes.strides != 0) & (boxes.shape > 1)
    for axis in np.flatnonzero(loose.any(axis=0)).tolist():
        stride = take(rows, axis)
        parent, index = expand(np.where(loose[rows[:, BOX], axis], rows[:, COUNT], 1))
        rows = skip(rows[parent], index, stride[parent])
    for axis in reversed(range(boxes.rank)):
        stride = take(rows, axis)
        done = [rows[~_is_in(stride, frame)]]
        carried = rows[:0]
        for level in range(len(frame) - 1, 0, -1):
            # A run that passes the end of this axis is a head, whole lines, and a tail.
            run = np.concatenate([rows[stride == frame[level]], carried])
            radix = frame[level - 1] // frame[level]
            head = np.minimum(run[:, COUNT], -(run[:, OFFSET] // frame[level]) % radix)
            lines, tail = np.divmod(run[:, COUNT] - head, radix)
            done.append(span(run, level, head))
            done.append(span(skip(run, head + lines * radix, frame[level]), level, tail))
            carried = span(skip(run, head, frame[level]), level, radix * (lines > 0))
            carried[:, COUNT] = lines[lines > 0]
            carried[:, STEP] *= radix
        run = np.concatenate([rows[stride == frame[0]], carried])
        rows = np.concatenate([*done, span(run, 0, run[:, COUNT])])
    rows = rows[np.lexsort((rows[:, OFFSET], rows[:, BOX]))]
    low = _coordinates(rows[:, OFFSET], frame)
    return Cells(rows[:, BOX], low, Boxes(rows[:, AT], rows[:, EXTENT:STEPS], rows[:, STEPS:]))


def _is_in(strides: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """`np.isin` for a few strides, where it would spend most of its time setting up."""
    return np.logical_or.reduce([strides == stride for stride in frame])


def _tree(y: Cells, frame: np.ndarray) -> _Tree:
    order, rank = np.argsort(y.low @ frame, kind="stable"), None
    if axis := _thinnest_axis(y):
        # Neighbours along that axis have the tightest bounding boxes.
        rank = np.argsort(y.low[order, axis], kind="stable")
        order = order[rank]
    y_low, y_high = y.low[order], (y.low + y.at.shape)[order]
    leaves = 1 << max(len(y_low) - 1, 0).bit_length()
    low = np.full((2 * leaves, y_low.shape[1]), np.iinfo(np.int64).max)
    high = np.zeros_like(low)
    low[leaves : leaves + len(y_low)], high[leaves : leaves + len(y_low)] = y_low, y_high
    while (leaves := leaves // 2) > 0:
        left, right = (slice(2 * leaves + side, 4 * leaves, 2) for side in (0, 1))
        np.minimum(low[left], low[right], out=low[leaves : 2 * leaves])
        np.maximum(high[left], high[right], out=high[leaves : 2 * leaves])
    return _Tree(y, order, rank, low, high)


def _thinnest_axis(cells: Cells) -> int:
    """The axis of which the cells each cover the least share."""
    if not len(cells.box):
        return 0
    axes = zip(cells.low.T, cells.at.shape.T, strict=True)
    return int(np.argmin([size.sum() / ((low + size).max() - low.min()) for low, size in axes]))


def _join(x: Cells, tree: _Tree, limit: int = 2**62) -> tuple[np.ndarray, ...]:
    """Up to `limit` pairs of one of `x` and one of the tree's cells that meet.

    They are in the order of `x`, and then of the other cell's address.
    """
    x_low, x_high = np.ascontiguousarray(x.low), np.ascontiguousarray(x.low + x.at.shape)
    room = 4 * (len(x_low) + len(tree.order))
    while True:
        pairs = np.empty((2, min(room, limit)), np.int64)
        found = _search(x_low, x_high, tree.low, tree.high, pairs, limit)
        if found <= room:
            break
        room = found
    cell, leaf = pairs[:, :found]
    if tree.rank is not None:
        leaf = leaf[np.argsort(cell * len(tree.rank) + tree.rank[leaf], kind="stable")]
    return cell, tree.order[leaf]


@jit
def _search(
    x_low: np.ndarray, x_high: np.ndarray, low: np.ndarray, high: np.ndarray, pairs: np.ndarray,
    limit: int,
) -> int:  # fmt: skip
    """Count the pairs, up to `limit`, and record as many as there is room for."""
    leaves, found = len(low) // 2, 0
    for i in range(len(x_low)):
        node = 1
        while node:
            meets = True
            for axis in range(low.shape[1]):
                meets &= (x_low[i, axis] < high[node, axis]) & (low[node, axis] < x_high[i, axis])
            if meets and node < leaves:
                node *= 2
                continue
            if meets:
                if found < pairs.shape[1]:
                    pairs[0, found], pairs[1, found] = i, node - leaves
                found += 1
                if found == limit:
                    return found
            while node & 1:  # climb out of finished right children, then turn right
                node >>= 1
            node += node > 0
    return found
