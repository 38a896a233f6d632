import dask
import numpy as np
import pytest
import xarray as xr
from dask.task_spec import Task

import tileflow as tfl
from support import ADD, assert_run, graph, simple

SOURCES = {
    0: [1],
    1: [],
    2: [0, 3],
    3: [3],
    4: [0, 1, 2],
}  # the rows that each tile adds to its own


@pytest.fixture
def gather():
    g = graph(5)
    x = g.input("x", np.float32([[1], [10], [100], [1000], [10000]]))
    g.map_blocked(x, (5, 1))
    y = g.clone("y", x)
    g.copy(x, y)

    def add_all(vertices):
        for k in range(len(vertices)):
            vertices["y"].arrays(k)[0][...] += sum(vertices["x"].arrays(k))

    codelet = tfl.Codelet("add all", add_all, lambda v: tfl.Cost(1), updates=("y",))
    with g.compute_set("gather") as step:
        for tile, rows in SOURCES.items():
            regions = x.boxes([[row, 0] for row in range(5)], [1, 1])[rows]
            step.add(codelet, tile, x=regions.grouped([len(rows)]), y=y[tile : tile + 1])
    g.output("y", y)
    return g.plan().delayed(tiles_per_task=1)


def named(tasks, prefix):
    return {key[2]: key for key in tasks if key[0].startswith(prefix)}


def test_a_tile_depends_on_itself_and_through_send_tasks_on_its_senders(gather):
    tasks = dict(gather.dask)
    before, sends = named(tasks, "tile-copy"), named(tasks, "send-gather")
    assert sorted(sends) == [0, 1, 2, 3]
    for tile, send in sends.items():
        assert tasks[send].dependencies == {before[tile]}
    receivers = named(tasks, "tile-gather")
    for tile, rows in SOURCES.items():
        expected = {before[tile], *(sends[row] for row in rows if row != tile)}
        assert tasks[receivers[tile]].dependencies == expected
    assert len(tasks) == 5 + 5 + 4 + 5 + 1


def test_a_corrupted_message_changes_just_its_receivers(gather):
    assert gather.compute()["y"].ravel().tolist() == [11, 10, 1101, 2000, 10111]
    tasks = dict(gather.dask)
    key = named(tasks, "send-gather")[0]
    tasks[key] = Task(key, lambda message: {k: 5 * v for k, v in message.items()}, tasks[key])
    assert dask.get(tasks, gather.key)["y"].ravel().tolist() == [11, 10, 1105, 2000, 10115]


def ring(tiles, turns):
    g = graph(tiles)
    x = g.input("x", np.arange(tiles, dtype=np.uint32))
    g.map_blocked(x, [tiles])
    with g.repeat(turns), g.compute_set("turn") as step:
        for tile in range(tiles):
            step.add(ADD, tile, x=x[tile - 1, None], y=x[tile, None])
    g.output("x", x)
    expected = np.arange(tiles, dtype=np.uint32)
    for _ in range(turns):
        expected += np.roll(expected, 1)
    return g.plan(), expected


def test_tasks_are_pure():
    plan, expected = ring(4, 3)
    run = plan.delayed(2)

    def twice(task, *values):
        inputs = dict(zip(sorted(task.dependencies), values, strict=True))
        task(inputs)
        return task(inputs)

    tasks = {
        key: Task(
            key,
            lambda *v, task=task: twice(task, *v),
            *(run.dask[k].ref() for k in sorted(task.dependencies)),
        )
        for key, task in run.dask.items()
    }
    np.testing.assert_array_equal(dask.get(tasks, run.key)["x"], expected)


def test_state_and_progress_pass_from_window_to_window():
    plan, expected = ring(5, 100)
    seen = []
    result = plan.run("threads", tiles_per_task=1, progress=seen.append)
    assert_run(result, x=expected)
    assert result.attrs["dask_tasks"] == 5 + 100 * 10
    assert seen == sorted(seen) and len(set(seen)) > 100 and seen[-1] == 1


def test_windows_on_a_cluster_and_an_active_client_is_the_default(client):
    def note_worker(x):
        from distributed import get_worker

        x[...] = get_worker().name + 1

    g = graph(8)
    g.map_blocked(x := g.tensor("x", 8, np.int32), [8])
    with g.repeat(40), g.compute_set("where") as step:
        step.add(
            simple("note", note_worker, writes=("x",)),
            np.arange(8),
            x=x.boxes(np.arange(8)[:, None], [1]),
        )
    with g.compute_set("nothing"):
        pass
    g.output("x", x)
    with client.as_current():
        assert set(g.plan().run()["outputs/x"].values) == {1, 2}


@pytest.mark.parametrize("scheduler", ["sync", "threads", "client"])
@pytest.mark.parametrize("tiles_per_task", [1, 7, "auto"])
def test_no_bit_and_no_cycle_depends_on_how_it_runs(scheduler, tiles_per_task, request):
    layer = {"rows": 250, "cols": 300, "batch": 9, "density": 0.4, "batch_split": 2, "tiles": 70}
    expected = tfl.run("gradw", **layer, scheduler="sync", tiles_per_task=70)
    scheduler = request.getfixturevalue("client") if scheduler == "client" else scheduler
    result = tfl.run("gradw", **layer, scheduler=scheduler, tiles_per_task=tiles_per_task)
    assert_run(result, grad=expected["outputs/grad"].values)
    xr.testing.assert_identical(result["profile"], expected["profile"])


def test_inputs_are_not_written():
    g = graph(1)
    x = g.input("x", values := np.ones(8, "f4"))
    with g.compute_set("double") as step:
        step.add(ADD, 0, x=x, y=x)
    g.output("x", x)
    plan = g.plan()
    for _ in range(2):
        assert_run(plan.run(), x=np.full(8, 2, "f4"))
    assert (values == 1).all()
