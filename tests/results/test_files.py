import json
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

import tileflow as tfl


@pytest.fixture(scope="module")
def result():
    return tfl.run(
        "gradw", rows=64, cols=48, batch=5, density=0.5, tiles=4, **{"target.clock": "2GHz"}
    )


@pytest.mark.parametrize("name", ["run.nc", "run.zarr", "RUN.NC"])
def test_plain_xarray_reads_what_was_saved(result, tmp_path, name):
    for _ in range(2):  # the second save replaces the first
        tfl.save(result, tmp_path / name)
    with xr.open_datatree(tmp_path / name) as stored:
        xr.testing.assert_identical(stored.load(), result)
        assert stored["outputs/grad"].dtype == ("f2" if "zarr" in name else "f4")
    assert tfl.summary(tfl.load(tmp_path / name)) == tfl.summary(result)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("first", ["a.nc", "a.zarr"])
@pytest.mark.parametrize("second", ["b.nc", "b.zarr"])
@pytest.mark.parametrize("options", [{"density": 0}, {"tiles": 1}, {"values": False}])
def test_empty_parts_survive_both_formats(tmp_path, first, second, options):
    result = tfl.run("gradw", rows=64, cols=64, batch=2, **{"tiles": 2} | options)
    tfl.save(result, tmp_path / first)
    tfl.save(tfl.load(tmp_path / first), tmp_path / second)
    xr.testing.assert_identical(tfl.load(tmp_path / second), result)


def test_the_attributes_repeat_the_run(result):
    parameters = json.loads(result.attrs["parameters"])
    xr.testing.assert_identical(tfl.run(parameters.pop("workload"), **parameters), result)
    assert tfl.Target(**json.loads(result.attrs["target"])) == tfl.target(tiles=4, clock=2e9)


@pytest.mark.parametrize("name", ["run.nc", "run.zarr"])
def test_a_failed_save_leaves_the_earlier_result(result, tmp_path, name):
    tfl.save(result, tmp_path / name)
    broken = result.copy()
    broken["profile/unsavable"] = xr.DataArray(np.array([{}, 1], object))
    with pytest.raises((tfl.TileflowError, ValueError)):
        tfl.save(broken, tmp_path / name)
    xr.testing.assert_identical(tfl.load(tmp_path / name), result)
    assert len(list(tmp_path.iterdir())) == 1


def test_a_folder_of_other_things_is_not_replaced(result, tmp_path):
    (tmp_path / "notes.zarr").mkdir()
    (notes := tmp_path / "notes.zarr/notes.txt").write_text("mine")
    with pytest.raises(tfl.TileflowError, match="no result in it"):
        tfl.save(result, notes.parent)
    assert notes.read_text() == "mine"


def test_foreign_and_newer_files(result, tmp_path):
    xr.Dataset({"x": 1}).to_netcdf(tmp_path / "other.nc")
    with pytest.raises(tfl.TileflowError, match="not a tileflow result"):
        tfl.load(tmp_path / "other.nc")
    newer = result.copy()
    newer.attrs["schema_version"] = 99
    tfl.save(newer, tmp_path / "newer.nc")
    with pytest.raises(tfl.TileflowError, match="schema version 99"):
        tfl.load(tmp_path / "newer.nc")


def test_a_run_on_a_toml_machine_repeats_without_the_file(tmp_path):
    (path := tmp_path / "mine.toml").write_text('base = "bow"\nsync_cycles = 7')
    result = tfl.run("transpose", target=path, tiles=3)
    path.unlink()
    parameters = json.loads(result.attrs["parameters"])
    xr.testing.assert_identical(tfl.run(parameters.pop("workload"), **parameters), result)
    assert tfl.target(json.loads(result.attrs["target"])).sync_cycles == 7


def test_damage_is_reported(result, tmp_path):
    tfl.save(result, tmp_path / "run.zarr")
    chunk = tmp_path / "run.zarr/outputs/grad/0.0.0"
    chunk.write_bytes(chunk.read_bytes()[:-8])
    with pytest.raises(tfl.TileflowError, match="is cut short"):
        tfl.load(tmp_path / "run.zarr")
    chunk.unlink()
    with pytest.raises(tfl.TileflowError, match=r"outputs/grad/0\.0\.0 is missing"):
        tfl.load(tmp_path / "run.zarr")
    result.drop_nodes("profile").to_netcdf(tmp_path / "run.nc")
    with pytest.raises(tfl.TileflowError, match="has no profile"):
        tfl.load(tmp_path / "run.nc")


def test_outputs_keep_labels_that_clash():
    g = tfl.Graph(tfl.target(tiles=2))
    x = g.input("x", np.ones((2, 32), "f2"))
    for name, mask in {
        "a": [[1, 1], [0, 0]],
        "b": [[0, 0], [1, 1]],
        "col": np.eye(2)[::-1],
    }.items():
        g.output(name, tfl.kernels.sparse_gradw(g, x, x, mask))
    outputs = g.plan().run()["outputs"]
    assert outputs["a"].dims == ("block", "row", "a_col")
    assert outputs["a"].block_row.values.tolist() == [0, 0]
    assert outputs["b"].b_block_row.values.tolist() == [1, 1]
    assert outputs["col"].col_block_col.values.tolist() == [1, 0]
    g.output("x", x.labelled(["i", "j"], {"i": [1, 2, 3]}))
    with pytest.raises(tfl.TileflowError, match="labels of the output 'x'"):
        g.plan()


THREADS = """
from concurrent.futures import ThreadPoolExecutor
import xarray as xr, tileflow as tfl

run = tfl.run("dropout", size=64, tiles=2, values=False)
xr.Dataset({"x": ("i", [1.0, 2.0])}).to_netcdf("input.nc")

def work(number):
    for _ in range(4):
        tfl.save(run, f"{number}.nc")
        xr.testing.assert_identical(tfl.load(f"{number}.nc"), run)
        tfl.build("dropout", "input.nc", tiles=1)

with ThreadPoolExecutor(4) as pool:
    list(pool.map(work, range(4)))
"""


def test_threads_use_netcdf_at_once(tmp_path):
    subprocess.run([sys.executable, "-c", THREADS], cwd=tmp_path, check=True)  # a race is a crash


def test_a_profile_is_compressed_in_netcdf(tmp_path):
    run = tfl.run("transformer", layers=2, width=64, heads=2, tiles=256, values=False)
    tfl.save(run, tmp_path / "run.nc")
    assert (tmp_path / "run.nc").stat().st_size < run["profile"].nbytes / 5
    assert (tfl.load(tmp_path / "run.nc")["profile/cycles"] == run["profile/cycles"]).all()
