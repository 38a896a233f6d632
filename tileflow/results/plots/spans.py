"""The names of groups of steps, along an axis of time or of steps."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from tileflow.results.pipelines import scopes_around_stashes
from tileflow.results.plots import canvas
from tileflow.results.selections import By, Grouping, Groups

MOST_TICKS = 100  # at the ends of spans
WELL_NAMED = 0.7  # the share of the spans' width that should have names
LETTERS_PER_INCH, LINES_PER_INCH = 13, 6.5


@dataclass(frozen=True)
class Spans:
    """Stretches of consecutive steps of one group. Places are shares of the axes' width."""

    names: list[str]
    begin: np.ndarray
    end: np.ndarray

    @staticmethod
    def of(groups: Groups, begin: np.ndarray, end: np.ndarray) -> "Spans":
        """`begin` and `end` are those of all the steps. Steps of no width are passed over."""
        is_shown = (end > begin)[groups.steps]
        steps, group = groups.steps[is_shown], groups.group[is_shown]
        if not len(steps):
            return Spans([], np.zeros(0), np.zeros(0))
        place = np.cumsum(end > begin)[steps]  # among all the steps that have a width
        changes = np.flatnonzero((np.diff(group) != 0) | (np.diff(place) > 1))
        first, last = np.append(0, changes + 1), np.append(changes, len(steps) - 1)
        names = canvas.short_names(groups.names)
        return Spans([names[k] for k in group[first]], begin[steps[first]], end[steps[last]])

    @property
    def middle(self) -> np.ndarray:
        return (self.begin + self.end) / 2

    def fitting(self, ax: Axes) -> np.ndarray:
        """Whether each has room for its name, written along it."""
        letters = (self.end - self.begin) * canvas.inches(ax)[0] * LETTERS_PER_INCH
        return letters > np.array([len(name) + 1 for name in self.names])

    def fitting_upright(self, ax: Axes, height: float) -> np.ndarray:
        """Whether each has room for its name, written across it. Wider spans come first."""
        line = 1 / (canvas.inches(ax)[0] * LINES_PER_INCH)
        widths, middle = self.end - self.begin, self.middle
        is_named = np.zeros(len(widths), bool)
        for span in np.argsort(-widths, kind="stable"):
            if len(self.names[span]) > height * LETTERS_PER_INCH:
                continue
            is_clear = (abs(middle[is_named] - middle[span]) >= line).all()
            is_named[span] = is_clear and widths[span] >= line / 3
        return is_named

    def share(self, is_named: np.ndarray) -> float:
        widths = self.end - self.begin
        return float(widths[is_named].sum() / widths.sum()) if len(widths) else 1


def candidates(
    profile: xr.Dataset, steps: np.ndarray, by: By | None, depth: int | None
) -> list[Groups]:
    """The groups that suit these steps, and then those of coarser scopes unless `depth` is set."""
    grouping, scopes = Grouping.of(profile, steps, by, depth), scopes_around_stashes(profile)
    groupings = [grouping]
    if grouping.depth and depth is None:
        groupings += [Grouping("scope", less) for less in range(grouping.depth - 1, 0, -1)]
    finest, *coarser = (each.groups(profile, steps, scopes) for each in groupings)
    return [finest, *(groups for groups in coarser if len(groups.names) > 1)]


def best_layout(ax: Axes, choices: list[Spans], height: float) -> tuple[Spans, np.ndarray, int]:
    """The first choice whose names mostly fit, which spans to name, and the names' rotation.

    Names go along their spans, or failing that upright, where they have `height` inches.
    """
    layouts = [(spans, spans.fitting(ax), 0) for spans in choices]
    layouts += [(spans, spans.fitting_upright(ax, height), 90) for spans in choices]
    return max(layouts, key=lambda layout: min(layout[0].share(layout[1]), WELL_NAMED))


def name_above(ax: Axes, choices: list[Spans]) -> None:
    """Name the spans of the best choice above the axes, with a tick where each ends."""
    spans, is_named, rotation = best_layout(ax, choices, height=canvas.inches(ax)[1] * 0.8)
    (left, right), top = ax.get_xlim(), ax.secondary_xaxis("top")
    names = [spans.names[span] for span in np.flatnonzero(is_named)]
    places = left + spans.middle[is_named] * (right - left)
    top.set_xticks(places, names, parse_math=False, fontsize="small", rotation=rotation)
    ends = np.union1d(spans.begin, spans.end) if len(spans.names) < MOST_TICKS else np.zeros(0)
    top.set_xticks(left + ends * (right - left), minor=True)
    top.tick_params(which="major", length=0, pad=8 if rotation else 3)
    top.tick_params(which="minor", length=6)
