"""Dropout as PopLibs' Dropout.S does it, and the codelets that seed and restore the generators.

An element is kept if its 16 bits of a draw are below a *threshold*, which is `keep` times 2^16.
"""

from typing import Any, NamedTuple

import numpy as np

from tileflow import Codelet, Field, TileflowError, Vertices, numerics
from tileflow.columns import ceil_div, expand, starts
from tileflow.kernels.random import costs, portable
from tileflow.kernels.scalars import rounded_column, scalar_column
from tileflow.kernels.vectors import VECTOR_BYTES, by_worker, joined, writes_joined
from tileflow.numerics import WORKERS, inline, jit, simd

ALWAYS = 2**16  # the threshold that keeps every element
GENERATOR_WORDS = "s0", "s1"


def threshold_of(keep: Any) -> Any:
    """The threshold for a probability, or for a column of them."""
    keep = np.asarray(keep, np.float64)
    if len(wrong := keep[~((keep >= 0) & (keep <= 1))]):
        raise TileflowError(f"keep must be a number from 0 to 1, not {wrong[0]}")
    return (keep * ALWAYS).astype(np.int64)


def default_scale(keep: Any) -> Any:
    """The scale that preserves the mean: 1 / keep, or 1 if nothing is kept."""
    return 1 / np.where(keep == 0, 1, np.asarray(keep, np.float64))


class Launches(NamedTuple):
    """The launches of some vertices, in order."""

    first_worker: np.ndarray
    x_start: np.ndarray
    out_start: np.ndarray
    length: np.ndarray
    threshold: np.ndarray
    scale: np.ndarray  # float32


def _prepared(vertices: Vertices) -> tuple[np.ndarray, np.ndarray, Launches]:
    """The data of `x` and of `out`, and the launches that take the one to the other."""
    (x, x_begin), (out, out_begin) = joined(vertices["x"]), joined(vertices["out"])
    sizes, keep = vertices["out"].sizes(), scalar_column(vertices, "keep", np.float64)
    threshold = threshold_of(keep)
    if "scale" in vertices.fields:
        scale = scalar_column(vertices, "scale", out.dtype)
    else:
        scale = rounded_column(vertices, default_scale(keep), out.dtype)
    if "indices" in vertices.fields:  # the launches then keep all that the portable mask has left
        x, x_begin = _masked_portably(vertices, x, x_begin, threshold), starts(sizes)[:-1]
        threshold = np.full_like(threshold, ALWAYS)

    longest = costs.launch_size(vertices.target, out.itemsize)
    vertex, nth = expand(ceil_div(sizes, longest))
    skipped = nth * longest
    launches = Launches(
        first_worker=vertices.worker[vertex],
        x_start=x_begin[vertex] + skipped,
        out_start=out_begin[vertex] + skipped,
        length=np.minimum(sizes[vertex] - skipped, longest),
        threshold=threshold[vertex],
        scale=numerics.operand(scale)[vertex],
    )
    return x, out, launches


def _masked_portably(
    vertices: Vertices, x: np.ndarray, begin: np.ndarray, threshold: np.ndarray
) -> np.ndarray:
    """The vertices' elements back to back, with zeros for those that the portable mask drops."""
    parts = []
    for k in range(len(vertices)):
        is_kept = portable.vertex_mask(vertices, k, threshold[k])
        parts.append(np.where(is_kept, x[begin[k] :][: len(is_kept)], 0))
    masked: np.ndarray = np.concatenate(parts)
    masked.flags.writeable = False  # as a field is, so that the loop is compiled only once
    return masked


def launch_numpy(x: np.ndarray, threshold: int, scale: float, workers: Any) -> np.ndarray:
    """The specification, for one launch. Workers take vectors in turn."""
    lanes, out = VECTOR_BYTES // x.itemsize, np.empty_like(x)
    for worker, its_elements in zip(workers, by_worker(x, lanes), strict=True):
        out[its_elements] = _one_workers_share(x[its_elements], threshold, scale, worker)
    return out


