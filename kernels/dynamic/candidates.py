"""The partitions of a dynamic layer, each with an estimate of all its passes together.

Only the density is known, so the estimates are those of a uniform pattern. Like PopLibs' own, they
give spills memory but no time, and leave out the control of loops.
"""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Literal

import numpy as np

from tileflow import Candidates, Estimate, Graph, OutOfTileMemory, TileflowError
from tileflow.columns import ceil_div, part_counts
from tileflow.kernels.dynamic.partitions import Axis, LayerSizes, Partition, other
from tileflow.kernels.grids import spelt
from tileflow.kernels.rearrangement.costs import worker_slots
from tileflow.kernels.reduction.costs import stage_estimate
from tileflow.kernels.transpose import costs as block_transposes
from tileflow.kernels.transpose.arithmetic import depth
from tileflow.numerics import WORKERS

Method = Literal["vector", "amp", "auto"]
Exchanges = Literal["buckets", "operands", "auto"]

TEMPORARY_SHARE = 0.6  # of a tile's memory, which PopSparse lets a layer's temporaries take


@dataclass(frozen=True)
class LayerPins:
    """What the user has chosen."""

    counts: tuple[int, int, int] | None  # of parts
    method: Method  # of GradW
    exchanges: Exchanges  # what GradW moves


def chosen_partition(graph: Graph, sizes: LayerSizes, pins: LayerPins) -> Partition:
    """The fastest whose temporaries fit their share of a tile, or else a whole tile."""
    families = [each for each in _families(sizes, pins) if len(each.x_parts)]
    if not families:
        raise TileflowError(_why_not(sizes, pins))
    candidates = reduce(Candidates.followed_by, map(_candidates, families))
    target = graph.target
    choice = graph.choose(candidates, TEMPORARY_SHARE * target.tile_memory)
    if not choice.fits:
        choice = graph.choose(candidates, target.tile_memory - target.reserved_memory)
    partition = Partition(sizes, **choice.options)
    if not partition.is_addressable:
        refusal = TileflowError if pins.counts else OutOfTileMemory
        raise refusal(
            f"the layer does not fit: with partition={spelt(partition.counts)}, a tile has "
            f"{partition.width('x'):,} rows, {partition.width('y'):,} columns, a batch of "
            f"{partition.z:,} and a bucket of {partition.values:,} values, which is more than "
            f"PopSparse's codelets and 16-bit meta-info can address; {sizes.remedy}"
        )
    return partition


def _families(sizes: LayerSizes, pins: LayerPins) -> list[Partition]:
    """All the partitions, as columns, for each of GradW's codelets and each way to feed it."""
    if not sizes.has_gradw:
        return [_partitions(sizes, False, False, pins)]
    ways = {"buckets": [True], "operands": [False], "auto": [False, True]}[pins.exchanges]
    return [
        _partitions(sizes, is_amp, moves_buckets, pins)
        for is_amp in _units(sizes, pins.method)
        for moves_buckets in ways
    ]


def _units(sizes: LayerSizes, method: Method) -> list[bool]:
    """Whether each codelet that GradW may use is the AMP's."""
    has_amp = sizes.block > 1 and sizes.batch % depth(sizes.dtype) == 0
    if method == "amp" and not has_amp:
        raise TileflowError(
            f"PopSparse's AMP GradW needs blocks of 4 or more, and a batch that is a multiple of "
            f"{depth(sizes.dtype)}; use method=vector"
        )
    return {"vector": [False], "amp": [True], "auto": [False, True][: 1 + has_amp]}[method]


def _allowed_counts(sizes: LayerSizes, is_amp: bool) -> list[np.ndarray]:
    """For each axis. No part of X or Y is empty, and the parts of the batch are equal."""
    grains = ceil_div(sizes.batch, sizes.batch_grain(is_amp))
    z_parts = np.arange(1, min(grains, sizes.target.tiles) + 1)
    x_parts, y_parts = part_counts(sizes.blocks_along("x")), part_counts(sizes.blocks_along("y"))
    return [x_parts, y_parts, z_parts[grains % z_parts == 0]]


def _partitions(sizes: LayerSizes, is_amp: bool, moves_buckets: bool, pins: LayerPins) -> Partition:
    allowed = _allowed_counts(sizes, is_amp)
    if pinned := pins.counts:
        allowed = [counts[counts == count] for counts, count in zip(allowed, pinned, strict=True)]
    grid = np.reshape(np.meshgrid(*allowed, indexing="ij"), (3, -1))
    x_parts, y_parts, z_parts = grid[:, grid.prod(axis=0) <= sizes.target.tiles]
    return Partition(sizes, x_parts, y_parts, z_parts, is_amp, moves_buckets)


def _why_not(sizes: LayerSizes, pins: LayerPins) -> str:
    pinned = pins.counts
    assert pinned is not None  # one part of each axis is always allowed
    allowed = _allowed_counts(sizes, is_amp=sizes.has_gradw and pins.method == "amp")
    for name, counts, count in zip(("rows", "cols", "batch"), allowed, pinned, strict=True):
        if count not in counts:
            nearest = np.sort(counts[np.argsort(np.abs(counts - count), kind="stable")[:2]])
            return (
                f"PopSparse cannot cut this layer's {name} into {count} parts, as "
                f"partition={spelt(pinned)} asks; try {' or '.join(map(str, nearest))}"
            )
    return f"partition={spelt(pinned)} needs more than {sizes.target.tiles:,} tiles"


