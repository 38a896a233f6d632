"""What a dynamic layer needs of its codelets, which differ between blocks and single elements.

Below, x, y and z are the sizes of a tile's parts of the three axes. At the edge of the layer, a
field can be smaller than that and need not be whole blocks. What is missing counts as zeros.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tileflow import Codelet


@dataclass(frozen=True)
class SubGroups:
    """The contents of all the buckets. Sub-groups are in order of bucket, and none is empty."""

    bucket: np.ndarray  # [sub-group]
    id: np.ndarray  # [sub-group]: of its region, from 1
    x_part: np.ndarray  # [sub-group]: its region's part of X
    y_part: np.ndarray  # [sub-group]
    blocks: np.ndarray  # [sub-group]: how many it has
    # [block], in order of sub-group and then row-major: its place in its region, counted in blocks.
    # A bucket's values lie back to back in the same order.
    row: np.ndarray
    col: np.ndarray


class Kit(Protocol):
    """The meta-info and the codelets for one size of block and one pair of types.

    A kit is a frozen dataclass. Wherever a method takes `Any`, it takes a number or a column.

    The codelets' costs depend on the meta-info, which is a tensor. So `compute` returns the cost.
    `cost` gives the same if the field `meta` has its data, whether or not the others have theirs.
    If `meta` has none, it gives a cost that is not `known`, with the right `state_bytes`.
    """

    @property
    def header_words(self) -> int:
        """The most words that a sub-group takes beside those of its rows and its blocks."""

    def words(self, blocks: Any, rows: Any) -> Any:
        """The most words that a sub-group of so many blocks, in so many block rows, takes."""

    def encode(self, groups: SubGroups, buckets: int, words: int, z: int) -> np.ndarray:
        """The meta-info [buckets, words] as uint16. Each list of sub-groups ends with zeros."""

    def decode(self, meta: np.ndarray) -> SubGroups:
        """The inverse of `encode`."""

    def census(self, meta: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each bucket of `meta`: all its blocks, and those in sub-groups with its id."""

    def is_addressable(self, x: Any, y: Any, z: Any, capacity: Any) -> Any:
        """Whether 16-bit words and hardware loops suffice, for buckets of so many blocks."""

    def product(self, is_transposed: bool) -> Codelet:
        """The forward product, or the input gradient. Each field has one region for a vertex.

        meta    [buckets, words]
        r       [buckets, values]: the blocks, each of them transposed for the input gradient
        x       the dense operand: [z, features] for blocks, and [features, z] for elements
        out     the partial sums, laid out likewise
        id      a plain value: the sub-groups to work on
        zero    a plain value: whether to clear `out` first

        The codelet names `out` in `updates`.
        """

    def gradw(self, is_amp: bool) -> Codelet:
        """The weight gradient of one bucket. Each field has one region for a vertex.

        meta    [1, words]
        r       [1, values]: the partial sums of the bucket's blocks
        q, s    as the product's `x`, or for the AMP, [panels, chunks, side, D]
        id      a tensor of one uint16: the sub-groups to work on
        zero    a plain value: whether to clear all of `r` first

        The codelet names `r` in `updates`. Its cost needs the data of `id` too.
        """

    def product_cycles(
        self, is_transposed: bool, *, buckets: Any, rows: Any, blocks: Any, z: Any, outs: Any
    ) -> Any:
        """An estimate for a vertex that clears z x outs sums, and then walks so many buckets.

        Each bucket has one sub-group, with so many blocks in so many block rows of the weights.
        """

    def gradw_cycles(self, is_amp: bool, *, rows: Any, blocks: Any, z: Any) -> Any:
        """An estimate for a vertex that clears nothing, and finds one such sub-group."""