def _one_workers_share(x: np.ndarray, threshold: int, scale: float, worker: Any) -> np.ndarray:
    """A worker draws a mask for each whole vector, and one more whether or not it has a tail."""
    lanes = VECTOR_BYTES // x.itemsize
    masks, products = len(x) // lanes + 1, ceil_div(len(x), lanes)
    # A multiplication that rounds stochastically draws too, between one mask and the next.
    products_draw = worker["stochastic"] and x.dtype == np.float16
    words = numerics.draw(worker, masks + products if products_draw else masks)
    mask_words = words[::2, 0] if products_draw else words[:, 0]
    bits = mask_words.copy().view(np.uint16)[:: 4 // lanes][: len(x)]

    kept = np.where(bits.astype(int) < threshold, x, 0)
    with np.errstate(all="ignore"):
        exact = numerics.to_float(numerics.operand(kept) * np.float32(scale))
    if x.dtype == np.float32:
        return exact
    return numerics.to_half(exact, worker, numerics.noise_of(words[1::2]).ravel()[: len(x)])


@writes_joined
def compute_numpy(vertices: Vertices) -> None:
    x, out, launches = _prepared(vertices)
    for columns in zip(*launches, strict=True):
        launch: Any = Launches(*columns)
        workers = vertices.workers[launch.first_worker :][:WORKERS]
        part = x[launch.x_start :][: launch.length]
        result = launch_numpy(part, launch.threshold, launch.scale, workers)
        out[launch.out_start :][: launch.length] = result


@writes_joined
def compute(vertices: Vertices) -> None:
    x, out, launches = _prepared(vertices)
    stored = np.uint16 if out.dtype == np.float16 else np.float32
    _run_launches(x.view(stored), out.view(stored), launches, vertices.workers)


@jit
def _run_launches(x: np.ndarray, out: np.ndarray, launches: Launches, workers: np.ndarray) -> None:
    lanes = VECTOR_BYTES // x.itemsize
    for launch in range(len(launches.length)):
        x_start, out_start = launches.x_start[launch], launches.out_start[launch]
        length, first_worker = launches.length[launch], launches.first_worker[launch]
        threshold, scale = np.uint32(launches.threshold[launch]), launches.scale[launch]
        turn = 0
        for k in range(0, (length // lanes + WORKERS) * lanes, lanes):
            worker = workers[first_worker + turn]
            turn = turn + 1 if turn < WORKERS - 1 else 0
            bits = _draw_bits(worker, lanes)
            count = min(length - k, lanes)
            if count <= 0:  # every worker draws a last mask, even with no element left
                continue
            kept = simd.where(bits < threshold, simd.load_some(x, x_start + k, count), 0.0)
            if lanes == 2:
                result = simd.to_float(simd.to_float(kept) * scale)
            else:
                result = simd.to_half(kept * scale, worker)
            simd.store_some(out, out_start + k, result, count)


@inline
def _draw_bits(worker: Any, lanes: int) -> Any:
    """The 16 random bits for each lane of a vector. A float32 has the low half of its 32."""
    word, _ = simd.advance(worker)
    if lanes == 2:
        first, second = word & np.uint64(0xFFFF), word >> np.uint64(32)
        word = first | second << np.uint64(16)
    return simd.astype(simd.bitcast(simd.full(word, 1), np.uint16), np.uint32)


def _saved_generators(vertices: Vertices) -> tuple[np.ndarray, np.ndarray]:
    """The field `saved` as 64-bit words, and the place [vertices, 6] of each worker's first."""
    saved: Field = vertices["saved"]
    first_word = saved.offset[:, None] // 2 + len(GENERATOR_WORDS) * np.arange(WORKERS)
    return saved.data.view(np.uint64), first_word


def _set_seed(vertices: Vertices) -> None:
    saved, first_word = _saved_generators(vertices)
    workers = vertices.worker[:, None] + np.arange(WORKERS)
    modifier = int(vertices["modifier"][0]) + vertices.iteration
    seeded = numerics.seed_workers(vertices.tile, int(vertices["seed"][0]), modifier)
    for k, word in enumerate(GENERATOR_WORDS):
        saved[first_word + k] = vertices.workers[word][workers]
        vertices.workers[word][workers] = seeded[word]


def _restore_seed(vertices: Vertices) -> None:
    saved, first_word = _saved_generators(vertices)
    workers = vertices.worker[:, None] + np.arange(WORKERS)
    for k, word in enumerate(GENERATOR_WORDS):
        vertices.workers[word][workers] = saved[first_word + k]


DROPOUT = Codelet(
    "Dropout",
    compute,
    costs.dropout_cost,
    writes=("out",),
    aligned=("x", "out"),
    reference=compute_numpy,
)
SET_SEED = Codelet(
    "SetSeed", _set_seed, costs.set_seed_cost, writes=("saved",), reference=_set_seed
)
RESTORE_SEED = Codelet(
    "RestoreSeed", _restore_seed, costs.restore_seed_cost, reference=_restore_seed
)
