"""Dask workers that come late, pause, leave and differ."""

import importlib
import sys
import threading
import time

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, Status, get_client, get_worker, worker_client

import tileflow as tfl
from support import assert_run, graph

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}


@pytest.fixture
def pair(monkeypatch):
    """Two Dask workers in this process, which start quickly. Only the test pauses them."""
    monkeypatch.setattr("tileflow.runtime.clusters.WATCH_SECONDS", 0.1)
    with (
        LocalCluster(
            n_workers=2, processes=False, protocol="tcp", memory_limit=0, **LOOPBACK
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def set_status(client, name, status):
    worker = client.cluster.workers[name]
    worker.loop.add_callback(setattr, worker, "status", status)
    while client.cluster.scheduler.workers[worker.address].status != status:
        time.sleep(0.01)


def once(action, after=0.0):
    """A progress function that acts when a run first passes a fraction."""
    pending = [action]

    def progress(fraction):
        if fraction > after and pending:
            pending.pop()()

    return progress


def whereabouts(tiles, turns):
    """A plan whose output is the name of the Dask worker that last ran each tile."""

    def note(vertices):
        for k in range(len(vertices)):
            vertices["x"].arrays(k)[0][...] = get_worker().name

    codelet = tfl.Codelet("note", note, lambda vertices: tfl.Cost(1), writes=("x",))
    g = graph(tiles)
    g.map_blocked(x := g.tensor("x", tiles, np.int32), [tiles])
    with g.repeat(turns), g.compute_set("note") as step:
        step.add(codelet, np.arange(tiles), x=x.boxes(np.arange(tiles)[:, None], [1]))
    g.output("x", x)
    return g.plan()


@pytest.mark.parametrize("paused", [0, 1])
def test_a_paused_worker_is_passed_over(pair, paused):
    set_status(pair, paused, Status.paused)
    assert_run(whereabouts(4, 2).run(), x=np.full(4, 1 - paused, np.int32))
    assert (tfl.sweep("dropout", tiles=[1, 2])["status"] == "done").all()


def test_a_worker_that_pauses_with_tasks_in_hand_is_relieved(pair):
    def pause(x):
        if (worker := get_worker()).name == 0:
            worker.loop.add_callback(setattr, worker, "status", Status.paused)
        x += 1

    g = graph(4)
    g.map_blocked(x := g.input("x", np.zeros(4, "f4")), [4])
    with g.compute_set("pause") as step:
        for tile in range(4):
            step.add(tfl.codelet(updates="x", slots=1)(pause), tile, x=x[tile, None])
    g.output("x", x)
    assert_run(g.plan().run(lazy=True), x=np.ones(4, "f4"))
    assert pair.cluster.workers[0].status == Status.paused


def test_a_run_waits_while_every_worker_is_paused_and_says_so(pair, monkeypatch):
    monkeypatch.setattr("tileflow.runtime.rosters.PATIENCE_SECONDS", 0)
    for name in 0, 1:
        set_status(pair, name, Status.paused)
    threading.Timer(0.5, set_status, (pair, 1, Status.running)).start()
    with pytest.warns(tfl.TileflowWarning, match="every Dask worker is paused"):
        assert_run(whereabouts(2, 1).run(), x=np.ones(2, np.int32))


def test_late_workers_share_the_work_from_the_next_window_on(pair, monkeypatch):
    monkeypatch.setattr("tileflow.runtime.tasks.WINDOW_STEPS", 2)
    pair.sync(pair.cluster.scheduler.extensions["stealing"].stop)

    def grow():
        pair.cluster.scale(8)
        pair.wait_for_workers(8)

    run = whereabouts(128, 4).run(progress=once(grow))
    assert np.bincount(run["outputs/x"]).tolist() == [16] * 8


def test_a_stranger_that_joins_a_sweep_stops_it_and_none_of_its_points_count(tmp_path):
    def measure(run):
        from tileflow.versions import SOURCE

        time.sleep(0.2)
        return {"is_stranger": SOURCE == "edited"}

    def invite_stranger():
        cluster.new_spec["options"]["preload"] = "import tileflow.versions as v\nv.SOURCE='edited'"
        cluster.scale(2)
        client.wait_for_workers(2)

    options = {"seed": [*range(100)], "tiles": 1, "measure": measure, "store": tmp_path / "s.nc"}
    with (
        LocalCluster(n_workers=1, memory_limit=0, **LOOPBACK) as cluster,
        Client(cluster) as client,
        pytest.raises(tfl.TileflowError, match="source edited"),
    ):
        tfl.sweep("dropout", **options, progress=once(invite_stranger))
    assert tfl.load(tmp_path / "s.nc")["is_stranger"].max() == 0


@pytest.mark.parametrize("how", ["default", "client", "seceded"])
def test_runs_inside_more_tasks_than_there_are_threads(pair, how):
    def total(seed, how):
        if how == "seceded":
            with worker_client():
                return total(seed, "client")
        scheduler = {"client": get_client, "default": lambda: None, "sync": lambda: "sync"}[how]()
        run = tfl.run("dropout", size=64, tiles=2, seed=seed, scheduler=scheduler, progress=False)
        return float(run["outputs/out"].sum())

    futures = pair.map(total, range(5), how=how)
    assert [future.result(60) for future in futures] == [total(k, "sync") for k in range(5)]


@pytest.fixture
def private(client, tmp_path, monkeypatch):
    """A module that this process can import, and the Dask workers cannot."""
    (tmp_path / "only_here.py").write_text("def same(x):\n    return x\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("only_here")
    del sys.modules["only_here"]


def one_vertex(function, values=(1.0,)):
    g = graph(1)
    with g.compute_set("step") as step:
        step.add(tfl.codelet(updates="x", slots=1)(function), 0, x=g.input("x", values))
    return g.plan()


def test_a_module_that_only_the_client_has_is_named(client, private):
    ones, workers = np.ones(4, "f4"), client.nthreads()
    attempts = [
        lambda: one_vertex(private.same, ones).run(client),
        lambda: one_vertex(lambda x: private.same(x), ones).run(client),
        lambda: one_vertex(lambda x: None, da.from_array(ones).map_blocks(private.same)).run(
            client
        ),
        lambda: one_vertex(lambda x: None, tfl.Generated((4,), "f4", private.same)).run(client),
        lambda: tfl.sweep("dropout", tiles=[1], measure=private.same, scheduler=client),
    ]
    for attempt in attempts:
        with pytest.raises(tfl.TileflowError, match="No module named 'only_here'"):
            attempt()
    assert client.nthreads() == workers


def test_a_codelet_that_cannot_be_pickled(client):
    lock = threading.Lock()
    with pytest.raises(tfl.TileflowError, match=r"cannot send this program.*lock"):
        one_vertex(lambda x: lock.locked(), np.ones(4, "f4")).run(client)


def test_lazy_outputs_outlive_a_worker_that_retires(pair):
    run = whereabouts(2, 1).run(lazy=True)
    pair.retire_workers([pair.cluster.workers[0].address])
    assert sorted(run["outputs/x"].values) == [0, 1]


def test_lazy_outputs_that_died_with_a_worker_say_so(pair, tmp_path):
    run = whereabouts(2, 1).run(lazy=True)
    pair.sync(pair.cluster.workers[0].close)
    for use in run["outputs/x"].sum().compute, lambda: tfl.save(run, tmp_path / "run.zarr"):
        with pytest.raises(tfl.TileflowError, match="lazy outputs has died"):
            use()


def test_a_sweeps_pattern_reaches_workers_that_cannot_see_it(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("mask.npy", np.eye(16, dtype=bool))
    study = tfl.sweep("gradw", pattern="mask.npy", level="block", tiles=[4], scheduler=client)
    assert study["status"].item() == "done"
