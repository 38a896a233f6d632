"""The sub-groups that some vertices find under their ids, and each worker's part in them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tileflow import Field, Vertices
from tileflow.columns import expand
from tileflow.kernels.dynamic.elements import metainfo as mi
from tileflow.numerics import WORKERS, jit


class Matches(NamedTuple):
    """The sub-groups that are worked on, in the order of the vertices' launches."""

    vertex: np.ndarray
    header_at: np.ndarray  # in the data of `meta`
    values_at: np.ndarray  # in the data of `r`


@dataclass(frozen=True)
class Search:
    """What the supervisors of some vertices come across."""

    matches: Matches
    buckets: np.ndarray  # [vertex]
    groups: np.ndarray  # [vertex]: its sub-groups, whatever their ids
    z: np.ndarray  # [vertex]: as those give it, or 0 if there are none


def region_starts(field: Field) -> np.ndarray:
    """Where each vertex's one region begins."""
    return field.offset[field.first[:-1]]


def region_widths(field: Field) -> np.ndarray:
    """The last axis of each vertex's one region."""
    return field.shape[field.first[:-1], -1]


def bucket_counts(vertices: Vertices) -> np.ndarray:
    return np.asarray(vertices["meta"].sizes() // region_widths(vertices["meta"]))


def search(vertices: Vertices) -> Search:
    meta, r, wanted = vertices["meta"], vertices["r"], vertices["id"]
    if isinstance(wanted, Field):
        wanted = wanted.data[region_starts(wanted)]
    buckets = bucket_counts(vertices)
    owner, nth_bucket = expand(buckets)
    words = region_widths(meta)[owner]
    listed = mi.listing(meta.data, region_starts(meta)[owner] + nth_bucket * words, words)

    vertex = owner[listed.bucket]
    z = np.zeros(len(vertices), np.int64)
    z[vertex] = meta.data[listed.header_at + mi.Z]
    found = np.flatnonzero(meta.data[listed.header_at + mi.ID] == wanted[vertex])
    finder, bucket = vertex[found], nth_bucket[listed.bucket[found]]
    bucket_at = region_starts(r)[finder] + bucket * region_widths(r)[finder]
    matches = Matches(finder, listed.header_at[found], bucket_at + listed.first_value[found])
    return Search(matches, buckets, np.bincount(vertex, minlength=len(vertices)), z)


class Loads(NamedTuple):
    """What each worker does in each of some sub-groups, as arrays [sub-group, worker]."""

    rows: np.ndarray  # in which it has elements
    elements: np.ndarray
    z: np.ndarray  # the length that it takes of each


def _no_loads(groups: int) -> Loads:
    return Loads(*np.zeros((3, groups, WORKERS), np.int64))


def forward_loads(meta: np.ndarray, header_at: np.ndarray) -> Loads:
    """The workers take the rectangles that their entries give."""
    loads = _no_loads(len(header_at))
    _count_forward(meta, header_at, loads)
    return loads


def transposed_loads(meta: np.ndarray, header_at: np.ndarray) -> Loads:
    """The workers go through all the rows together, and take the elements of each in turn."""
    loads = _no_loads(len(header_at))
    loads.z[:] = meta[header_at + mi.Z, None]
    _count_transposed(meta, header_at, loads)
    return loads


def gradw_loads(meta: np.ndarray, header_at: np.ndarray) -> Loads:
    """The workers take the runs of elements that their entries give."""
    loads = _no_loads(len(header_at))
    loads.z[:] = meta[header_at + mi.Z, None]
    _count_gradw(meta, header_at, loads)
    return loads


@jit
def _count_forward(meta: np.ndarray, header_at: np.ndarray, loads: Loads) -> None:
    for group, at in enumerate(header_at):
        for worker in range(meta[at + mi.ENTRIES]):
            entry_at = at + mi.HEADER_WORDS + mi.ENTRY_WORDS * worker
            record_at, rows = entry_at + meta[entry_at + mi.TO_RECORD], 0
            while rows <= meta[entry_at + mi.OWN_LAST_ROW]:
                loads.elements[group, worker] += meta[record_at + mi.ROW_ELEMENTS]
                record_at += mi.RECORD_WORDS + meta[record_at + mi.ROW_ELEMENTS]
                rows += 1
            loads.rows[group, worker] = rows
            loads.z[group, worker] = meta[entry_at + mi.OWN_Z]


@jit
def _count_transposed(meta: np.ndarray, header_at: np.ndarray, loads: Loads) -> None:
    for group, at in enumerate(header_at):
        record_at = at + meta[at + mi.TO_RECORDS]
        for _ in range(meta[at + mi.LAST_ROW] + 1):
            elements = meta[record_at + mi.ROW_ELEMENTS]
            for worker in range(min(elements, WORKERS)):
                loads.rows[group, worker] += 1
                loads.elements[group, worker] += (elements + WORKERS - 1 - worker) // WORKERS
            record_at += mi.RECORD_WORDS + elements


@jit
def _count_gradw(meta: np.ndarray, header_at: np.ndarray, loads: Loads) -> None:
    for group, at in enumerate(header_at):
        count_at = at + mi.HEADER_WORDS + mi.ENTRY_WORDS * meta[at + mi.ENTRIES]
        for worker in range(meta[count_at]):
            entry_at = count_at + 1 + mi.GRADW_ENTRY_WORDS * worker
            record_at = entry_at + meta[entry_at + mi.GRADW_TO_RECORD]
            loads.elements[group, worker] = meta[entry_at + mi.OWN_ELEMENTS]
            to_pass = loads.elements[group, worker] + meta[entry_at + mi.SKIPPED]
            while to_pass > 0:
                loads.rows[group, worker] += 1
                to_pass -= meta[record_at + mi.ROW_ELEMENTS]
                record_at += mi.RECORD_WORDS + meta[record_at + mi.ROW_ELEMENTS]
