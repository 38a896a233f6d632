"""A pipeline's stages through time, with its bubbles."""

from matplotlib.axes import Axes

from tileflow.results import pipelines
from tileflow.results.pipelines import BACKWARD, FORWARD, WAITING, Interval, Pipeline
from tileflow.results.plots import canvas
from tileflow.results.plots.canvas import BLUE, ORANGE, PHASE_COLOURS, PINK, Result
from tileflow.results.plots.spans import LETTERS_PER_INCH
from tileflow.results.profiles import profile_of
from tileflow.results.timing import time_unit

COLOURS = {
    "forward": "#56B4E9",
    "recomputed": "#009E73",
    "backward": BLUE,
    "handover": ORANGE,
    "update": PINK,
    "other": "#555555",
    "waiting": PHASE_COLOURS["wait"],
}
MOST_OUTLINED = 64  # micro-batches; with more, the outlines would hide the colours
WIDTH = 13  # of a figure of its own, in inches
_ROWS_PER_INCH = 3


def pipeline(result: Result, *, ax: Axes | None = None) -> Axes:
    """What each chip of one replica does during one batch. The numbers are micro-batches."""
    profile = profile_of(result, timed=True)
    line = pipelines.pipeline(profile)
    scale, unit = time_unit(line.cycles / profile.attrs["clock"])
    per_cycle = scale / profile.attrs["clock"]
    height = max(canvas.HEIGHT, len(line.stages) / _ROWS_PER_INCH)
    ax = canvas.axes(ax, _title(line), f"time ({unit})", "", height, WIDTH)
    ax.set(xlim=(0, line.cycles * per_cycle), ylim=(len(line.stages) - 0.5, -0.5))

    outline = 0.4 if line.micro_batches <= MOST_OUTLINED else 0
    for row, chip in enumerate(line.stages):
        mine = [each for each in line.intervals if each.chip == chip]
        boxes = [(each.begin * per_cycle, (each.end - each.begin) * per_cycle) for each in mine]
        colours = [COLOURS[each.activity] for each in mine]
        widths = [0 if each.micro_batch is None else outline for each in mine]
        ax.broken_barh(boxes, (row - 0.4, 0.8), facecolors=colours, edgecolor="white", lw=widths)
        _number_micro_batches(ax, row, mine, per_cycle)
    _name_rows(ax, line)
    shares = {activity: share for activity in COLOURS if (share := line.share(activity))}
    labels = [f"{activity}, {canvas.percent(share)}" for activity, share in shares.items()]
    canvas.legend(ax, canvas.swatches(COLOURS[activity] for activity in shares), labels)
    return ax


def _title(line: Pipeline) -> str:
    title = f"Pipeline of {line.micro_batches:,} micro-batch{'es' * (line.micro_batches > 1)}"
    if line.replicas > 1:
        title += f", 1 of {line.replicas:,} replicas"
    if line.batches > 1:
        title += f", 1 of {line.batches:,} batches"
    return title


def _name_rows(ax: Axes, line: Pipeline) -> None:
    has_two_lines = len(line.stages) <= canvas.inches(ax)[1] * _ROWS_PER_INCH
    separator = "\n" if has_two_lines else ", "
    labels = [
        f"stage {', '.join(map(str, stages))} on IPU {chip}{separator}"
        f"waits {canvas.percent(line.share(WAITING, chip))}"
        for chip, stages in line.stages.items()
    ]
    ax.set_yticks(range(len(labels)), labels, fontsize="small")


def _number_micro_batches(ax: Axes, row: int, intervals: list[Interval], per_cycle: float) -> None:
    """Number the passes of each kind if the longest number fits, once for each micro-batch."""
    letters_per_cycle = canvas.inches(ax)[0] * LETTERS_PER_INCH / intervals[-1].end
    for activity, colour in (FORWARD, "black"), (BACKWARD, "white"):
        passes = [each for each in intervals if each.activity == activity]
        passes.sort(key=lambda each: each.end - each.begin)
        longest = {each.micro_batch: each for each in passes}
        letters = len(str(len(longest) - 1))
        for number, each in longest.items():
            if (each.end - each.begin) * letters_per_cycle >= 0.7 * letters:
                middle = (each.begin + each.end) / 2 * per_cycle
                ax.text(
                    middle, row, str(number), ha="center", va="center", c=colour, size="x-small"
                )
