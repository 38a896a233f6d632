"""The tensors that are live in each step."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from tileflow.folded import Lifetimes
from tileflow.results import lazy
from tileflow.results.plots import bars, canvas, spans
from tileflow.results.plots.bars import Bars
from tileflow.results.plots.canvas import PALETTE, Result
from tileflow.results.profiles import profile_of, unnumbered
from tileflow.results.selections import MOST_GROUPS, By, Grouping, Numbers, Scopes, chosen_steps

LARGEST_REST = 0.15  # of the live bytes; with more in "others", tensors are put in wider kinds


def live(
    result: Result,
    *,
    by: By | None = None,
    depth: int | None = None,
    steps: Numbers | None = None,
    scopes: Scopes | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The tensors that are live in each step, over all tiles. Those of one kind share a colour.

    With `by` or `depth`, each group of steps has a bar, which shows its fullest step.
    """
    profile, is_grouped = profile_of(result), Grouping.checked(by, depth) is not None
    chosen = chosen_steps(profile, steps, scopes, with_stashes=not is_grouped)
    held, kinds = _Tensors(profile, chosen).series()
    unit, units = canvas.size_unit(held[chosen].sum(axis=1).max())
    label = f"memory over all tiles ({units})"
    if not is_grouped and len(chosen) > MOST_GROUPS:
        ax = canvas.axes(ax, "Live tensors", "step", label)
        _draw_areas(ax, profile, chosen, held / unit, kinds)
    else:
        grouping = Grouping.of(profile, chosen, by, depth)
        groups = grouping.groups(profile, chosen)
        fullest = Bars(groups.names, held[groups.peak_steps(held.sum(axis=1))])
        fullest = fullest.largest(bars.room(ax), are_peaks=True)
        suffix = "" if grouping.by == "step" else f", at each {grouping.by}'s fullest"
        ax = fullest.axes(ax, f"Live tensors{suffix}", label)
        fullest.draw(ax, kinds, PALETTE, unit)
    return ax if held[chosen].any() else canvas.say(ax, "no tensors")


def _draw_areas(
    ax: Axes, profile: xr.Dataset, steps: np.ndarray, held: np.ndarray, kinds: list[str]
) -> None:
    """Draw the values [step, kind] from the first of `steps` to the last, with gaps for others."""
    covered = np.arange(steps[0], steps[-1] + 1)
    shown = held[covered] * np.isin(covered, steps)[:, None]
    edges = np.append(covered, covered[-1] + 1) - 0.5
    colours = PALETTE[: len(kinds)]
    if kinds:
        ax.stackplot(edges.repeat(2)[1:-1], shown.T.repeat(2, axis=1), colors=colours, lw=0)
    ax.set(xlim=edges[[0, -1]], ylim=(0, 1.05 * shown.sum(axis=1).max() or 1))
    canvas.count_along(ax.xaxis)
    canvas.legend(ax, canvas.swatches(colours[::-1]), kinds[::-1])

    begin = (np.arange(len(held)) - steps[0]) / len(covered)
    choices = spans.candidates(profile, steps, None, None)
    spans.name_above(ax, [spans.Spans.of(x, begin, begin + 1 / len(covered)) for x in choices])


def _own_name(name: str) -> str:
    return name


def _without_scope(name: str) -> str:
    """Such as `weights` for `block.3/up/weights`."""
    return unnumbered(name.rpartition("/")[2]) or name


def _last_word(name: str) -> str:
    """Such as `stash` for `product_2 stash`, and `recomputed` for `sum (recomputed)`."""
    kind = _without_scope(name)
    last = kind[:-1].rpartition("(")[2] if kind.endswith(")") else kind.rpartition(" ")[2]
    return "handed over" if last == "on IPU" else last or name


class _Tensors:
    """A profile's tensors, as far as they are live in some steps."""

    def __init__(self, profile: xr.Dataset, steps: np.ndarray) -> None:
        self._array, self._names = profile.live_bytes.variable, profile.tensor.values.tolist()
        source = lazy.source_of(self._array)
        self._lifetimes = source if isinstance(source, Lifetimes) else None
        everything = self._total(list(range(len(self._names))))
        fullest = steps[[everything[steps].argmax()]]
        # A tensor matters for its part in the mean step, and as much for its part in the fullest.
        self._weights = self._mean(steps) + self._mean(fullest)

    def series(self) -> tuple[np.ndarray, list[str]]:
        """Live bytes [step, kind], and each kind's name. There are no more kinds than colours."""
        for kind_of in _own_name, unnumbered, _without_scope, _last_word:
            kinds, rest = self._largest_kinds(kind_of)
            if self._weights[rest].sum() <= LARGEST_REST * self._weights.sum():
                break
        labels = [
            f"{kind} ({len(tensors):,} tensors)" if tensors[1:] else self._names[tensors[0]]
            for kind, tensors in kinds.items()
        ]
        members = list(kinds.values())
        if rest:
            labels.append(f"{len(rest):,} others")
            members.append(rest)
        held = np.zeros((len(self._array), len(members)))
        for column, tensors in enumerate(members):
            held[:, column] = self._total(tensors)
        return held, labels

    def _largest_kinds(
        self, kind_of: Callable[[str], str]
    ) -> tuple[dict[str, list[int]], list[int]]:
        """The tensors of each kind that gets a colour, largest kind first, and all the others."""
        kinds = defaultdict[str, list[int]](list)
        for tensor in np.flatnonzero(self._weights).tolist():
            kinds[kind_of(self._names[tensor])].append(tensor)
        ranked = sorted(kinds, key=lambda kind: -self._weights[kinds[kind]].sum())
        room = len(PALETTE) if len(ranked) <= len(PALETTE) else len(PALETTE) - 1
        rest = [tensor for kind in ranked[room:] for tensor in kinds[kind]]
        return {kind: kinds[kind] for kind in ranked[:room]}, rest

    def _total(self, tensors: list[int]) -> np.ndarray:
        """The bytes [step] of these tensors."""
        if self._lifetimes:
            return self._lifetimes.sum_over(np.array(tensors, int))
        return self._array.isel(tensor=np.array(tensors, int)).sum("tensor").values

    def _mean(self, steps: np.ndarray) -> np.ndarray:
        """The bytes [tensor], as a mean over these steps."""
        if lifetimes := self._lifetimes:
            first, stop = np.searchsorted(steps, [lifetimes.first, lifetimes.stop])
            totals = lifetimes.value * np.maximum(stop - first, 0).astype(float)
        else:
            totals = self._array.isel(step=steps).sum("step").values
        return np.asarray(totals / len(steps))