def _candidates(partition: Partition) -> Candidates:
    main, *others = [*_Product(partition, "y").steps(), *_Product(partition, "x").steps()]
    if partition.sizes.has_gradw:
        others += _GradW(partition).steps()
    options = {
        "x_parts": partition.x_parts,
        "y_parts": partition.y_parts,
        "z_parts": partition.z_parts,
        "is_amp": partition.is_amp,
        "moves_buckets": partition.moves_buckets,
    }
    return Candidates(options, main, others=others, within_limits=partition.is_addressable)


def _operand_bytes(partition: Partition, axis: Axis) -> Any:
    """Of a tile's part of the dense operand whose features lie along an axis."""
    return partition.z * partition.width(axis) * partition.sizes.dtype.itemsize


def _delivery(partition: Partition, axis: Axis, is_paired: Any) -> Estimate:
    """The step that brings a part of an operand to all the tiles that share it."""
    nbytes, sharers = _operand_bytes(partition, axis), partition.parts(other(axis))
    return Estimate(
        received_bytes=nbytes,
        paired_bytes=nbytes * is_paired,
        messages=sharers,
        temporary_bytes=nbytes,
        count=sharers > 1,
    )


@dataclass(frozen=True)
class _Product:
    """The forward pass if it sums along Y, and the input gradient if it sums along X."""

    partition: Partition
    summed: Axis

    def steps(self) -> list[Estimate]:
        partition, sizes = self.partition, self.partition.sizes
        is_paired = (self.summed == "y") & (partition.x_parts % 2 == 0)
        depth = partition.parts(self.summed)
        summing = stage_estimate(
            sizes.target, depth, ceil_div(self._sums, depth), sizes.partials, is_run=depth > 1
        )
        summing = replace(summing, temporary_bytes=summing.temporary_bytes + self._sum_bytes)
        return [self._distribution(), _delivery(partition, self.summed, is_paired), summing]

    @property
    def _sums(self) -> Any:
        return self.partition.z * self.partition.width(other(self.summed))

    @property
    def _sum_bytes(self) -> Any:
        return self._sums * self.partition.sizes.partials.itemsize

    def _distribution(self) -> Estimate:
        partition, sizes = self.partition, self.partition.sizes
        buckets, bucket_bytes = partition.z_parts, partition.bucket_bytes(sizes.dtype)
        is_transposed = self.summed == "x"
        rows, blocks = partition.expected(partition.blocks_in_part("x"))

        def cycles(buckets: Any, rows: Any, blocks: Any) -> Any:
            outs = partition.width(other(self.summed))
            return sizes.kit.product_cycles(
                is_transposed, buckets=buckets, rows=rows, blocks=blocks, z=partition.z, outs=outs
            )

        # The region's blocks cost what they would in one bucket, and each other bucket an entry.
        one = np.ones_like(buckets)
        entering = np.maximum(cycles(2 * one, one, one) - cycles(one, one, 2 * one), 0)
        transposing = is_transposed and sizes.block > 1
        spare_buckets = 2 + transposing  # for propagation, and for the transposed blocks
        held = _operand_bytes(partition, self.summed) + self._sum_bytes
        return Estimate(
            compute_cycles=cycles(one, rows, blocks)
            + (buckets - 1) * entering
            + transposing * self._transposing_cycles(),
            received_bytes=buckets * bucket_bytes * (buckets > 1),
            messages=2 * (buckets - 1),
            temporary_bytes=held + (buckets * (buckets > 1) + spare_buckets) * bucket_bytes,
        )

    def _transposing_cycles(self) -> Any:
        sizes, blocks = self.partition.sizes, ceil_div(self.partition.capacity, WORKERS)
        return WORKERS * worker_slots(sizes.dtype.itemsize, True, blocks, sizes.side, sizes.side)


@dataclass(frozen=True)
class _GradW:
    partition: Partition

    def steps(self) -> list[Estimate]:
        partition = self.partition
        # With the products' seating, neighbours share their part of the layer's input.
        is_paired = partition.moves_buckets & (partition.x_parts % 2 == 0)
        transposing = Estimate(
            compute_cycles=self._transposing_cycles("x") + self._transposing_cycles("y"),
            temporary_bytes=2 * self._operand_bytes,
            count=partition.is_amp,
        )
        deliveries = _delivery(partition, "x", False), _delivery(partition, "y", is_paired)
        return [*deliveries, transposing, self._rounds()]

    @property
    def _operand_bytes(self) -> Any:
        return _operand_bytes(self.partition, "x") + _operand_bytes(self.partition, "y")

    def _transposing_cycles(self, axis: Axis) -> Any:
        partition, sizes = self.partition, self.partition.sizes
        panels = ceil_div(partition.blocks_in_part(axis), WORKERS)
        chunks = ceil_div(partition.z, depth(sizes.dtype))
        counted = block_transposes.TRANSPOSE[sizes.dtype.itemsize]
        return WORKERS * counted.slots(panels, chunks, sizes.side)

    def _rounds(self) -> Estimate:
        """A step for each part of the batch, in which a vertex takes one bucket."""
        partition, sizes = self.partition, self.partition.sizes
        rounds, bucket_bytes = partition.z_parts, partition.bucket_bytes(sizes.partials)
        rows, blocks = partition.expected(ceil_div(partition.blocks_in_part("x"), rounds))
        moved = bucket_bytes if partition.moves_buckets else self._operand_bytes
        is_paired = (not partition.moves_buckets) & (rounds % 2 == 0)
        return Estimate(
            compute_cycles=sizes.kit.gradw_cycles(
                partition.is_amp, rows=rows, blocks=blocks, z=partition.z
            ),
            received_bytes=moved * (rounds > 1),
            paired_bytes=moved * is_paired,
            messages=2 * (rounds > 1),
            temporary_bytes=self._operand_bytes + bucket_bytes + moved,
            count=rounds,
        )
