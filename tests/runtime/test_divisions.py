"""How many tasks `auto` makes, and what a plan keeps from one run to the next."""

import numpy as np
import pytest

import tileflow as tfl
from tileflow import kernels
from tileflow.compiler import builtins
from tileflow.runtime import divisions
from tileflow.runtime.divisions import Pace, task_width


@pytest.mark.parametrize(
    ("tiles", "threads", "pace", "width"),
    [
        (64, 2, Pace(20, 32_000), 1),  # a short program on few tiles
        (64, 2, Pace(250, 400_000), 64),
        (1472, 2, Pace(250, 400_000), 736),  # small steps: a task for each thread
        (1472, 64, Pace(250, 400_000), 491),  # and more threads would wait for Python
        (1472, 2, Pace(250, 40_000_000), 184),  # large steps
        (1472, 2, Pace(3, 4800), 184),  # a short program
        (1472, 2, Pace(250, np.nan), 184),
        (64 * 1472, 2, Pace(250, 400_000), 512),
    ],
)
def test_auto_follows_the_work_in_a_step(tiles, threads, pace, width):
    assert task_width("auto", tiles, threads, pace) == width


def chain(weights, tiles=4, layers=3):
    graph = tfl.Graph(tfl.target("gc200", tiles=tiles))
    x, w = graph.input("x", np.ones((8, 16), np.float16)), graph.input("w", weights)
    for _ in range(layers):
        x = kernels.relu(graph, x @ w)
    graph.output("y", x)
    return graph.plan()


def test_a_long_program_of_small_steps_takes_few_tasks_and_forecasts_them():
    plan = chain(np.eye(16, dtype=np.float16), tiles=128, layers=20)
    run = plan.run()
    assert run.attrs["dask_tasks"] == plan.forecast().dask_tasks == 1 + plan.profile.sizes["step"]
    assert (run["outputs/y"] == 1).all()


@pytest.mark.parametrize("has_room", [True, False])
def test_a_second_run_splits_nothing_again_but_reads_the_values_again(has_room, monkeypatch):
    made, split = [], divisions.SplitSuperstep
    monkeypatch.setattr(divisions, "SplitSuperstep", lambda *x: made.append(1) or split(*x))
    monkeypatch.setattr(divisions, "MOST_KEPT_BYTES", 2**20 * has_room)
    plan = chain(weights := np.eye(16, dtype=np.float16))
    assert (plan.run()["outputs/y"] == 1).all()
    in_first_run = len(made)
    weights *= 2
    assert (plan.run()["outputs/y"] == 8).all()
    assert len(made) == (in_first_run if has_room else 2 * in_first_run) > 0
    assert (plan.run(inputs={"w": 2 * weights}, tiles_per_task=3)["outputs/y"] == 64).all()


def test_equal_layers_work_out_a_mapping_once(monkeypatch):
    emitted, emit = [], builtins.MappingLike.emit
    monkeypatch.setattr(builtins.MappingLike, "emit", lambda *x: emitted.append(1) or emit(*x))
    graph = tfl.Graph(tfl.target("gc200", tiles=4))
    x = graph.input("x", np.ones((8, 16), np.float16))
    for _ in range(5):
        graph.copy(x.T, graph.clone("y", x.T))
    graph.plan()
    assert len(emitted) == 1
