"""Stacked bars, each with its name."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from tileflow.results.plots import canvas

MOST_BARS = 60  # in a figure of their own, which grows with them
LONGEST_REST = 2  # times the longest other bar; a longer bar for the rest is cut short
_BARS_PER_INCH = 7.5


def room(ax: Axes | None) -> int:
    """How many bars can be named in these axes, or else in a new figure."""
    return MOST_BARS if ax is None else max(3, int(canvas.inches(ax)[1] * _BARS_PER_INCH))


@dataclass(frozen=True)
class Bars:
    names: Sequence[str]
    values: np.ndarray  # [bar, series]
    has_rest: bool = False  # whether the last bar stands for all the smaller ones

    def largest(self, most: int, are_peaks: bool = False) -> "Bars":
        """No more than so many bars, in their order. The last stands for all the smaller ones.

        It is their sum, or if they are peaks the highest of them.
        """
        if len(self.names) <= most:
            return self
        by_size = np.argsort(-self.values.sum(axis=1), kind="stable")
        kept, rest = np.sort(by_size[: most - 1]), by_size[most - 1 :]
        others = self.values[rest[0]] if are_peaks else self.values[rest].sum(axis=0)
        name = f"most of {len(rest):,} others" if are_peaks else f"{len(rest):,} others"
        names = [*(self.names[k] for k in kept), name]
        return Bars(names, np.vstack([self.values[kept], others]), has_rest=True)

    def axes(self, ax: Axes | None, title: str, xlabel: str) -> Axes:
        """The axes that are given, or those of a new figure that is tall enough."""
        height = max(canvas.HEIGHT, 1 + len(self.names) / 5.5)
        return canvas.axes(ax, title, xlabel, "", height)

    def draw(self, ax: Axes, series: Sequence[str], colours: Iterable[str], unit: float) -> None:
        """Draw the values as multiples of `unit`."""
        colours, count = [*colours][: len(series)], len(self.names)
        widths = self.values / unit
        right = widths.cumsum(axis=1)
        for width, end, colour in zip(widths.T, right.T, colours, strict=True):
            ax.barh(range(count), width, 0.7, end - width, color=colour)
        labels = canvas.short_names(self.names)
        ax.set_yticks(range(count), labels, parse_math=False, fontsize="small")
        padding = max(0, 3 - count) / 2  # one bar would otherwise fill the axes
        ax.set_ylim(count - 0.5 + padding, -0.5 - padding)
        ax.set_xlim(0, 1.02 * right.max(initial=0) or 1)
        if self.has_rest:
            _cut_rest_short(ax, right[:, -1])
        ax.xaxis.set_major_locator(MaxNLocator(5))
        canvas.legend(ax, canvas.swatches(colours), series)


def _cut_rest_short(ax: Axes, lengths: np.ndarray) -> None:
    """Let the last bar run off the axes if it would squash the others, and write its length."""
    longest, rest = lengths[:-1].max(), lengths[-1]
    if rest > LONGEST_REST * longest:
        ax.set_xlim(0, 1.1 * longest)
        end, length = (1.1 * longest, len(lengths) - 1), float(f"{rest:.3g}")
        ax.annotate(f" → {length:,g}", end, va="center", size="small", annotation_clip=False)
