"""The counts of shares and of bands that PopSparse would consider, with its own estimates."""

from dataclasses import dataclass

import numpy as np

from tileflow import Candidates, Estimate, OutOfTileMemory, TileflowError
from tileflow.columns import ceil_div, distinct, pick, starts
from tileflow.kernels.grids import spelt
from tileflow.kernels.products.sparse.candidates import Pins
from tileflow.kernels.products.static.estimates import Expectation, expectation
from tileflow.kernels.products.static.work import StaticWork

MOST_SHARES, MOST_BANDS = 32, 128  # that it tries, unless they are pinned
MEMORY_PROPORTION = 0.6  # of a tile, that the temporaries may take


@dataclass(frozen=True)
class _Counts:
    """A row for each candidate."""

    shares: np.ndarray
    bands: np.ndarray


def check_pins(pins: Pins) -> None:
    """Refuse what PopSparse cannot be told, whatever the layer."""
    if pins.fewest_slices > 1:
        raise TileflowError(
            f"planner=static never slices the batch, so it cannot take batch_split={pins.slices}"
        )
    if pins.shape and pins.shape[0] != 1:
        raise TileflowError(
            "planner=static deals the rows of each band by itself, so only the bands can be "
            f"pinned: give partition=1x{pins.shape[1]}, not {spelt(pins.shape)}"
        )


def advice(pins: Pins) -> str:
    """What to do if the product does not fit."""
    settings = ("partition", pins.shape), ("batch_parallel", pins.shares)
    pinned = " and ".join(name for name, value in settings if value)
    unpin = f"leave {pinned} to the planner, " if pinned else ""
    return f"{unpin}use a smaller batch, or use tileflow's own planner, which can slice it"


def static_candidates(work: StaticWork, pins: Pins) -> Candidates:
    """Those that PopSparse allows. Each has the whole of its estimate in the main step."""
    counts = _counts(work, pins)
    if not work.blocks:
        return Candidates({"shares": counts.shares[:1], "bands": counts.bands[:1]}, Estimate())
    expected = _worst_shares(work, counts)
    if not expected.has_tiles.any():
        raise _too_few_tiles(work, pins)
    is_possible = expected.has_tiles & expected.is_addressable
    allowed = is_possible & (expected.nbytes <= MEMORY_PROPORTION * work.target.tile_memory)
    if not allowed.any():
        raise _no_plan(work, pins, expected.nbytes[is_possible])

    result_bytes = len(work.rows) * work.block * work.padded_batch * work.dtype.itemsize
    result_share = ceil_div(result_bytes, work.target.tiles)
    return Candidates(
        options={"shares": counts.shares[allowed], "bands": counts.bands[allowed]},
        main=Estimate(
            # It allows a cycle for each byte of the result, to move that to its place.
            compute_cycles=expected.cycles[allowed] + result_share,
            temporary_bytes=expected.nbytes[allowed],
        ),
        held_bytes=result_share,
    )


def _counts(work: StaticWork, pins: Pins) -> _Counts:
    grains = work.padded_batch // work.sample_grain
    if pins.fewest_shares > grains:
        raise TileflowError(
            f"planner=static keeps {work.sample_grain} samples together, so a batch of "
            f"{work.batch:,} has too few for batch_parallel={pins.shares}"
        )
    if pins.shape and pins.shape[1] > len(work.cols):
        raise TileflowError(
            f"partition={spelt(pins.shape)} has more bands than the {len(work.cols):,} block "
            "columns"
        )
    most_shares = min(MOST_SHARES, grains)
    most_bands = min(MOST_BANDS, ceil_div(work.cols.thick, work.feature_grain))
    shares, bands = np.meshgrid(
        pins.shares or np.arange(1, most_shares + 1),
        pins.shape[1] if pins.shape else np.arange(1, most_bands + 1),
        indexing="ij",
    )
    has_pairs = shares * bands <= work.target.tiles // work.pair
    if not has_pairs.any():
        raise _too_few_tiles(work, pins)
    return _Counts(shares[has_pairs], bands[has_pairs])


def _worst_shares(work: StaticWork, counts: _Counts) -> Expectation:
    """For each candidate, the worst that is expected of any of its different shares."""
    share_counts, which = np.unique(counts.shares, return_inverse=True)
    kinds = []
    for shares in map(work.shares, share_counts.tolist()):
        example, _ = distinct(shares.samples, shares.tiles)
        kinds.append((shares.samples[example], shares.tiles[example]))
    samples, tiles = np.concatenate(kinds, axis=1)
    kind_counts = np.array([len(its_samples) for its_samples, _ in kinds])
    candidate, kind = pick(kind_counts, which)
    sends_w = counts.shares[candidate] > 1
    each = expectation(work, counts.bands[candidate], samples[kind], tiles[kind], sends_w)
    first = starts(kind_counts[which])[:-1]
    return Expectation(
        cycles=np.maximum.reduceat(each.cycles, first),
        nbytes=np.maximum.reduceat(each.nbytes, first),
        has_tiles=np.logical_and.reduceat(each.has_tiles, first),
        is_addressable=np.logical_and.reduceat(each.is_addressable, first),
    )


def _too_few_tiles(work: StaticWork, pins: Pins) -> TileflowError:
    return TileflowError(
        f"planner=static gives each band of each share a pair of tiles, and {work.target.tiles:,} "
        f"tiles are too few for batch_parallel={pins.fewest_shares} and "
        f"partition={spelt(pins.shape or (1, 1))}"
    )


def _no_plan(work: StaticWork, pins: Pins, nbytes: np.ndarray) -> OutOfTileMemory:
    """`nbytes` has the temporaries of the candidates that only want for memory."""
    memory = work.target.tile_memory
    if len(nbytes):
        needed = int(np.ceil(nbytes.min() / MEMORY_PROPORTION))
        cause = (
            f"its temporaries would take at least {nbytes.min():,} bytes of a tile, and it allows "
            f"them {MEMORY_PROPORTION:.0%} of the {memory:,}"
        )
    else:
        needed = 0
        cause = "a tile's part of the dense operand would be too large for its 16-bit offsets"
    return OutOfTileMemory(
        f"planner=static has no plan for a batch of {work.batch:,}: {cause}. As in PopSparse, it "
        f"never slices the batch.\nRemedy: {advice(pins)}.",
        tile_bytes=needed,
    )
