"""No command replaces or changes a file that it reads."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from typer.testing import CliRunner

import tileflow as tfl
from tileflow.cli import app


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    data = xr.Dataset({"x": ("i", np.ones(8, "f4"))})
    data.to_netcdf(folder / "in.nc")
    data.to_zarr(folder / "in.zarr", zarr_format=2)
    tfl.save(tfl.run("dropout", size=8, tiles=1, values=False), folder / "run.zarr")
    tfl.sweep("dropout", size=8, tiles=[1], store=folder / "study.zarr")
    for store in folder / "run.zarr", folder / "study.zarr":
        np.save(store / "x.npy", np.ones(8))
        np.savez(store / "w.npz", a=np.eye(32), b=np.eye(32))
        (store / "chip.toml").write_text("tiles = 2")
        (store / "cases.csv").write_text("size\n8")
    (folder / "s.nc.points").write_text("size\n8")
    (folder / "machines.csv").write_text("target\nstudy.zarr/chip.toml")

    (folder / "link.nc").symlink_to("in.nc")
    (folder / "link.png").symlink_to("run.zarr/.zattrs")
    (folder / "x.npy").symlink_to("run.zarr/x.npy")
    (folder / "here").symlink_to(".")
    (folder / "view.zarr").mkdir()
    (folder / "view.zarr/x").symlink_to("../in.zarr/x")
    shutil.copy(folder / "in.zarr/.zgroup", folder / "view.zarr")
    return folder


@pytest.fixture(autouse=True)
def in_a_copy(originals, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(originals, tmp_path / "copy", symlinks=True))
    Path("hard.nc").hardlink_to("in.nc")


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    "words",
    [
        "run dropout --input in.nc --out in.nc",
        "run dropout --input x=in.zarr --out ./in.zarr/",
        "run dropout --input in.nc --out link.nc",
        "run dropout --input link.nc --out here/in.nc",
        "run dropout --input in.nc --out hard.nc",
        "run dropout --input in.zarr --out in.zarr/x/run.nc",
        "run dropout --input in.zarr --out in.zarr --lazy",
        "run dropout --input view.zarr --out in.zarr",
        "run dropout --input run.zarr/x.npy --out run.zarr",
        "run dropout --input x.npy --out run.zarr",
        "run dropout target=run.zarr/chip.toml --out run.zarr",
        "run gradw pattern=run.zarr/w.npz:a --out run.zarr",
        "sweep dropout --input in.nc --out in.nc",
        "sweep dropout --input study.zarr/x.npy --out study.zarr",
        "sweep dropout --cases study.zarr/cases.csv --out study.zarr",
        "sweep dropout --cases s.nc.points --out s.nc",
        "sweep dropout --cases machines.csv --out study.zarr",
        "sweep dropout target=gc2,study.zarr/chip.toml --out study.zarr",
        "sweep gradw pattern=study.zarr/w.npz:b --out study.zarr",
        "plot run.zarr --out link.png",
        "trace run.zarr --out run.zarr/zarr.json",
    ],
)
def test_a_command_is_refused(words):
    before = contents()
    run = CliRunner().invoke(app, words.split())
    assert run.exit_code == 2 and "which is being read" in run.stderr
    assert contents() == before


def test_a_sweep_in_python_is_refused():
    with pytest.raises(tfl.TileflowError, match="which is being read"):
        tfl.sweep("dropout", {"x": Path("study.zarr/x.npy")}, tiles=[1], store="study.zarr")


def test_a_name_that_is_only_alike_is_written():
    Path("float16").mkdir()
    for out in "in.zarr.nc", "float16/in.nc":
        words = f"run dropout dtype=float16 tiles=1 --no-values --input in.zarr --out {out}"
        assert CliRunner().invoke(app, words.split()).exit_code == 0
