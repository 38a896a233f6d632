"""Dropout on the tile's own generators, as PopLibs' Dropout.S does it."""

import zlib
from typing import Annotated, Any, Literal

import numpy as np

from tileflow import Codelet, Cost, Field, Graph, Target, Tensor, Vertices, numerics
from tileflow.columns import starts
from tileflow.kernels import random_costs
from tileflow.kernels.arguments import check_tensors, floating, scalar
from tileflow.kernels.vectors import VECTOR_BYTES, by_worker, joined, on_tiles_of, writes_joined
from tileflow.numerics import WORKERS, jit, simd
from tileflow.numerics.hashing import random_words
from tileflow.parameters import Fraction, Range, convert

Stream = Literal["hardware", "portable"]
Modifier = Annotated[int, Range(0, 2**32 - 1)]

ALWAYS = 2**16  # the threshold that keeps every element
SIZE_MAX = 98303  # beyond this, the codelet's division by six overflows


def dropout(
    graph: Graph,
    x: Tensor,
    keep: float,
    *,
    scale: float | None = None,
    modifier: int | None = None,
    stream: Stream = "hardware",
    reference: Tensor | None = None,
) -> Tensor:
    """Keep each element with probability `keep` and multiply it by `scale` (1 / keep), or zero it.

    Without a `modifier`, the mask comes from the workers' running generators. With one, it is fixed
    by the graph's seed and the modifier, plus the iteration in a repeat. A hardware mask also
    follows the tile mapping of `reference` (by default `x`); a portable one follows only the
    elements' indices. So the same modifier and reference give a backward pass the forward mask.
    """
    dtype, keep = floating("dropout", x), convert("keep", keep, Fraction)
    check_tensors("dropout", x if reference is None else reference)
    stream = convert("stream", stream, Stream)
    modifier = convert("modifier", modifier, Modifier | None)
    scale = scalar("scale", (1 / keep if keep else 1) if scale is None else scale, dtype)
    out = graph.clone("dropout", x if reference is None else reference, dtype).labelled_as(x)
    tile, fields = on_tiles_of(graph, out, out=out, x=x)
    if keep == 1:  # PopLibs copies, without scaling or drawing
        graph.copy(x, out, out.name)
        return out

    fields |= {"threshold": int(keep * ALWAYS), "scale": scale}
    if modifier is None and stream == "portable":
        modifier = zlib.crc32(out.name.encode())
    key = {"seed": np.uint64(graph.seed), "modifier": modifier}
    if stream == "portable":
        index, first = fields["out"].index, fields["out"].first
        boxes = np.column_stack([index.offset, index.shape, index.strides])
        fields |= key | {"indices": Field.table(boxes.ravel(), np.diff(first) * boxes.shape[1])}
    steps = [(out.name, DROPOUT, fields)]
    if stream == "hardware" and modifier is not None:
        saved = graph.tensor(f"{out.name} generators", (len(tile), WORKERS, 4), np.uint32)
        rows = saved.boxes(np.arange(len(tile))[:, None] * [1, 0, 0], [1, WORKERS, 4])
        graph.map(rows, tile)
        steps.insert(0, (f"{out.name} (set seed)", SET_SEED, key | {"saved": rows}))
        steps.append((f"{out.name} (restore seed)", RESTORE_SEED, {"saved": rows}))
    for name, codelet, its_fields in steps:
        with graph.compute_set(name) as step:
            step.add(codelet, tile, **its_fields)
    return out


