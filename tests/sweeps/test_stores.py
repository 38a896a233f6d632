import functools
import os
import signal
import subprocess
import sys
import threading
import time
import types
from contextlib import suppress

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
import xarray as xr

import tileflow as tfl
from tileflow.sweeps.digests import digest


@pytest.fixture(params=["study.nc", "study.zarr"])
def store(request, tmp_path):
    return tmp_path / request.param


def computed(*args, **options):
    """How many points a sweep had to compute."""
    seen = []
    tfl.sweep(*args, progress=seen.append, **options)
    return len(seen)


def test_only_missing_points_are_computed(store):
    assert computed("dropout", tiles=[1, 2], store=store) == 2
    assert computed("dropout", tiles=[2, 1], store=store) == 0
    assert computed("dropout", tiles=[1, 2, 3], keep=[0.5, 0.9], store=store) == 4
    assert [path.name for path in store.parent.iterdir()] == [store.name]
    assert computed("dropout", tiles=[3], store=store) == 0
    assert computed("dropout", tiles=[1, 2, 3], keep=[0.5, 0.9], store=store) == 0
    fresh = tfl.sweep("dropout", tiles=[1, 2, 3], keep=[0.5, 0.9])
    xr.testing.assert_identical(tfl.load(store), fresh)


def test_failures_are_retried_and_misfits_are_not(store):
    for expected in 3, 1:
        assert computed("dropout", size=10**6, tiles=[1, 64, 2000], store=store) == expected


def test_other_data_parameters_and_code_are_never_reused(tmp_path, monkeypatch):
    machine, data, store = (tmp_path / name for name in ("m.toml", "x.npz", "s.nc"))
    machine.write_text("tiles = 2")
    np.savez(data, x=np.ones(8, "f2"))
    again = functools.partial(computed, "dropout", data, target=machine, store=store)
    assert [again(), again(), again(seed=1), again(values=True)] == [1, 0, 1, 1]
    machine.write_text("tiles = 3")
    assert again() == 1
    np.savez(data, x=np.zeros(8, "f2"))
    assert again() == 1
    monkeypatch.setattr("tileflow.sweeps.running.SOURCE", "edited")
    assert again() == 1


CELL = """
import functools, numba, numpy as np, tileflow as tfl
TABLE, NAMES = np.arange(3), {"a", "b", "c"}

@tfl.codelet(updates="x", slots=lambda x: 11)
@numba.njit
def double(x):
    x *= 12

class Layer:
    size = 13
    @staticmethod
    def width():
        return 14

@functools.cache
def helper(n, depth=15):
    return helper(n - 1) if n in {16, 0} else Layer

def program(tiles):
    import helpers
    return [double for _ in TABLE], helper(tiles), NAMES, helpers.other(), closed()

closed = (lambda n: lambda: n)(17)
"""


def test_a_digest_follows_everything_that_a_function_reaches(tmp_path):
    edits = [
        ("", ""),
        ("\nTABLE", "\n\n# moved\nTABLE"),
        ("arange(3)", "arange(4)"),
        ('"c"', '"d"'),
    ]
    edits += [(str(n), "99") for n in range(11, 18)]
    script = f"""
from tileflow.sweeps.digests import digest
import helpers
for old, new in {edits!r}:
    exec({CELL!r}.replace(old, new), names := {{"__name__": "__main__"}})
    print(digest(names["program"]))
"""

    def digests(constant):
        (tmp_path / "helpers.py").write_text(f"K = {constant}\ndef other():\n    return K")
        command = [sys.executable, "-B", "-c", script]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    first = digests(1)
    assert first[0] == first[1] and len(set(first)) == len(edits) - 1
    assert digests(1) == first and not set(digests(2)) & set(first)


def test_a_library_in_another_environment_counts_by_its_version(monkeypatch):
    library = types.ModuleType("borrowed")
    library.__file__, library.__version__ = "/other/lib/site-packages/borrowed.py", "1"
    monkeypatch.setitem(sys.modules, "borrowed", library)
    first = digest(library)
    library.calls = 1
    assert digest(library) == first
    library.__version__ = "2"
    assert digest(library) != first


