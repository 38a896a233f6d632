"""Buckets of PopLibs' meta-info for blocks, whose format is in `gradw/metainfo.py`."""

import numpy as np

from tileflow import Field, TileflowError
from tileflow.columns import starts, total
from tileflow.kernels.dynamic.kits import SubGroups
from tileflow.kernels.gradw import metainfo


def encode(groups: SubGroups, buckets: int, words: int, side: int, has_entries: bool) -> np.ndarray:
    x0, y0 = (np.asarray(place, np.int64) * side for place in (groups.row, groups.col))
    layout = metainfo.lay_out(np.asarray(groups.blocks, np.int64), x0, y0, side, has_entries)
    used = total(groups.bucket, layout.length, buckets)
    _check_room(groups, layout, int(used.max(initial=0)) + 1, words)

    within_bucket = starts(layout.length)[:-1] - starts(used)[groups.bucket]
    header_at = np.asarray(groups.bucket, np.int64) * words + within_bucket
    meta = np.zeros(buckets * words, np.uint16)
    meta[header_at + metainfo.ID] = groups.id
    meta[header_at + metainfo.X_PARTITION] = groups.x_part
    meta[header_at + metainfo.Y_PARTITION] = groups.y_part
    metainfo.write(meta, header_at, layout)
    return meta.reshape(buckets, words)


def _check_room(groups: SubGroups, layout: metainfo.Layout, needed: int, words: int) -> None:
    if needed > words:
        raise TileflowError(f"a bucket needs {needed:,} words of meta-info, and has only {words:,}")
    columns = {
        "an id": groups.id,
        "a block's offset": np.maximum(layout.x0, layout.y0),
        "a sub-group's count of values": layout.blocks * layout.side**2,
    }
    for name, column in columns.items():
        if (most := int(column.max(initial=0))) > metainfo.WORD_MAX:
            raise TileflowError(f"{name} is {most:,}, which does not fit in 16 bits of meta-info")


def decode(meta: np.ndarray, side: int) -> SubGroups:
    lists = _lists(meta)
    found = metainfo.find(lists, side)
    blocks = metainfo.list_blocks(lists, side, found)

    def header(word: int) -> np.ndarray:
        return lists.data[found.header_at + word].astype(np.int64)

    return SubGroups(
        bucket=found.vertex,
        id=header(metainfo.ID),
        x_part=header(metainfo.X_PARTITION),
        y_part=header(metainfo.Y_PARTITION),
        blocks=found.blocks,
        row=blocks.row,
        col=blocks.col,
    )


def census(meta: np.ndarray, ids: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    every, own = (metainfo.find(_lists(meta), side, wanted) for wanted in (None, ids))
    return metainfo.by_vertex(every, every.blocks), metainfo.by_vertex(own, own.blocks)


def _lists(meta: np.ndarray) -> Field:
    """The buckets [buckets, words], as if each belonged to a vertex of its own."""
    buckets, words = meta.shape
    return Field.table(meta.ravel(), np.full(buckets, words))
