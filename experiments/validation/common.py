"""What the rebuilt benchmarks share: inputs without values, and readings of a profile."""

from functools import cache

import numpy as np
import xarray as xr

import tileflow as tfl

START_SLOTS = 41  # what PopLibs' add of halves takes outside its loop


def blank(
    graph: tfl.Graph, name: str, shape: tuple[int, ...], dtype: str = "float16"
) -> tfl.Tensor:
    """An input whose values are never made, since the benchmarks are only planned."""
    return graph.input(name, tfl.Generated(shape, dtype, np.zeros_like))


def loop_codelet(slots: int, workers: int = 1, writes: tuple[str, ...] = ()) -> tfl.Codelet:
    """A stand-in for a benchmark's own codelet, which has a cost and no arithmetic.

    Each of its workers takes START_SLOTS, and then `slots` for each of the vertex's `turns`.
    """

    def compute(vertices: tfl.Vertices) -> None:
        raise tfl.TileflowError("this codelet can only be planned")

    def cost(vertices: tfl.Vertices) -> tfl.Cost:
        of_worker = START_SLOTS + slots * vertices["turns"]
        if workers == 1:
            return tfl.Cost(of_worker)
        return tfl.Cost(np.tile(of_worker[:, None, None], workers))

    return tfl.Codelet("loop", compute, cost, writes=writes)


def random_mask(side: int, one_in: int) -> np.ndarray:
    """Which blocks of a square with so many along a side are kept: exactly one in so many."""
    return _random_ranks(side) < side**2 // one_in


@cache
def _random_ranks(side: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(side**2).astype(np.int32).reshape(side, side)


def rate_without_syncs(profile: xr.Dataset) -> float:
    """TFLOP/s over the compute sets and the exchanges, which PopSparse's benchmarks add up."""
    cycles = float(profile.total_cycles) - on_slowest_tiles(profile.cycles.sel(phase="sync"))
    return float(profile.flops) / (cycles / profile.attrs["clock"]) / 1e12


def vertex_cycles(profile: xr.Dataset) -> xr.DataArray:
    """The compute phase [step, tile], without its copies."""
    return profile.cycles.sel(phase="compute") - profile.copy_cycles


def on_chip_exchange(profile: xr.Dataset) -> xr.DataArray:
    """The exchange phase [step, tile], without the waits for packing, the links and the host."""
    slowest_packing = profile.pack_cycles.groupby("ipu").max().sel(ipu=profile.ipu)
    uses_links = profile.interchip_bytes_sent + profile.interchip_bytes_received > 0
    waits = slowest_packing + profile.link_cycles * uses_links + profile.host_cycles
    exchange = profile.cycles.sel(phase="exchange")
    return (exchange - waits).where(exchange > 0, 0)


def copy_cycles(profile: xr.Dataset) -> float:
    """All the copies within tiles. Those before an exchange and those after it are timed apart."""
    return on_slowest_tiles(profile.pack_cycles) + on_slowest_tiles(profile.copy_cycles)


def on_slowest_tiles(cycles: xr.DataArray) -> float:
    """The sum over the steps of each one's slowest tile, as Poplar's profiler reports a phase."""
    return float(cycles.max("tile").sum())
