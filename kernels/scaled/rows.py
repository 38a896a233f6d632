"""How a tile's regions are shared among its workers, and cut into rows that the codelet can take.

On the chip a tile runs up to six one-worker vertices, each with a list of rows. Here those are one
six-worker vertex, which cuts its regions into the same rows.
"""

from typing import NamedTuple

import numpy as np

from tileflow import Field
from tileflow.columns import ceil_div, expand, occurring, starts
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS

ROW_MAX = 4092  # a row's length has 12 bits, and rows are cut at whole vectors
LEAST_VECTORS = 2  # that are worth a worker's share


class Spans(NamedTuple):
    """Runs of elements, each in one region and for one worker, in order of vertex and worker."""

    vertex: np.ndarray
    worker: np.ndarray
    region: np.ndarray
    start: np.ndarray  # within the region
    length: np.ndarray


def worker_spans(x: Field) -> Spans:
    """What each worker takes of each region, when they are laid end to end and shared evenly."""
    lanes = VECTOR_BYTES // x.data.itemsize
    region_starts = starts(x.shape.prod(axis=1))
    vectors = ceil_div(x.sizes(), lanes)
    largest_share = ceil_div(vectors, np.clip(vectors // LEAST_VECTORS, 1, WORKERS))
    busy_workers = ceil_div(vectors, largest_share)
    vertex, worker = expand(busy_workers)
    first_vector = worker * vectors[vertex] // busy_workers[vertex]
    share_starts = region_starts[x.first[vertex]] + first_vector * lanes

    # A span begins wherever a region or a share does.
    bounds = occurring(np.append(region_starts, share_starts))
    share = np.searchsorted(share_starts, bounds[:-1], "right") - 1
    region = np.searchsorted(region_starts, bounds[:-1], "right") - 1
    start = bounds[:-1] - region_starts[region]
    return Spans(vertex[share], worker[share], region, start, np.diff(bounds))


def cut_rows(x: Field) -> Spans:
    """The workers' spans, cut into rows of at most `ROW_MAX` elements."""
    spans = worker_spans(x)
    span, nth = expand(ceil_div(spans.length, ROW_MAX))
    skipped = nth * ROW_MAX
    return Spans(
        vertex=spans.vertex[span],
        worker=spans.worker[span],
        region=spans.region[span],
        start=spans.start[span] + skipped,
        length=np.minimum(spans.length[span] - skipped, ROW_MAX),
    )
