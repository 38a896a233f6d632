"""What the views share. Users' names are never read as mathematics."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator

from tileflow.results.pipelines import shared_levels

Result = xr.DataTree | xr.Dataset

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, PINK, GREY = "#0072B2", "#E69F00", "#CC79A7", "#999999"
PALETTE = (BLUE, ORANGE, "#009E73", PINK, "#56B4E9", "#D55E00", "#F0E442", GREY)
PHASE_COLOURS = {"sync": PINK, "exchange": ORANGE, "compute": BLUE, "wait": "#D4D4D4"}
# What every tile reserves, whatever the program, is grey.
MEMORY_COLOURS = {
    "tensors": BLUE,
    "landing": ORANGE,
    "scratch": "#009E73",
    "meta-info": PINK,
    "vertex state": "#56B4E9",
    "exchange code": "#D55E00",
    "control code": "#F0E442",
    "stacks": "#555555",
    "reserve": "#BBBBBB",
}
SHADES = plt.colormaps["viridis"]

MOST_BINS = 736  # of tiles along an axis, which is about its pixels
MOST_LISTED = 8  # tiles along an axis, to have a tick each
LONGEST_NAME = 40
WIDTH, HEIGHT = 8, 4.5  # of a figure, in inches


def axes(
    ax: Axes | None,
    title: str,
    xlabel: str,
    ylabel: str,
    height: float = HEIGHT,
    width: float = WIDTH,
) -> Axes:
    if ax is None:
        _, ax = plt.subplots(figsize=(width, height), layout="constrained")
    ax.set_title(title, loc="left", fontsize="medium", fontweight="bold", parse_math=False)
    ax.set_xlabel(xlabel, parse_math=False)
    ax.set_ylabel(ylabel, parse_math=False)
    return ax


def inches(ax: Axes) -> np.ndarray:
    """The least width and height that the axes should keep, once labels have taken their room."""
    return np.array(ax.bbox.size) / ax.figure.dpi * [0.7, 0.8]


def short(name: object) -> str:
    text = str(name)
    return text if len(text) <= LONGEST_NAME else f"{text[: LONGEST_NAME - 13]}…{text[-12:]}"


def short_names(names: Sequence[str]) -> list[str]:
    """Shortened names. Those that only their middles told apart are numbered."""
    if any(len(name) > LONGEST_NAME for name in names):
        names = _without_shared_scope(names)
    shortened = [short(name) for name in names]
    uses = Counter(short(name) for name in set(names))
    return [name if uses[name] == 1 else f"{name} [{k}]" for k, name in enumerate(shortened)]


def _without_shared_scope(names: Sequence[str]) -> list[str]:
    """The names, with an ellipsis for the outer scopes that all the nested ones begin with."""
    scopes = [name.split("/")[:-1] for name in names if "/" in name]
    common = reduce(shared_levels, scopes) if scopes else []
    shared = "".join(f"{level}/" for level in common)
    return [f"…/{x.removeprefix(shared)}" if shared and x.startswith(shared) else x for x in names]


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def legend(ax: Axes, handles: Iterable[Any], labels: Iterable[object]) -> None:
    """Beside the axes, where it hides nothing."""
    names = [textwrap.fill(str(label), 32, max_lines=4, break_on_hyphens=False) for label in labels]
    box = ax.legend(
        [*handles], names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small"
    )
    for text in box.get_texts():
        text.set_parse_math(False)


def swatches(colours: Iterable[str]) -> list[Any]:
    return [Patch(facecolor=colour) for colour in colours]


def colour_bar(ax: Axes, image: Any, label: str, whole: bool = True) -> None:
    ticks, side = MaxNLocator(6, integer=whole, min_n_ticks=1), ax.inset_axes((1.03, 0, 0.035, 1))
    numbers = EngFormatter(sep="") if whole else "%g"
    bar = ax.figure.colorbar(image, cax=side, ticks=ticks, format=numbers)
    bar.set_label(label, parse_math=False)


def count_along(*along: Any) -> None:
    for axis in along:
        axis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
        axis.set_major_formatter("{x:,.0f}")


def count_among(axis: Any, numbers: np.ndarray) -> None:
    """Label the places 0, 1, 2 and so on with these numbers, which need not be consecutive."""
    count_along(axis)
    if len(numbers) <= MOST_LISTED:
        axis.set_ticks(range(len(numbers)))
    axis.set_major_formatter(
        lambda place, _: f"{numbers[round(place)]:,}" if 0 <= round(place) < len(numbers) else ""
    )


def say(ax: Axes, words: str) -> Axes:
    """In place of a picture that would be blank."""
    ax.text(0.5, 0.5, words, transform=ax.transAxes, ha="center", va="center")
    return ax


def size_unit(nbytes: float) -> tuple[int, str]:
    power = int(np.clip(np.log2(max(nbytes, 1) / 2) // 10, 0, 3))
    return 1024**power, ("bytes", "KiB", "MiB", "GiB")[power]
