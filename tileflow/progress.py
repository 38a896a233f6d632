"""What a person sees while waiting: a bar for a run, a line for a plan, a note on compiling.

The bar and the line appear only on a terminal or in a notebook, and only after a while.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import TypeVar

from numba.core import event
from rich.console import Console
from rich.live import Live
from rich.progress import Progress as Bar
from rich.text import Text

Progress = Callable[[float], object]  # is told the fraction of the work that is done
Item = TypeVar("Item")

QUIET_SECONDS = 2.0
COMPILING = "note: compiling with Numba, which takes a while; tileflow's own loops are then cached"

_has_display = ContextVar("has_display", default=False)  # an outer call has decided what to show
_activities: ContextVar[list[str] | None] = ContextVar("activities", default=None)  # if shown


@contextmanager
def reporting(progress: Progress | bool, doing: str) -> Iterator[Progress]:
    """A function to tell the fraction done: the caller's own, or one that moves a bar."""
    if callable(progress):
        with _setting(_has_display, True):
            yield progress
        return
    console = _console()
    visible = progress and console.is_terminal
    bar, began = Bar(console=console, transient=True, disable=not visible), time.monotonic()
    task = bar.add_task(doing, total=1)

    def report(fraction: float) -> None:
        if time.monotonic() - began > QUIET_SECONDS:
            bar.start()
            bar.update(task, completed=fraction)

    try:
        with _setting(_has_display, True), noting_compilation() if visible else nullcontext():
            yield report
    finally:
        if bar.live.is_started:
            bar.stop()


@contextmanager
def planning(progress: Progress | bool) -> Iterator[None]:
    """Show what the planner is doing. Of nested calls, the outermost decides.

    Nobody knows how many attempts a plan will take, so a function of the fraction done is told
    nothing. Nor do other threads show anything, since they plan the points of a sweep.
    """
    is_outermost = not _has_display.get() and threading.current_thread() is threading.main_thread()
    is_wanted = is_outermost and not callable(progress) and progress
    with _setting(_has_display, True):
        if is_wanted and (console := _console()).is_terminal:
            with _status_line(console), noting_compilation():
                yield
        else:
            yield


@contextmanager
def activity(doing: str) -> Iterator[None]:
    """Name a part of planning, within those that are under way."""
    if (activities := _activities.get()) is None:
        yield
        return
    depth = len(activities)
    activities.append(doing)
    try:
        yield
    finally:
        del activities[depth:]


def counted(items: Sequence[Item], noun: str) -> Iterator[Item]:
    """The items of a loop in an `activity`, whose line says which of them is being worked on."""
    if not (activities := _activities.get()):
        yield from items
        return
    doing = activities[-1]
    for number, item in enumerate(items, 1):
        activities[-1] = f"{doing}, {noun} {number:,} of {len(items):,}"
        yield item
    activities[-1] = doing


@contextmanager
def _status_line(console: Console) -> Iterator[None]:
    """Another thread draws the line, so its clock runs on through a long step of the planner."""
    activities: list[str] = []
    began = time.monotonic()

    def line() -> Text:
        return Text(": ".join([f"planning for {time.monotonic() - began:.0f} s", *activities]))

    live = Live(console=console, get_renderable=line, transient=True, redirect_stdout=False)
    timer = threading.Timer(QUIET_SECONDS, live.start, kwargs={"refresh": True})
    timer.start()
    try:
        with _setting(_activities, activities):
            yield
    finally:
        timer.cancel()
        timer.join()
        live.stop()


class _CompilationNote(event.Listener):
    """Numba sends this event only after it has missed its cache, and holds its lock meanwhile."""

    has_been_shown = False  # in this process

    def on_start(self, _: object) -> None:
        if not _CompilationNote.has_been_shown:
            _CompilationNote.has_been_shown = True
            print(COMPILING, file=sys.stderr, flush=True)

    def on_end(self, _: object) -> None:
        pass


@contextmanager
def noting_compilation() -> Iterator[None]:
    """Say so on stderr when Numba first compiles, in any thread of this process."""
    with event.install_listener("numba:compile", _CompilationNote()):
        yield


def _console() -> Console:
    in_notebook = Console().is_jupyter  # where Rich's own display would need ipywidgets
    return Console(stderr=not in_notebook, force_jupyter=False, force_terminal=in_notebook or None)


@contextmanager
def _setting(variable: ContextVar[Item], value: Item) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
