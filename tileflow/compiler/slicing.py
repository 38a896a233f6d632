"""The serial split: how many slices an operation's main step needs in order to fit.

More slices need smaller landing buffers. The estimate also charges every slice for its vertices'
state, although a plan counts only the largest slice's. That errs on the safe side, and keeps the
chooser from thousands of slices, which are slow to plan. In n slices, a candidate needs:

    held_bytes + n * state_bytes + max(the main step's temporaries, those of any other step)

The main step's are its `temporary_bytes` and `bytes_per_grain` for each grain of the longest slice.
A slice's *length* is its count of grains.
"""

from typing import Any

import numpy as np

from tileflow.columns import ceil_div
from tileflow.errors import TileflowError
from tileflow.graph.candidates import Candidates, Slicing
from tileflow.targets import Target

# Each slice is a step to plan, and each of its regions takes about 80 bytes of the host's memory.
MAX_TILE_SLICES = 2**22  # slices times tiles
MAX_REGIONS = 2**27  # in all the slices of an operation
ALWAYS_ALLOWED_SLICES = 512  # however many tiles there are
TILE_REGIONS = 10  # what a tile adds to the plan of each step, in regions
# An operation that will not fit anyway is planned more cheaply.
MISFIT_SLICES = 256
MISFIT_REGIONS = 2**22

_UNSLICED = Slicing(grains=1, bytes_per_grain=0)


def needed_bytes(candidates: Candidates, slices: Any) -> np.ndarray:
    """The bytes that each candidate needs on its fullest tile, in so many slices."""
    slicing = candidates.slicing or _UNSLICED
    landing = slicing.bytes_per_grain * ceil_div(slicing.grains, slices)
    in_main_step = candidates.main.temporary_bytes + landing
    temporary = np.maximum(in_main_step, _most_in_other_steps(candidates))
    needed = candidates.held_bytes + slicing.state_bytes * slices + temporary
    return np.broadcast_to(np.ceil(needed), len(candidates))


def least_bytes(candidates: Candidates) -> np.ndarray:
    """The least that each candidate can need, whatever its count of slices.

    Only four lengths of slice are tried: the two whole numbers around the length at which landing
    and state balance, the length below which another step sets the peak, and all the grains.
    """
    slicing = candidates.slicing or _UNSLICED
    per_grain = np.maximum(slicing.bytes_per_grain, 1)
    # length * per_grain + grains / length * state_bytes is least at this length.
    balanced = np.sqrt(slicing.grains * slicing.state_bytes / per_grain)
    # Slices shorter than this save nothing, since another step then needs more than the main one.
    level = (_most_in_other_steps(candidates) - candidates.main.temporary_bytes) // per_grain
    lengths = np.floor(balanced), np.ceil(balanced), level, slicing.grains
    needs = [needed_bytes(candidates, _slices_of(slicing, length)) for length in lengths]
    return np.min(needs, axis=0)


def fewest_slices(candidates: Candidates, budget: np.ndarray) -> np.ndarray:
    """For each candidate, the fewest slices that fit its budget of bytes.

    No budget may be below the candidate's `least_bytes`.
    """
    slicing = candidates.slicing or _UNSLICED
    for_slices = budget - candidates.held_bytes - candidates.main.temporary_bytes
    slices = np.broadcast_to(_fewest_allowed(slicing), len(candidates))
    # The state of more slices leaves less room for landing, which may call for more slices still.
    # The counts only rise, and have an upper limit, so this ends.
    while True:
        for_landing = for_slices - slicing.state_bytes * slices
        grains_that_fit = for_landing // np.maximum(slicing.bytes_per_grain, 1)
        length = np.where(slicing.bytes_per_grain, grains_that_fit, np.inf)
        more = np.maximum(slices, _slices_of(slicing, length))
        if (more == slices).all():
            return slices
        slices = more


def slices_to_plan(target: Target, chosen: Candidates, slices: int, fits: bool) -> int:
    """The count of slices to emit, which is refused if the host could not plan so many.

    A spreading that does not fit is planned only to report that, and so may get fewer slices.
    """
    if chosen.slicing is None:
        return slices
    regions = int(np.max(chosen.slicing.regions)) + TILE_REGIONS * target.total_tiles
    if not fits:
        affordable = min(slices, MISFIT_SLICES, MISFIT_REGIONS // regions)
        slices = max(affordable, int(np.max(chosen.slicing.fewest)))
    if slices > (most := max(ALWAYS_ALLOWED_SLICES, MAX_TILE_SLICES // target.total_tiles)):
        raise TileflowError(f"{slices:,} slices are past the limit of {most:,} on these tiles")
    if slices > (most := max(1, MAX_REGIONS // regions)):
        raise TileflowError(
            f"{slices:,} slices are past the limit of {most:,} that can be "
            "planned; use smaller operands, or a larger target.tile_memory"
        )
    return slices


def _slices_of(slicing: Slicing, length: Any) -> np.ndarray:
    """The allowed count of slices that comes nearest to having at most so many grains each."""
    slices = np.ceil(slicing.grains / np.clip(length, 1, np.maximum(slicing.grains, 1)))
    most = slicing.grains if slicing.most is None else slicing.most
    return np.maximum(np.minimum(slices, most), slicing.fewest).astype(np.int64)


def _fewest_allowed(slicing: Slicing) -> np.ndarray:
    return _slices_of(slicing, length=slicing.grains)


def _most_in_other_steps(candidates: Candidates) -> Any:
    """The temporary bytes of each candidate's largest step beside the main one."""
    most: Any = 0
    for step in candidates.others:
        most = np.maximum(most, np.where(step.count, step.temporary_bytes, 0))
    return most
