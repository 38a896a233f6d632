"""Benchmarks of one vertex, and of plain loops."""

import math

import numpy as np
from common import blank, loop_codelet, on_slowest_tiles, vertex_cycles

import tileflow as tfl
from tileflow import kernels
from tileflow.columns import split_bounds

STREAM_ELEMENTS = 16_185_000  # floats in each of BabelStream's arrays


def amp(rows: int) -> float:
    """The TFLOP/s of a Bow whose every tile multiplies [rows, 16] by [16, 16]."""
    bow = tfl.target("bow")
    cycles = _cycles(tfl.build("matmul", m=rows, k=16, n=16, tiles=1))
    flops = 2 * rows * 16 * 16 * bow.tiles
    return flops / (cycles / bow.clock) / 1e12


def scaled_add(size: int) -> float:
    """The cycles of x + by on floats, by the loop that works in any memory banks."""
    options = {"form": "x+by", "dtype": "float32", "path": "slow"}
    return _cycles(tfl.build("scaled-add", size=size, tiles=1, **options))


def add_microseconds(size: int) -> float:
    """The time of an add of floats on a Bow."""
    graph = tfl.Graph(tfl.target("bow", tiles=1))
    kernels.add(graph, blank(graph, "a", (size,), "float32"), blank(graph, "b", (size,), "float32"))
    return _cycles(graph) / graph.target.clock * 1e6


def sum_of_rows(rows: int, size: int) -> float:
    """The cycles of tileflow's `sum`, which stands in for the source's own kernel."""
    graph = tfl.Graph(tfl.target("c600", tiles=1))
    kernels.sum(graph, blank(graph, "x", (rows, size)))
    return _cycles(graph)


def loop(size: int, per_turn: int, slots: int) -> float:
    """The cycles of a loop that six workers share, with `slots` for every `per_turn` elements."""
    graph = tfl.Graph(tfl.target(tiles=1))
    workers = graph.target.workers
    with graph.compute_set("loop") as step:
        step.add(loop_codelet(slots, workers), 0, turns=math.ceil(size / per_turn / workers))
    return _cycles(graph)


def babel_stream(slots: int, arrays: int) -> float:
    """The MB/s of a loop over so many arrays, with a vertex for each worker of a GC2."""
    graph = tfl.Graph("gc2")
    tile = np.arange(graph.target.tiles).repeat(graph.target.workers)
    with graph.compute_set("stream") as step:
        step.add(loop_codelet(slots), tile, turns=np.diff(split_bounds(STREAM_ELEMENTS, len(tile))))
    megabytes = arrays * STREAM_ELEMENTS * 4 / 1e6
    return megabytes / float(graph.plan().profile.seconds)


def _cycles(graph: tfl.Graph) -> float:
    return on_slowest_tiles(vertex_cycles(graph.plan().profile))
