import tracemalloc
from contextlib import nullcontext

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from dask.utils import key_split
from scipy import stats

import tileflow as tfl
from support import assert_bits, assert_run, graph

X = np.random.default_rng(0).normal(size=(13, 40, 6)).astype("f4")


def transposing(values, tiles=7):
    g = graph(tiles)
    x = g.input("x", values)
    g.map_blocked(x.transpose(1, 0, 2), (tiles, 1, 1))
    g.copy(x.T, y := g.tensor("y", x.T.shape, x.dtype))
    g.output("y", y), g.output("corner", x[2:, ::-3]), g.output("one", x[1, 2, 3])
    g.output("none", x[:0])
    return g.plan()


EXPECTED = {"y": X.T, "corner": X[2:, ::-3], "one": X[1, 2, 3], "none": X[:0]}


@pytest.mark.parametrize("chunks", [-1, (5, 7, 4), (1, -1, -1)])
@pytest.mark.parametrize("tiles_per_task", [1, 3])
def test_dask_inputs_in_any_chunks(chunks, tiles_per_task):
    values = xr.DataArray(da.from_array(X.T.copy(), chunks=-1).T.rechunk(chunks))
    assert_run(transposing(values).run(tiles_per_task=tiles_per_task), **EXPECTED)


def test_a_plan_computes_no_input():
    def explode(block):
        raise ZeroDivisionError

    x = da.ones((64, 64), chunks=16).map_blocks(explode, meta=np.ones((0, 0)))
    assert tfl.run("transpose", {"x": x}, values=False)["profile/total_cycles"] > 0
    with pytest.raises(ZeroDivisionError):
        tfl.run("transpose", {"x": x})
    with pytest.raises(tfl.TileflowError, match="unknown size"):
        tfl.run("dropout", {"x": x[x > 0]})


@pytest.mark.parametrize("on_cluster", [False, True])
def test_lazy_outputs(on_cluster, request, tmp_path):
    scheduler = request.getfixturevalue("client") if on_cluster else "threads"
    current = scheduler.as_current() if on_cluster else nullcontext()
    with dask.config.set({"array.chunk-size": "700B"}), current:
        run = transposing(da.from_array(X, chunks=5).persist()).run(scheduler, lazy=True)
        assert run["outputs/y"].data.npartitions == 6 * 4
        assert_run(run, **EXPECTED)
        for name in "run.zarr", "run.nc":
            tfl.save(run, tmp_path / name)
            assert_run(tfl.load(tmp_path / name), **EXPECTED)


def test_lazy_outputs_need_a_lasting_connection():
    with pytest.raises(tfl.TileflowError, match="give a Client"):
        tfl.run("dropout", scheduler="local", lazy=True)


def test_large_data_does_not_pass_through_the_client(client, tmp_path):
    x, options = da.ones(2**24, chunks=2**20, dtype="f2"), {"tiles": 256, "lazy": True, "keep": 1}
    with dask.config.set(scheduler=client):
        for inputs in None, {"x": x}:
            tfl.save(tfl.run("dropout", scheduler=client, **options), tmp_path / "warm.zarr")
            tracemalloc.start()
            run = tfl.run("dropout", inputs, size=x.size, scheduler=client, **options)
            tfl.save(run, tmp_path / "run.zarr")
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert peak < x.nbytes / 4
    assert (tfl.load(tmp_path / "run.zarr")["outputs/out"] == 1).all()


def test_generated_inputs_see_their_indices():
    values = tfl.Generated(X.shape, "f4", X.ravel().take)
    assert_run(transposing(values).run(tiles_per_task=2), **EXPECTED)


def test_random_inputs_are_normal_and_the_same_on_any_machine(client):
    def drawn(**how):
        return tfl.run("dropout", size=300_000, keep=1, dtype="float32", **how)[
            "outputs/out"
        ].values

    x = drawn(tiles=4)
    assert_bits(drawn(tiles=50, ipus=2, scheduler=client, tiles_per_task=9), x)
    assert stats.kstest(x, "norm").pvalue > 0.01 and len(np.unique(x)) > 0.99 * len(x)
    assert abs(np.corrcoef([x[1:], x[:-1], drawn(seed=1)[1:]])[0, 1:]).max() < 0.01


def test_task_names_read_well():
    tasks = tfl.build("gradw", tiles=4, batch_split=2).plan().delayed().dask
    names = {"load", "fill", "send-gradw-slice", "tile-gradw-slice", "outputs"}
    assert {key_split(key) for key in tasks} == names
