"""Each tile's phases through time, with the names of the steps."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array

from tileflow.results.plots import canvas
from tileflow.results.plots.canvas import MOST_BINS, PHASE_COLOURS, Result
from tileflow.results.profiles import profile_of, step_names
from tileflow.results.timing import SEGMENTS, ChipTimes, chip_times, neighbours, time_unit

PIXELS = 1000  # across a timeline
MOST_LANE_STEPS = 2**21  # lanes times steps, which bounds the time and memory of drawing
MOST_TICKS = 100  # at the ends of steps
_LETTERS_PER_INCH, _LINES_PER_INCH = 13, 5


def timeline(result: Result, *, ax: Axes | None = None) -> Axes:
    """Each tile's phases through time. A repeated step appears once, as long as all its turns."""
    profile = profile_of(result, timed=True)
    tiles, seconds = profile.sizes["tile"], float(profile.seconds)
    scale, unit = time_unit(seconds)
    ax = canvas.axes(ax, "Timeline", f"time ({unit})", "tile")
    if not seconds:
        return canvas.say(ax, "the program takes no time")

    times, total_cycles = chip_times(profile), float(profile.total_cycles)
    image = _image(_lane_edges(times) * (PIXELS / total_cycles))
    ax.imshow(image, aspect="auto", extent=(0, seconds * scale, tiles - 0.5, -0.5))
    canvas.count_along(ax.yaxis)
    canvas.legend(ax, canvas.swatches(PHASE_COLOURS.values()), PHASE_COLOURS)

    names = [canvas.short(name) for name in step_names(profile)]
    begin, end = times.begin / total_cycles, (times.begin + times.length) / total_cycles
    _name_common_steps(ax, names, begin, end)
    _name_other_steps(ax, names, begin, end)
    return ax


def _lane_edges(times: ChipTimes) -> np.ndarray:
    """The edges [step, lane, 6] of the segments, in cycles.

    A *lane* is one tile, or in a large profile the mean of some neighbouring tiles of one chip.
    """
    (steps, chips), tiles = times.begin.shape, times.tiles_on_chip
    lanes = min(tiles, max(1, MOST_LANE_STEPS // (steps * chips)))  # on each chip
    bounds = np.arange(lanes + 1) * tiles // lanes
    sums = np.add.reduceat(times.cycles.rows, bounds[:-1], axis=1, dtype=float)
    means = sums / np.diff(bounds)[:, None]
    phases = means[times.cycles.index].reshape(steps, chips * lanes, -1)
    return times.edges(phases, np.arange(chips).repeat(lanes))


def _image(edges: np.ndarray) -> np.ndarray:
    """Colours [row, pixel, 3], from the edges [step, lane, 6] of the segments in pixels.

    A pixel has the mean colour of what it covers. Each edge changes the colour from there on, so
    the changes are gathered in the two pixels nearest to each edge, and then summed along the row.
    """
    lanes, width = edges.shape[1], PIXELS + 2
    row = np.arange(lanes) * min(lanes, MOST_BINS) // lanes
    colours = to_rgba_array([PHASE_COLOURS[phase] for phase in SEGMENTS])[:, :3]
    changes = np.zeros((row[-1] + 1, width, 3))
    for edge, change in zip(edges.T, np.diff(colours, axis=0, prepend=0, append=0), strict=True):
        at, part = row[:, None] * width + edge.astype(int), edge % 1
        for pixel, share in (at, 1 - part), (at + 1, part):
            covered = np.bincount(pixel.ravel(), share.ravel(), changes.size // 3)
            changes += covered.reshape(-1, width, 1) * change
    image = changes.cumsum(axis=1)[:, :PIXELS] / np.bincount(row)[:, None, None]
    # Without more rows, smoothing would blur a few tiles.
    return image.repeat(MOST_BINS // len(image), axis=0).clip(0, 1)


def _name_common_steps(ax: Axes, names: list[str], begin: np.ndarray, end: np.ndarray) -> None:
    """Name the steps that run on every chip, above the picture, where there is room.

    `begin` and `end` are [step, chip], as shares of the whole time.
    """
    is_common = (end > begin).all(axis=1)
    first, last = begin.max(axis=1), end.max(axis=1)  # by the latest chip, so that none overlap
    named = np.flatnonzero(is_common & _has_room(ax, names, last - first))
    duration, top = ax.get_xlim()[1], ax.secondary_xaxis("top")
    middles, labels = (first + last)[named] / 2 * duration, [names[step] for step in named]
    top.set_xticks(middles, labels, parse_math=False, fontsize="small")
    top.set_xticks(last[is_common] * duration if len(last) < MOST_TICKS else [], minor=True)
    top.tick_params(which="major", length=0)
    top.tick_params(which="minor", length=6)


def _name_other_steps(ax: Axes, names: list[str], begin: np.ndarray, end: np.ndarray) -> None:
    """Name the steps that run on some chips only, on those chips, where there is room."""
    takes_part, chips = end > begin, begin.shape[1]
    may_fit = _has_room(ax, names, (end - begin).max(axis=1))
    box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1.5}
    for step in np.flatnonzero(may_fit & ~takes_part.all(axis=1)):
        for run in neighbours(np.flatnonzero(takes_part[step])):
            first, last = begin[step, run].max(), end[step, run].max()
            lines = len(run) / chips * canvas.inches(ax)[1] * _LINES_PER_INCH
            if lines >= 1 and _has_room(ax, [names[step]], last - first).all():
                ax.text(
                    (first + last) / 2,
                    1 - (run.mean() + 0.5) / chips,
                    names[step],
                    transform=ax.transAxes,
                    ha="center",
                    va="center",
                    color="black",
                    fontsize="small",
                    parse_math=False,
                    bbox=box,
                )


def _has_room(ax: Axes, names: list[str], share_of_width: np.ndarray) -> np.ndarray:
    letters = share_of_width * canvas.inches(ax)[0] * _LETTERS_PER_INCH
    return letters > np.array([len(name) + 1 for name in names])