def launch_size(target: Target, itemsize: int) -> int:
    """The most elements that one launch can take, in whole turns of the workers."""
    turn = WORKERS * VECTOR_BYTES // itemsize
    return min(SIZE_MAX // turn, target.max_repeat) * turn


def launch(x: np.ndarray, threshold: int, scale: float, workers: Any) -> np.ndarray:
    """The specification, for one launch. Workers take vectors in turn, and each draws once more."""
    lanes, out = VECTOR_BYTES // x.itemsize, np.empty_like(x)
    for worker, mine in zip(workers, by_worker(x, lanes), strict=True):
        vectors, tail = divmod(len(mine), lanes)
        # A multiplication that rounds stochastically draws too, between one mask and the next.
        noisy = int(worker["stochastic"] and x.dtype == np.float16)
        words = numerics.draw(worker, (1 + noisy) * vectors + 1 + noisy * (tail > 0))
        fields = words[:: 1 + noisy, 0].copy().view(np.uint16)[:: 4 // lanes][: len(mine)]
        kept = np.where(fields.astype(int) < threshold, x[mine], 0)
        with np.errstate(all="ignore"):
            exact = numerics.to_float(numerics.operand(kept) * np.float32(scale))
        if x.dtype == np.float16:
            exact = numerics.to_half(
                exact, worker, numerics.noise_of(words[1::2]).ravel()[: len(mine)]
            )
        out[mine] = exact
    return out


@writes_joined
def compute_numpy(vertices: Vertices) -> None:
    (x, x_at), threshold = _operand(vertices)
    (out, out_at), most = joined(vertices["out"]), launch_size(vertices.target, x.itemsize)
    for k, size in enumerate(vertices["out"].sizes()):
        workers = vertices.workers[vertices.worker[k] :][:WORKERS]
        for start in range(0, size, most):
            part = x[x_at[k] + start :][: min(most, size - start)].view(out.dtype)
            out[out_at[k] + start :][: len(part)] = launch(
                part, threshold[k], vertices["scale"][k], workers
            )


@writes_joined
def compute(vertices: Vertices) -> None:
    (x, x_at), threshold = _operand(vertices)
    size, most = vertices["out"].sizes(), launch_size(vertices.target, x.itemsize)
    out = joined(vertices["out"].raw)
    _launches(
        x, x_at, *out, size, most, threshold, vertices["scale"], vertices.worker, vertices.workers
    )


@jit
def _launches(
    x: np.ndarray, x_at: np.ndarray, out: np.ndarray, out_at: np.ndarray, size: np.ndarray,
    most: int, threshold: np.ndarray, scale: np.ndarray, first_worker: np.ndarray,
    workers: np.ndarray,
) -> None:  # fmt: skip
    lanes = VECTOR_BYTES // x.itemsize
    for v in range(len(size)):
        limit, factor = np.uint32(threshold[v]), np.float32(scale[v])
        for start in range(0, size[v], most):
            i, j, length = x_at[v] + start, out_at[v] + start, min(most, size[v] - start)
            w = 0
            for k in range(0, (length // lanes + WORKERS) * lanes, lanes):
                worker, count = workers[first_worker[v] + w], min(length - k, lanes)
                w = w + 1 if w < WORKERS - 1 else 0
                word, _ = simd.advance(worker)
                if count <= 0:
                    continue
                if lanes == 2:  # a float is judged by the low half of its 32 bits
                    word = word & np.uint64(0xFFFF) | word >> np.uint64(32) << np.uint64(16)
                fields = simd.astype(simd.bitcast(simd.full(word, 1), np.uint16), np.uint32)
                kept = simd.where(fields < limit, simd.load_some(x, i + k, count), 0.0)
                if lanes == 2:
                    result = simd.to_float(simd.to_float(kept) * factor)
                else:
                    result = simd.to_half(kept * factor, worker)
                simd.store_some(out, j + k, result, count)


def _operand(vertices: Vertices) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
    """The joined input and the thresholds. Once a portable mask is applied, those keep all."""
    x, at = joined(vertices["x"].raw)
    threshold = np.array(vertices["threshold"])
    if "indices" not in vertices.fields:
        return (x, at), threshold
    bounds, rank = starts(vertices["x"].sizes()), vertices["x"].shape.shape[1]
    masked = np.empty(bounds[-1], x.dtype)
    for k in range(len(vertices)):
        boxes = vertices["indices"].arrays(k)[0].reshape(-1, 1 + 2 * rank)
        index = [box[0] + box[-rank:] @ np.indices(box[1:-rank]).reshape(rank, -1) for box in boxes]
        modifier = np.uint64((vertices["modifier"][k] + vertices.iteration) % 2**32)
        fields = random_words(np.concatenate(index), vertices["seed"][k], modifier) >> 48
        masked[bounds[k] : bounds[k + 1]] = np.where(
            fields < threshold[k], x[at[k] :][: len(fields)], 0
        )
    masked.flags.writeable = False
    return (masked, bounds[:-1]), np.full_like(threshold, ALWAYS)


def _cost(vertices: Vertices) -> Cost:
    target, size, itemsize = vertices.target, vertices["out"].sizes(), vertices["out"].data.itemsize
    most = launch_size(target, itemsize)
    launches = -(-size // most)
    length = np.clip(size[:, None] - most * np.arange(launches.max()), 0, most)
    vectors, tail = np.divmod(length, VECTOR_BYTES // itemsize)
    slots = random_costs.DROPOUT[itemsize].slots(vectors, tail, target.generation)
    return Cost(
        slots=slots * (length > 0)[..., None],
        supervisor_cycles=(launches - 1) * target.vertex_cycles,
        busy_workers=np.minimum(vectors[:, 0] + (tail[:, 0] > 0), WORKERS),
        flops=size,
        state_bytes=20 * launches,
        counted="indices" not in vertices.fields,
    )


def _generators(vertices: Vertices) -> tuple[np.ndarray, np.ndarray]:
    """The vertices' workers, and their place in `saved` as the two words of each."""
    words = vertices["saved"].offset[:, None] // 2 + 2 * np.arange(WORKERS)
    return vertices.worker[:, None] + np.arange(WORKERS), words


def _set_seed(vertices: Vertices) -> None:
    (workers, words), saved = _generators(vertices), vertices["saved"].data.view(np.uint64)
    modifier = int(vertices["modifier"][0]) + vertices.iteration
    seeded = numerics.seed_workers(vertices.tile, int(vertices["seed"][0]), modifier)
    for k, word in enumerate(("s0", "s1")):
        saved[words + k] = vertices.workers[word][workers]
        vertices.workers[word][workers] = seeded[word]


def _restore_seed(vertices: Vertices) -> None:
    (workers, words), saved = _generators(vertices), vertices["saved"].data.view(np.uint64)
    for k, word in enumerate(("s0", "s1")):
        vertices.workers[word][workers] = saved[words + k]


def _set_seed_cost(vertices: Vertices) -> Cost:
    """One launch saves the generators, and its slots are estimated. The next seeds them."""
    launches = [[random_costs.MOVE_GENERATOR_SLOTS], [random_costs.SET_SEED.slots]]
    return Cost(np.broadcast_to(launches, (1, 2, WORKERS)), busy_workers=0)


def _restore_seed_cost(vertices: Vertices) -> Cost:
    return Cost(np.full((1, 1, WORKERS), random_costs.MOVE_GENERATOR_SLOTS), busy_workers=0)


DROPOUT = Codelet("Dropout", compute, _cost, writes=("out",), reference=compute_numpy)
SET_SEED = Codelet("SetSeed", _set_seed, _set_seed_cost, writes=("saved",), reference=_set_seed)
RESTORE_SEED = Codelet("RestoreSeed", _restore_seed, _restore_seed_cost, reference=_restore_seed)
