import json
import os

import numpy as np
import pytest
import xarray as xr

import tileflow as tfl
from support import assert_run, cycles

LAYER = {"rows": 512, "cols": 512, "batch": 64}


def doubling(target, size=4096, x=None, pair=(1, 2)):
    if size == 13:
        raise ValueError("unlucky")
    g = tfl.Graph(target)
    x = g.input("x", np.ones(size, "f2") if x is None else x)
    g.output("y", tfl.kernels.multiply(g, x, pair[1]))
    return g


def test_each_point_is_its_own_plan():
    clocks = {"target.clock": ["1GHz", "2GHz"]}
    study = tfl.sweep("gradw", tiles=(4, 16), density=np.array([0.1, 0.2]), **clocks, **LAYER)
    assert study.total_cycles.dims == ("tiles", "density", "target.clock")
    point = study.sel({"tiles": 16, "density": 0.2, "target.clock": 2e9})
    assert point.total_cycles == cycles("gradw", tiles=16, density=0.2, **LAYER)
    assert point.seconds == point.total_cycles / 2e9 and point.flops == 2 * 205 * 256 * 64
    assert (point.busy_tiles, point.interchip_bytes, point.status) == (16, 0, "done")
    assert json.loads(point.choices.item())["gradw"]["batch_split"] == 1
    xr.testing.assert_allclose(study.cycles.sum("phase"), study.total_cycles)


def test_misfits_and_failures_stay_in_the_dataset():
    study = tfl.sweep(doubling, tiles=1, size=[10, 13, 10**6])
    assert study.status.values.tolist() == ["done", "failed", "does not fit"]
    assert study.fits.values.tolist() == [True, False, False]
    assert study.message[1] == "ValueError: unlucky" and "Remedy" in study.message[2].item()
    assert study.peak_tile_bytes[2] > 4 * 10**6 and study.total_cycles[1:].isnull().all()
    hopeless = tfl.sweep("dropout", tiles=1, size=[2**32])
    assert hopeless.peak_tile_bytes == 2**33 + 16384 and not hopeless.fits


def test_strong_scaling_is_against_the_smallest_machine_that_fits():
    options = {"tiles": [64, 1, 4], "size": [4096, 10**6 // 2]}
    study = tfl.sweep(doubling, **options)
    assert study.baseline_tiles.values.tolist() == [1, 4]
    large = study.isel(size=1)
    speedup = large.seconds.sel(tiles=4).item() / large.seconds.values
    np.testing.assert_allclose(large.speedup, speedup)
    np.testing.assert_allclose(large.efficiency, speedup / [16, 1, 1])
    chosen = tfl.sweep(doubling, **options, baseline={"tiles": 64})
    assert (chosen.speedup.sel(tiles=64) == 1).all() and "tiles=64" in tfl.summary(chosen)


def test_weak_scaling_over_named_machines():
    machines = {"pod": {"tiles": 8, "ipus": 4}, "chip": {"tiles": 8}, "pair": {"tiles": 2}}
    study = tfl.sweep("scaled-add", cases=machines, size=9600, weak="size")
    assert study.weak_size.values.tolist() == [153600, 38400, 9600]
    np.testing.assert_allclose(study.speedup, [16, 4, 1])
    np.testing.assert_allclose(study.efficiency, 1)


def test_cases_cross_with_lists_and_a_pair_is_one_value():
    layers = {"a": {"channels": 8, "kernel": (3, 5)}, "b": {"height": 9}}
    study = tfl.sweep("conv", cases=layers, stride=[1, (2, 1)], padding=(1, 1), tiles=4, height=12)
    assert study.stride.values.tolist() == ["1", "2x1"] and "speedup" not in study
    expected = cycles("conv", channels=8, kernel="3x5", stride="2x1", padding=1, tiles=4, height=12)
    assert study.total_cycles.sel(case="a", stride="2x1") == expected


@pytest.mark.parametrize("name", ["study.nc", "study.zarr"])
def test_any_point_can_be_rerun_from_the_store(name, tmp_path):
    (machine := tmp_path / "mine.toml").write_text("clock = '1GHz'")
    np.savez(data := tmp_path / "data.npz", x=np.arange(999, dtype="f2"))
    options = {"target": ["gc2", machine], "keep": [0.5, 1], "tiles": 3}
    study = tfl.sweep("dropout", data, **options, values=True, store=tmp_path / name)
    expected = tfl.run("dropout", data, target=machine, keep=0.5, tiles=3)
    machine.unlink()
    xr.testing.assert_identical(stored := tfl.load(tmp_path / name), study)
    xr.testing.assert_identical(tfl.rerun(stored.sel(target="mine", keep=0.5)), expected)
    assert len(set(study.output_digest.values.flat)) == 2
    with pytest.raises(tfl.TileflowError, match="not the same"):
        tfl.rerun(stored.isel(target=0, keep=0), inputs={"x": np.ones(999, "f2")})
    with pytest.raises(tfl.TileflowError, match="one point"):
        tfl.rerun(stored)


def test_a_function_on_a_cluster_with_inputs_and_a_measure(client):
    def scaled(target, x, pair):
        g = tfl.Graph(target)
        g.output("y", tfl.kernels.multiply(g, g.input("x", x), pair[1]))
        return g

    inputs, options = {"x": np.float16([1, 2, 40000])}, {"pair": [(0, 1), (0, 3)], "values": True}
    options["measure"] = lambda run: {"first": run["outputs/y"][0]}
    study = tfl.sweep(scaled, inputs, **options, scheduler=client)
    xr.testing.assert_identical(study, tfl.sweep(scaled, inputs, **options))
    assert study["first"].values.tolist() == [1, 3]
    assert study.overflowed_tiles.values.tolist() == [0, 1]
    assert_run(tfl.rerun(study.isel(pair=1), scaled, inputs), y=np.float16([3, 6, 65504]))
    with pytest.raises(tfl.TileflowError, match="give it again"):
        tfl.rerun(study.isel(pair=1))


def test_points_run_on_every_worker(client):
    options = {"measure": lambda run: {"pid": os.getpid()}, "scheduler": client}
    assert len(set(tfl.sweep("dropout", tiles=range(1, 21), **options).pid.values)) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": range(10**9)}, "1,000,000,000 points"),
        ({"size": []}, "lists no values"),
        ({"sise": [1]}, "Did you mean 'size'"),
        ({"x": np.ones((2, 2))}, "give arrays as inputs"),
        ({"size": [1, 2], "cases": {"a": {"size": 3}}}, "set by the cases"),
        ({"cases": {"a": {"tiles": 0}}}, "in the case 'a': tiles must be"),
        ({"cases": [{"size": 1}]}, "dict of each case"),
        ({"size": 4, "weak": "size"}, "needs a list of tiles"),
    ],
)
def test_bad_grids(options, message):
    with pytest.raises(tfl.TileflowError, match=message):
        tfl.sweep(doubling, **options)
