"""What is shown while a person waits."""

import io
import os
import subprocess
import sys
import threading

import pytest
from rich.console import Console

import tileflow as tfl
from tileflow import progress
from tileflow.compiler.placing import Placer

SMALL = {"layers": 2, "width": 16, "heads": 2, "tokens": 4, "vocabulary": 20, "tiles": 2}


class Screen(io.StringIO):
    def __init__(self):
        super().__init__()
        self.has_line = threading.Event()

    def write(self, text):
        if "s: thinking" in text:
            self.has_line.set()
        return super().write(text)


@pytest.fixture
def screen(monkeypatch):
    screen = Screen()
    console = Console(file=screen, force_terminal=True, force_interactive=True, _environ={})
    monkeypatch.setattr(progress, "_console", lambda: console)
    return screen


@pytest.fixture
def lines(screen, monkeypatch):
    """What the planner's line would say as each operation is placed."""
    lines, place = [], Placer.place

    def noted(*arguments):
        if activities := progress._activities.get():
            lines.append(": ".join(activities))
        return place(*arguments)

    monkeypatch.setattr(Placer, "place", noted)
    return lines


def test_the_line_is_drawn_while_the_planner_is_busy(screen, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    with progress.planning(True), progress.activity("thinking"):
        assert screen.has_line.wait(timeout=60)
    assert screen.getvalue().endswith("\x1b[2K")  # which erases it


def test_a_short_plan_draws_nothing(screen, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 3600)
    assert tfl.build("matmul", tiles=4).plan().fits
    assert screen.getvalue() == ""


def test_balancing_and_fitting_are_shown(lines):
    graph = tfl.build("transformer", ipus=2, stages=2, **SMALL)
    assert lines[0].startswith("balancing the stages, operation 1 of ")
    graph.plan()
    count = len(graph.operations)
    assert lines[-1] == f"attempt 1 to fit, operation {count} of {count}"


def test_the_search_for_the_largest_batch_is_shown(lines):
    wide_logits = SMALL | {"layers": 1, "tokens": 64, "classes": 2048}
    with pytest.raises(tfl.OutOfTileMemory, match="largest batch"):
        tfl.run("transformer", batch=16, values=False, **wide_logits)
    assert any(x.startswith("seeking the largest batch that fits, trying 1: att") for x in lines)


def test_progress_can_be_refused_and_sweeps_have_their_own(lines):
    tfl.run("transformer", ipus=2, stages=2, values=False, progress=False, **SMALL)
    tfl.run("matmul", tiles=4, values=False, progress=lambda fraction: None)
    tfl.build("transformer", ipus=2, stages=2, progress=False, **SMALL).plan(progress=False)
    for scheduler in "sync", "threads":
        tfl.sweep("matmul", tiles=[2, 4], scheduler=scheduler)
    assert lines == []


def test_only_a_terminal_gets_the_line(monkeypatch):
    monkeypatch.setattr(progress, "_console", lambda: Console(file=io.StringIO(), _environ={}))
    with progress.planning(True):
        assert progress._activities.get() is None


@pytest.mark.slow
def test_only_a_run_that_compiles_says_so(tmp_path):
    command = [sys.executable, "-m", "tileflow", "run", "scaled-add", "size=64", "tiles=2"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.run(command, env=environment, capture_output=True, check=True) for _ in range(2)
    )
    assert first.stderr.decode().splitlines() == [progress.COMPILING]
    assert (second.stderr, second.stdout) == (b"", first.stdout)