def test_a_dask_array_counts_by_its_values():
    ones, twos = (da.from_array(np.full(4, k), chunks=2, name="same") for k in (1, 2))
    assert digest(ones) != digest(twos) and digest(ones) == digest(twos // 2)


def test_code_that_cannot_be_digested_needs_no_store(store):
    lock = threading.Lock()

    def program(tiles):
        with lock:
            return tfl.build("dropout", tiles=tiles)

    assert tfl.sweep(program, tiles=[1]).fits
    with pytest.raises(tfl.TileflowError, match="without a store"):
        tfl.sweep(program, tiles=[1], store=store)


def test_only_a_sweep_is_replaced(store):
    tfl.save(tfl.run("dropout", tiles=1), store)
    with pytest.raises(tfl.TileflowError, match="holds a run"):
        tfl.sweep("dropout", tiles=[1], store=store)
    assert "out" in tfl.load(store)["outputs"]


SLOW = """
import os, sys, time, tileflow as tfl

def program(tiles):
    with open("log", "a") as log:
        print(tiles, file=log)
    while tiles > 3 and not os.path.exists("go"):
        time.sleep(0.05)
    return tfl.build("dropout", tiles=tiles)

if __name__ == "__main__":
    for last in 4, 7:
        tfl.sweep(program, tiles=range(1, last), store=sys.argv[1], scheduler=sys.argv[2])
"""


def start(store, scheduler):
    """A sweep in a process of its own, once it is stuck on its fourth point."""
    (store.parent / "slow.py").write_text(SLOW)
    command = [sys.executable, "slow.py", store.name, scheduler]
    process = subprocess.Popen(command, cwd=store.parent, start_new_session=True)
    for _ in range(1200):
        with suppress(FileNotFoundError):
            if len((store.parent / "log").read_text().split()) > 3:
                return process
        time.sleep(0.1)
    process.kill()
    pytest.fail("the sweep did not start")


@pytest.mark.slow
def test_a_killed_sweep_can_be_read_and_resumes(store):
    process = start(store, "sync")
    process.kill(), process.wait()
    assert tfl.load(store).status.values.tolist() == ["done"] * 3 + ["pending"] * 3
    with (store.parent / f"{store.name}.points").open("a") as journal:
        journal.write('\n{"cut short": {"sta')
    (store.parent / "go").touch()
    subprocess.run(process.args, cwd=store.parent, check=True)
    assert len(log := (store.parent / "log").read_text().split()) == 7 and log.count("1") == 1
    expected = tfl.sweep("dropout", tiles=range(1, 7)).drop_vars("key")
    xr.testing.assert_equal(tfl.load(store).drop_vars("key"), expected)


def test_a_point_is_stored_before_the_next_snapshot(store, monkeypatch):
    monkeypatch.setattr("tileflow.sweeps.stores.SAVING_SHARE", 1e-9)
    stored = []
    tfl.sweep(
        "dropout", tiles=[1, 2, 3], store=store, scheduler="sync",
        progress=lambda _: stored.append(int(tfl.load(store).fits.sum())),
    )  # fmt: skip
    assert stored == [1, 2, 3]


@pytest.mark.skipif(os.name != "posix", reason="signals a process group")
@pytest.mark.slow
def test_ctrl_c_leaves_no_process_behind(tmp_path):
    process = start(tmp_path / "study.nc", "local")
    children = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(60) != 0 and children
    _, alive = psutil.wait_procs(children, timeout=10)
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
    assert tfl.load(tmp_path / "study.nc").fits.sum() == 3


def test_state_that_a_function_reaches_indirectly_changes_its_digest():
    def base(n):
        return n

    def wrapped(n):
        return functools.update_wrapper(functools.partial(base, n), base)

    def with_attribute(n):
        def f():
            return f.n

        f.n = n
        return f

    def dispatching(n):
        f = functools.singledispatch(base)
        f.register(int, lambda x: n)
        return f

    def module(n):
        config = types.ModuleType("config")
        config.N = n
        return lambda: base(config)

    def cached(n):
        return type("Layer", (), {"size": functools.cached_property(lambda self: n)})

    def masked(n):
        return np.ma.array([1, 2], mask=[n == 1, False])

    for make in wrapped, with_attribute, dispatching, module, cached, masked:
        assert digest(make(1)) == digest(make(1)) != digest(make(2)), make


@pytest.mark.parametrize("name", ["tiles", "flop/s", "seconds"])
def test_a_badly_named_measure_leaves_the_store_usable(store, name):
    failed = tfl.sweep("dropout", tiles=[1, 2], measure=lambda run: {name: 3}, store=store)
    assert (failed.status == "failed").all() and repr(name) in failed.message[0].item()
    assert tfl.sweep("dropout", tiles=[1, 2], store=store).fits.all()


def test_rerun_finds_its_input_from_any_folder_and_notices_other_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("mine.npy", np.ones(8, "f2"))
    study = tfl.sweep("dropout", "mine.npy", tiles=[1], keep=1)
    monkeypatch.chdir(tmp_path.parent)
    assert tfl.rerun(study)["outputs/out"].values.tolist() == [1] * 8
    monkeypatch.setattr("tileflow.sweeps.running.SOURCE", "edited")
    with pytest.warns(tfl.TileflowWarning, match="has changed"):
        tfl.rerun(study)


def test_inputs_that_the_cluster_holds(client):
    with client.as_current(), dask.config.set(scheduler=client):
        x = client.persist(da.ones(1024, chunks=100, dtype="f2"))
        assert tfl.sweep(
            "dropout", {"x": x}, tiles=[2, 4], values=True, scheduler=client
        ).fits.all()


@pytest.mark.slow
def test_a_store_takes_one_sweep_at_a_time(store):
    (link := store.with_stem("link")).symlink_to(store)
    process = start(store, "sync")
    try:
        for name in store, link:
            with pytest.raises(tfl.TileflowError, match="another sweep is writing"):
                tfl.sweep("dropout", tiles=[9], store=name)
    finally:
        (store.parent / "go").touch()
    assert process.wait(60) == 0 and tfl.load(store).fits.sum() == 6


def test_a_second_sweep_in_the_same_process_is_refused_too(store):
    def second(_):
        with pytest.raises(tfl.TileflowError, match="another sweep is writing"):
            tfl.sweep("dropout", tiles=[9], store=store)

    assert tfl.sweep("dropout", tiles=[1], store=store, progress=second).fits
    assert computed("dropout", tiles=[1, 9], store=store) == 1
