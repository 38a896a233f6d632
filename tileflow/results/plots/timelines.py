"""Each tile's phases through time, with the names of the steps or of their groups."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array

from tileflow.results.plots import canvas, spans
from tileflow.results.plots.canvas import MOST_BINS, PHASE_COLOURS, Result
from tileflow.results.plots.spans import Spans
from tileflow.results.profiles import profile_of
from tileflow.results.selections import By, Groups, Numbers, Scopes, chosen_steps, telling_tiles
from tileflow.results.timing import SEGMENTS, ChipTimes, chip_times, neighbours, time_unit

PIXELS = 1000  # across a timeline
MOST_LANE_STEPS = 2**20  # lanes times steps, which bounds the time and memory of drawing
_LINES_PER_INCH = 5


def timeline(
    result: Result,
    *,
    by: By | None = None,
    depth: int | None = None,
    steps: Numbers | None = None,
    scopes: Scopes | None = None,
    tiles: Numbers | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each tile's phases through time. A repeated step appears once, as long as all its turns."""
    profile = profile_of(result, timed=True)
    chosen = chosen_steps(profile, steps, scopes, with_stashes=True)
    shown, note = telling_tiles(profile, tiles)
    choices, times = spans.candidates(profile, chosen, by, depth), chip_times(profile)
    is_at_work = times.length[chosen].any(axis=0)[shown // times.tiles_on_chip]
    if tiles is None and len(chosen) < len(times.length) and is_at_work.any():
        shown = shown[is_at_work]
    chips, tiles_by_chip = np.unique(shown // times.tiles_on_chip, return_counts=True)
    first, last = _window(times, chosen, chips)
    scale, unit = time_unit(last / profile.attrs["clock"])
    ax = canvas.axes(ax, f"Timeline{note}", f"time ({unit})", "tile")
    if first == last:
        is_whole = len(chosen) == profile.sizes["step"]
        return canvas.say(ax, "the program takes no time" if is_whole else "no time on these tiles")

    pixels = (_lane_edges(times, chosen, shown) - first) * (PIXELS / (last - first))
    left, right = np.array([first, last]) * scale / profile.attrs["clock"]
    extent = left, right, len(shown) - 0.5, -0.5
    ax.imshow(_image(pixels.clip(0, PIXELS)), aspect="auto", extent=extent)
    canvas.count_among(ax.yaxis, shown)
    canvas.legend(ax, canvas.swatches(PHASE_COLOURS.values()), PHASE_COLOURS)

    begin = (times.begin[:, chips] - first) / (last - first)
    end = begin + times.length[:, chips] / (last - first)
    _name_common_steps(ax, choices, begin, end)
    _name_other_steps(ax, choices, begin, end, tiles_by_chip)
    return ax


def _window(times: ChipTimes, steps: np.ndarray, chips: np.ndarray) -> tuple[float, float]:
    """The first and the last cycle in which these chips work on these steps."""
    cells = np.ix_(steps, chips)
    begin, length = times.begin[cells], times.length[cells]
    if len(steps) == len(times.begin):
        return 0, float((begin + length + times.idle[cells]).max())
    if not length.any():
        return 0, 0
    return float(begin[length > 0].min()), float((begin + length)[length > 0].max())


def _lane_edges(times: ChipTimes, steps: np.ndarray, tiles: np.ndarray) -> np.ndarray:
    """The edges [step, lane, 6] of the segments, in cycles.

    A *lane* is one tile, or in a large profile the mean of some neighbouring tiles of one chip.
    """
    chip_of_tile, tile_on_chip = np.divmod(tiles, times.tiles_on_chip)
    lane_share = min(1, MOST_LANE_STEPS / (len(steps) * len(tiles)))
    phases, chip_of_lane = [], []
    for chip in np.unique(chip_of_tile):
        mine = tile_on_chip[chip_of_tile == chip]
        lanes = max(1, int(len(mine) * lane_share))
        bounds = np.arange(lanes + 1) * len(mine) // lanes
        used, row = np.unique(times.cycles.index[steps, chip], return_inverse=True)
        rows = times.cycles.rows[np.ix_(used, mine)]
        sums = np.add.reduceat(rows, bounds[:-1], axis=1, dtype=float)
        phases.append((sums / np.diff(bounds)[:, None])[row])
        chip_of_lane += [chip] * lanes
    return times.of_steps(steps).edges(np.concatenate(phases, axis=1), np.array(chip_of_lane))


def _image(edges: np.ndarray) -> np.ndarray:
    """Colours [row, pixel, 3], from the edges [step, lane, 6] of the segments in pixels.

    A pixel has the mean colour of what it covers. Each edge changes the colour from there on, so
    the changes are gathered in the two pixels nearest to each edge, and then summed along the row.
    What no step covers is white.
    """
    lanes, width = edges.shape[1], PIXELS + 2
    row = np.arange(lanes) * min(lanes, MOST_BINS) // lanes
    colours = to_rgba_array([PHASE_COLOURS[phase] for phase in SEGMENTS])[:, :3] - 1
    changes = np.zeros((row[-1] + 1, width, 3))
    for edge, change in zip(edges.T, np.diff(colours, axis=0, prepend=0, append=0), strict=True):
        at, part = row[:, None] * width + edge.astype(int), edge % 1
        for pixel, share in (at, 1 - part), (at + 1, part):
            covered = np.bincount(pixel.ravel(), share.ravel(), changes.size // 3)
            changes += covered.reshape(-1, width, 1) * change
    image = 1 + changes.cumsum(axis=1)[:, :PIXELS] / np.bincount(row)[:, None, None]
    # Without more rows, smoothing would blur a few tiles.
    return image.repeat(MOST_BINS // len(image), axis=0).clip(0, 1)


def _name_common_steps(ax: Axes, choices: list[Groups], begin: np.ndarray, end: np.ndarray) -> None:
    """Name the steps that run on every chip, above the picture, where there is room.

    `begin` and `end` are [step, chip], as shares of the picture's width.
    """
    is_common = (end > begin).all(axis=1)
    first, last = begin.max(axis=1), end.max(axis=1)  # by the latest chip, so that none overlap
    last = np.where(is_common, last, first)
    spans.name_above(ax, [Spans.of(groups, first, last) for groups in choices])


def _name_other_steps(
    ax: Axes, choices: list[Groups], begin: np.ndarray, end: np.ndarray, tiles_by_chip: np.ndarray
) -> None:
    """Name the steps that run on some chips only, on those chips, where there is room."""
    takes_part = end > begin
    is_own = takes_part & ~takes_part.all(axis=1, keepdims=True)
    tops = 1 - np.append(0, tiles_by_chip.cumsum()) / tiles_by_chip.sum()
    _, kind_of_chip = np.unique(is_own.T, axis=0, return_inverse=True)
    box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1.5}
    for kind in np.unique(kind_of_chip):
        for chips in neighbours(np.flatnonzero(kind_of_chip == kind)):
            top, bottom = tops[chips[0]], tops[chips[-1] + 1]
            inches = (top - bottom) * canvas.inches(ax)[1]
            if inches * _LINES_PER_INCH < 1:
                continue
            first = begin[:, chips].max(axis=1)
            last = np.where(is_own[:, chips[0]], end[:, chips].max(axis=1), first)
            choice = [Spans.of(groups, first, last) for groups in choices]
            own, is_named, rotation = spans.best_layout(ax, choice, inches)
            for span in np.flatnonzero(is_named):
                ax.text(
                    own.middle[span],
                    (top + bottom) / 2,
                    own.names[span],
                    transform=ax.transAxes,
                    rotation=rotation,
                    ha="center",
                    va="center",
                    color="black",
                    fontsize="small",
                    parse_math=False,
                    bbox=box,
                )
