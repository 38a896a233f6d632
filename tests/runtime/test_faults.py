import os
import socket
import subprocess
import sys
import time

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster

import tileflow as tfl
from support import assert_run, graph
from tileflow.runtime import runs

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}


# On a busy computer, killed Dask workers are slow to come back.
pytestmark = pytest.mark.filterwarnings("ignore:waiting for:tileflow.TileflowWarning")


def noisy_loop(folder, deaths):
    """Dropout in a repeat. In each iteration of `deaths`, tile 2 kills its process once."""
    home = os.getpid()

    @tfl.codelet(updates="x", slots=1)
    def mix(x, neighbour, tile, iteration):
        if tile == 2 and os.getpid() != home:
            with (folder / "log").open("a") as log:
                print(iteration, file=log)
            if iteration in deaths and not (mark := folder / str(iteration)).exists():
                mark.touch()
                os._exit(1)
        x[...] = (x + neighbour) / 2 + 1

    g = graph(4, rounding="stochastic")
    g.map_blocked(x := g.input("x", np.ones((4, 64), "f2")), (4, 1))
    with g.repeat(30):
        dropped = tfl.kernels.dropout(g, x, 0.9)
        with g.compute_set("mix") as step:
            for tile in range(4):
                step.add(mix, tile, x=x[tile], neighbour=dropped[tile - 1])
    g.output("x", x)
    return g.plan()


@pytest.mark.parametrize("deaths", [[3], [20, 29]])
@pytest.mark.slow
def test_a_killed_worker_changes_no_bit(fragile, tmp_path, deaths):
    plan = noisy_loop(tmp_path, deaths)
    expected, run = (plan.run(where, tiles_per_task=1) for where in ("sync", fragile))
    assert_run(run, x=expected["outputs/x"].values)
    assert run.attrs["dask_tasks"] == expected.attrs["dask_tasks"]
    assert all((tmp_path / str(iteration)).exists() for iteration in deaths)


@pytest.mark.slow
def test_a_checkpoint_bounds_what_is_redone(fragile, tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "CHECKPOINT_TASKS", 10)
    plan = noisy_loop(tmp_path, [20])
    assert_run(plan.run(fragile), x=plan.run("sync")["outputs/x"].values)
    done = (tmp_path / "log").read_text().split()
    assert done.count("15") == 1 and done.count("20") > 1


@pytest.mark.slow
def test_a_codelet_that_always_kills_its_worker_is_an_error(fragile, monkeypatch):
    monkeypatch.setattr("tileflow.runtime.clusters.ATTEMPTS", 2)
    g = graph(1)
    with g.compute_set("crash") as step:
        crash = tfl.codelet(updates="x", slots=1)(lambda x: os._exit(1))
        step.add(crash, 0, x=g.input("x", [True]))
    with pytest.raises(tfl.TileflowError, match="gave up after losing work"):
        g.plan().run(fragile)


def test_an_interrupt_cancels_the_tasks(fragile, tmp_path):
    def interrupt(fraction):
        if fraction > 0.1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        noisy_loop(tmp_path, []).run(fragile, progress=interrupt)
    for _ in range(100):
        if not any(key[0].startswith("tile") for key in fragile.cluster.scheduler.tasks):
            return
        time.sleep(0.1)
    pytest.fail("tasks are left on the cluster")


@pytest.mark.slow
def test_workers_spill_and_finish(tmp_path):
    limits = {"memory_limit": "4GB", "local_directory": str(tmp_path)}
    shares = {"target": 0.002, "spill": False, "pause": False}  # 8 MB of results
    config = {f"distributed.worker.memory.{name}": share for name, share in shares.items()}

    layer = {"size": 2**24, "tiles": 256, "tiles_per_task": 16}
    with (
        dask.config.set(config),
        LocalCluster(n_workers=1, **LOOPBACK, **limits) as cluster,
        Client(cluster) as client,
    ):
        run = tfl.run("scaled-add", **layer)
        spilled = client.run(lambda dask_worker: [*dask_worker.data.cumulative_metrics])
    assert ("disk-write", "bytes") in spilled.popitem()[1]
    assert_run(run, out=tfl.run("scaled-add", **layer)["outputs/out"].values)


def test_an_unreachable_scheduler(monkeypatch):
    monkeypatch.setattr("tileflow.runtime.connections.CONNECT_SECONDS", 1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(tfl.TileflowError, match="cannot reach a Dask scheduler"):
            tfl.run("dropout", scheduler=f"tcp://127.0.0.1:{closed.getsockname()[1]}")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("import sys; sys.modules['tileflow'] = None", "has no usable tileflow"),
        ("import tileflow.versions as v; v.__version__ = '0.0.1'", "has tileflow 0.0.1"),
        ("import tileflow.versions as v; v.SOURCE = 'edited'", "source edited"),
    ],
)
def test_workers_with_another_tileflow(damage, message):
    with (
        LocalCluster(n_workers=1, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        client.run(exec, damage, {})
        with pytest.raises(tfl.TileflowError, match=f"worker tcp://127.0.0.1.*{message}"):
            tfl.run("dropout", scheduler=client)


def test_a_script_without_a_main_guard_is_told_so(tmp_path):
    (script := tmp_path / "a.py").write_text(
        "import tileflow\ntileflow.run('dropout', scheduler='local')"
    )
    run = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert '__name__ == "__main__"' in run.stderr.splitlines()[-1]
