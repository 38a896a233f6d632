"""Choosing a scheduler, reaching it and losing it."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import time

import dask
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster

import tileflow as tfl
from support import graph

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def place_of_a_run(**how):
    """Whether a codelet runs in this process, and whether in this thread."""
    process, thread = os.getpid(), threading.get_ident()

    @tfl.codelet(updates="x", slots=1)
    def look(x):
        x[0] = os.getpid() == process
        x[1] = x[0] and threading.get_ident() == thread

    g = graph(1)
    with g.compute_set("look") as step:
        step.add(look, 0, x=(x := g.input("x", [False, False])))
    g.output("x", x)
    return ["cluster", "threads", "sync"][np.sum(g.plan().run(**how)["outputs/x"].values)]


@pytest.mark.parametrize(
    ("name", "place"),
    [("synchronous", "sync"), ("single-threaded", "sync"), ("threading", "threads")],
)
def test_dasks_configuration_comes_before_an_active_client(client, name, place):
    assert place_of_a_run(scheduler=name) == place
    with client.as_current(), dask.config.set(scheduler=name):
        assert place_of_a_run() == place
        assert place_of_a_run(scheduler=client) == "cluster"


def test_a_client_in_dasks_configuration(client):
    for configured in client, client.get:
        with dask.config.set(scheduler=configured):
            assert place_of_a_run() == "cluster"
    with dask.config.set(scheduler="sink"), pytest.raises(tfl.TileflowError, match="configuration"):
        place_of_a_run()


def test_an_asynchronous_client_is_refused():
    async def attempt():
        async with (
            LocalCluster(
                n_workers=0, processes=False, protocol="tcp", asynchronous=True, **LOOPBACK
            ) as cluster,
            Client(cluster, asynchronous=True) as client,
        ):
            for scheduler in None, client, cluster:
                with pytest.raises(tfl.TileflowError, match="asynchronous"):
                    tfl.run("dropout", scheduler=scheduler)

    asyncio.run(attempt())


@pytest.mark.parametrize(("protocol", "cause"), [("tls", "certificates"), ("pigeon", "pigeon")])
def test_a_protocol_that_cannot_be_used(client, protocol, cause):
    address = client.scheduler.address.replace("tcp", protocol)
    with pytest.raises(tfl.TileflowError, match=f"cannot reach .*: .*{cause}"):
        tfl.run("dropout", scheduler=address)


def command(scheduler):
    words = [sys.executable, "-m", "tileflow", "run", "dropout", "--scheduler", scheduler]
    return subprocess.Popen(words, stderr=subprocess.PIPE, text=True, start_new_session=True)


def test_a_killed_scheduler_is_one_line_of_error():
    serve = (
        "import distributed, time\n"
        f"cluster = distributed.LocalCluster(n_workers=0, **{LOOPBACK})\n"
        "print(cluster.scheduler_address, flush=True)\n"
        "while not cluster.scheduler.tasks: time.sleep(0.01)"
    )
    die = "\nimport os; os._exit(1)"
    with subprocess.Popen([sys.executable, "-c", serve + die], stdout=subprocess.PIPE) as server:
        run = command(server.stdout.readline().decode().strip())
        errors = run.communicate(timeout=60)[1]
    assert errors == "error: the Dask client is closed, or has lost its scheduler\n"
    assert run.returncode == 2


def test_an_interrupt_while_a_local_cluster_starts_is_quiet():
    run = command("local")
    children = set()
    while len(children) < 3:  # Python's resource tracker, a trial process and a Dask worker
        children.update(psutil.Process(run.pid).children())
        time.sleep(0.01)
    time.sleep(0.1)  # for the first Dask worker to be among its imports
    os.killpg(run.pid, signal.SIGINT)
    errors = run.communicate(timeout=60)[1]
    assert errors.split() in ([], ["Aborted!"]) and run.returncode != 0
    assert not psutil.wait_procs(children, timeout=10)[1]
