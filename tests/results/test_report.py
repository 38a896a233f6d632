"""The report as a file: what it holds, what it refuses, and how it keeps small."""

import base64
import json
import re
import zlib

import numpy as np
import pytest
import xarray as xr
from typer.testing import CliRunner

import tileflow as tfl
from tileflow.cli import app
from tileflow.folded import Folded
from tileflow.results.report import contents, html_file
from tileflow.results.report.packing import TileVariable, packed


@pytest.fixture(scope="module")
def run():
    return tfl.run("gradw", tiles=64, rows=512, cols=512, batch=64, values=False)


def unpacked(array):
    dtype = np.dtype(array["dtype"]).newbyteorder("<")
    planes = np.frombuffer(zlib.decompress(base64.b64decode(array["deflated"])), np.uint8)
    return np.frombuffer(planes.reshape(dtype.itemsize, -1).T.tobytes(), dtype)


def runs_in(path):
    return json.loads(re.search('<script id="runs".*?>(.*?)</script>', path.read_text("utf-8"))[1])


def command(*words):
    return CliRunner().invoke(app, ["report", *map(str, words)])


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([], "uint8"),
        ([True, False], "uint8"),
        ([0, 256], "uint16"),
        ([2**32 - 1, 7.0], "uint32"),
        ([2**32, 1], "float64"),
        ([-1, 3], "float64"),
        ([0.5, np.nan, np.inf], "float64"),
    ],
)
def test_arrays_are_packed_without_loss_in_the_smallest_type(values, dtype):
    assert packed(values)["dtype"] == dtype
    np.testing.assert_array_equal(unpacked(packed(values)), values)


def test_equal_rows_are_stored_once():
    values = np.array([[1, 2, 1, 2], [3, 4, 1, 2]])
    stored = TileVariable("cycles", Folded.viewing(values, chips=2)).as_json
    assert unpacked(stored["rows"]).tolist() == [1, 2, 3, 4]
    assert unpacked(stored["index"]).tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize(("is_peak", "bins"), [(False, [2, 20, 7]), (True, [3, 30, 7])])
def test_a_coarsened_variable_has_the_means_or_the_peaks_of_neighbours(is_peak, bins):
    variable = TileVariable("x", Folded.viewing(np.array([[1, 3, 10, 30, 7]]), 1), is_peak)
    assert unpacked(variable.coarsened().as_json["rows"]).tolist() == bins


def test_a_report_is_coarsened_only_to_keep_to_its_size(run, tmp_path, monkeypatch):
    run.tileflow.report(whole := tmp_path / "whole.html")
    assert whole.stat().st_size < 20e6
    assert runs_in(whole)[0]["coarsened"] == []

    monkeypatch.setattr(html_file, "MOST_BYTES", whole.stat().st_size - 1)
    run.tileflow.report(small := tmp_path / "small.html")
    assert small.stat().st_size < whole.stat().st_size
    assert "neighbouring tiles" in runs_in(small)[0]["coarsened"][0]
    assert runs_in(small)[0]["steps"] == runs_in(whole)[0]["steps"]


def test_a_report_that_cannot_keep_to_its_size_warns(run, tmp_path, monkeypatch):
    monkeypatch.setattr(html_file, "MOST_BYTES", 1000)
    with pytest.warns(tfl.TileflowWarning, match="even with one value for a chip"):
        run.tileflow.report(tmp_path / "report.html")


def test_the_command_compares_two_stored_runs(run, tmp_path):
    a, b, out = (tmp_path / name for name in ("a.nc", "b.zarr", "report.html"))
    tfl.save(run, a)
    tfl.save(run, b)
    assert command(a, b, "--out", out).exit_code == 0
    assert [each["label"] for each in runs_in(out)] == ["A: a.nc", "B: b.zarr"]
    assert "one run or compares two, not 3" in command(a, a, a, "--out", out).output


def test_the_command_never_replaces_its_input(run, tmp_path):
    tfl.save(run, stored := tmp_path / "run.nc")
    before = stored.read_bytes()
    (link := tmp_path / "link.html").symlink_to(stored)
    for out in stored, link:
        refused = command(stored, "--out", out)
        assert refused.exit_code == 2 and "which is being read" in refused.output
    assert stored.read_bytes() == before


def test_wrong_input_is_refused_and_leaves_the_earlier_report(run, tmp_path):
    (out := tmp_path / "report.html").write_text("earlier")
    sweep = tfl.sweep("gradw", tiles=[4], rows=64, cols=64, batch=16)
    for other, words in [
        (sweep, "a run, not a sweep"),
        (xr.Dataset(), "not a tileflow run"),
        (run["profile"].to_dataset().isel(tile=[0]), "not a selection"),
        ("b.nc", "a run or a profile, not a str"),
    ]:
        with pytest.raises(tfl.TileflowError, match=words):
            run.tileflow.report(out, other)
    with pytest.raises(tfl.TileflowError, match=r"must end in \.html"):
        run.tileflow.report(tmp_path / "report.nc")
    with pytest.raises(tfl.TileflowError, match="cannot write"):
        run.tileflow.report(tmp_path / "missing" / "report.html")
    assert [*tmp_path.iterdir()] == [out] and out.read_text() == "earlier"


def test_each_setting_is_listed_once_and_in_a_few_words(run):
    settings = dict(contents._summary(run, run["profile"].to_dataset())["settings"])
    assert settings["tiles"] == "64" and "target.tiles" not in settings
    assert max(map(len, settings.values())) < 30 and "None" not in settings.values()
