import json
import os
import pickle
import struct
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from safetensors.numpy import save_file

import tileflow as tfl
from tileflow.arrays import read_inputs

X, Y = np.arange(6, dtype="f4").reshape(2, 3), np.ones((2, 3), "f4")
DATASET = xr.Dataset({"X": (("i", "j"), X), "y": (("i", "j"), Y)}, {"j": [7, 8, 9]})


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def total(inputs):
    return tfl.run("scaled-add", inputs, form="x+by", b=1, tiles=1)["outputs/out"]


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.npz", lambda name: np.savez(name, X=X, y=Y, notes=np.array([{}]))),
        ("a.safetensors", lambda name: save_file({"X": X, "y": Y.astype("i1")}, name)),
        ("A.NC", DATASET.to_netcdf),
        ("a.zarr", lambda name: DATASET.to_zarr(name, zarr_format=2)),
        ("b.zarr", lambda name: DATASET.to_zarr(name, zarr_format=3, consolidated=False)),
        ("c.zarr", lambda name: zarr.save_group(name, X=X, y=Y)),
    ],
)
def test_a_file_of_several_arrays(name, write):
    write(name)
    np.testing.assert_array_equal(out := total(name), X + 1)
    assert ("j" in out.coords) == (name.lower() in ("a.nc", "a.zarr", "b.zarr"))


def test_files_of_one_array():
    np.save("x.npy", X)
    zarr.save_array("ones.zarr", Y)
    for inputs in ["x.npy", "Y=ones.zarr"], {"x": "x.npy", "y": "ones.zarr"}:
        np.testing.assert_array_equal(total(inputs), X + 1)
    np.testing.assert_array_equal(tfl.run("dropout", "ones.zarr", keep=1)["outputs/out"], Y)
    for inputs, why in [
        ("ones.zarr", "write x=ones.zarr"),
        (["x.npy", "x=ones.zarr"], "x a second time"),
        ("z=x.npy", "unknown input 'z'"),
        (__file__, "must end in"),
    ]:
        with pytest.raises(tfl.TileflowError, match=why):
            total(inputs)


def test_bfloat16(tmp_path):
    header = json.dumps({"x": {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]}}).encode()
    content = struct.pack("<Q", len(header)) + header + struct.pack("<2H", 0x3FC0, 0xC120)
    (tmp_path / "x.safetensors").write_bytes(content)
    assert tfl.run("dropout", "x.safetensors", keep=1)["outputs/out"].values.tolist() == [1.5, -10]
    (tmp_path / "x.safetensors").write_bytes(content[:-1])
    with pytest.raises(tfl.TileflowError, match="cannot read"):
        tfl.run("dropout", "x.safetensors")


def test_nothing_is_unpickled(tmp_path):
    np.save("x.npy", np.array([{}]))
    zarr.save_array("x.zarr", X, zarr_format=2)
    meta = json.loads((path := tmp_path / "x.zarr/.zarray").read_text())
    path.write_text(json.dumps(meta | {"compressor": {"id": "pickle"}}))
    (tmp_path / "x.zarr/0.0").write_bytes(pickle.dumps(X))
    for name in "x.npy", "x.zarr":
        with pytest.raises(tfl.TileflowError, match="pickle"):
            tfl.run("dropout", name)
    with pytest.raises(tfl.TileflowError, match="pickle"):
        tfl.load("x.zarr")


def read(name):
    return read_inputs(name, ["x"])["x"]


@pytest.mark.parametrize("unlimited", [[], ["i"]])
@pytest.mark.parametrize("form", ["CLASSIC", "64BIT_OFFSET", "64BIT_DATA"])
def test_a_classic_netcdf_file_is_read_whole_or_not_at_all(tmp_path, form, unlimited):
    with netCDF4.Dataset("whole.nc", "w", format=f"NETCDF3_{form}") as file:
        file.createDimension("i", None if unlimited else 3)
        file.createVariable("i", "i2", ["i"])[:] = [7, 8, 9]
        file.createVariable("x", "f4", ["i"])[:] = [1, 2, 0]
    assert read("whole.nc").values.tolist() == [1, 2, 0]
    whole = (tmp_path / "whole.nc").read_bytes()
    for length in range(len(whole)):
        (tmp_path / "cut.nc").write_bytes(whole[:length])
        with pytest.raises(tfl.TileflowError, match="cannot read"):
            read("cut.nc")


def test_a_large_netcdf_file_that_lacks_its_second_half(tmp_path):
    xr.Dataset({"x": ("i", np.ones(10**5))}).to_netcdf("a.nc", format="NETCDF3_64BIT")
    os.truncate("a.nc", 400_000)
    with pytest.raises(tfl.TileflowError, match="cut short"):
        read("a.nc")


def write_with_zarr(dtype):
    group = zarr.open_group("a.zarr", mode="w", zarr_format=2)
    for name, values in {"x": [0, 5, 0], "i": [0, 1, 2]}.items():
        array = group.create_array(name, shape=(3,), chunks=(1,), dtype=dtype)
        array[:] = values
        array.attrs["_ARRAY_DIMENSIONS"] = ["i"]


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
def test_zarrs_default_fill_value_marks_nothing_as_missing(dtype):
    write_with_zarr(dtype)
    x = read("a.zarr")
    assert (x.values.tolist(), x.i.values.tolist(), x.dtype) == ([0, 5, 0], [0, 1, 2], dtype)


@pytest.mark.parametrize(
    "encoding", [{"_FillValue": -99}, {"_FillValue": 0, "scale_factor": 0.5, "dtype": "i2"}]
)
def test_values_that_xarray_marked_as_missing_are_pointed_out(encoding):
    data = xr.Dataset({"x": ("i", [1.5, np.nan])})
    data.to_zarr("a.zarr", zarr_format=2, encoding={"x": encoding})
    with pytest.warns(tfl.TileflowWarning, match="read as NaN"):
        np.testing.assert_array_equal(read("a.zarr"), [1.5, np.nan])


@pytest.mark.parametrize(
    ("options", "chunk"),
    [
        ({"zarr_format": 2, "compressors": {"id": "blosc"}}, "0.0"),
        ({"zarr_format": 3, "compressors": zarr.codecs.BloscCodec()}, "c/0/0"),
    ],
)
def test_a_zarr_chunk_that_is_cut_short(options, chunk):
    zarr.create_array("x.zarr", shape=X.shape, dtype=X.dtype, **options)[:] = X
    np.testing.assert_array_equal(read("x.zarr"), X)
    os.truncate(path := Path("x.zarr", chunk), path.stat().st_size - 3)
    with pytest.raises(tfl.TileflowError, match="is cut short"):
        read("x.zarr")
