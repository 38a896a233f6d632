"""Files that the releases wrote, under today's schema and under two that are yet to come."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from matplotlib import pyplot as plt

import tileflow as tfl
from tileflow.results import journals, migrations, points, profiles
from tileflow.results.migrations import Migration
from tileflow.sweeps.stores import Store

ARCHIVES = sorted(Path(__file__).parent.glob("schema-*.zip"))
RUNS = ["planned", "repeating"]
SWEEPS = ["measured", "narrowed", "interrupted", "killed"]


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda archive: archive.stem)
def released(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with zipfile.ZipFile(request.param) as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture(params=[".nc", ".zarr"])
def stored(request, released, tmp_path):
    """Gives a copy of the released result of some name, with its journal."""

    def copy(name):
        for path in released.glob(f"{name}{request.param}*"):
            (shutil.copytree if path.is_dir() else shutil.copy)(path, tmp_path / path.name)
        return tmp_path / f"{name}{request.param}"

    return copy


def add_to_profile(profile):
    steps = profile.sizes["step"]
    categories = [*profile.category.values, "spare"]
    profile = profile.reindex(category=categories, fill_value=0)
    profile["joules"] = "step", np.full(steps, np.nan)
    return profile.assign_coords(remark=("step", [""] * steps))


def add_to_sweep(sweep):
    return sweep.assign(joules=xr.full_like(sweep["seconds"], np.nan))


def rename_in_record(record):
    return {"work" if name == "flops" else name: value for name, value in record.items()}


def move_on(monkeypatch):
    """The next schema adds a variable, a coordinate and a category. The one after it renames."""
    later = [
        Migration(profile=add_to_profile, sweep=add_to_sweep),
        Migration(
            run=lambda run: run.copy().assign({"notes": xr.DataTree()}),
            sweep=lambda sweep: sweep.rename(flops="work"),
            record=rename_in_record,
        ),
    ]
    monkeypatch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, *later])
    monkeypatch.setitem(profiles.SCHEMA, "joules", ("step", "J", "energy"))
    monkeypatch.setattr(profiles, "CATEGORIES", (*profiles.CATEGORIES, "spare"))
    numbers = rename_in_record(points.NUMBERS) | {"joules": ("J", "energy")}
    monkeypatch.setattr(points, "NUMBERS", numbers)
    monkeypatch.setattr(points, "RESERVED", points.RESERVED | {*numbers})


def assert_holds(loaded, original):
    """Every value and attribute of the original is there, under the same labels."""
    for name, array in original.data_vars.items():
        kept = loaded[name].sel(
            {dim: array[dim] for dim in ("category", "phase") if dim in array.dims}
        )
        np.testing.assert_array_equal(kept, array)
        assert kept.dims == array.dims and kept.attrs.items() >= array.attrs.items()
    for name in original.coords.keys() - {"category", "phase"}:
        np.testing.assert_array_equal(loaded[name], original[name])
    assert all(loaded.attrs[k] == v for k, v in original.attrs.items() if k != "schema_version")


def outline(group):
    """What the schema fixes."""
    labels = {dim: group[dim].values.tolist() for dim in ("phase", "category") if dim in group.dims}
    return {name: x.dims for name, x in group.variables.items()}, labels, {*group.attrs}


@pytest.mark.parametrize("name", RUNS)
def test_a_run_opens_whole(stored, name):
    run = tfl.load(path := stored(name))
    with xr.open_datatree(path) as original:
        assert_holds(run["profile"].to_dataset(), original["profile"].to_dataset())
        assert run.attrs["parameters"] == original.attrs["parameters"]
    assert "cycles" in tfl.summary(run)
    if name == "repeating":
        assert run["outputs/twice x"].values.tolist() == [0, 2, 4, 6]
        assert run["profile/count"].max() == 3


@pytest.mark.parametrize("name", RUNS)
def test_a_run_can_be_drawn_diagnosed_and_traced(stored, name, tmp_path):
    run = tfl.load(stored(name))
    assert len(run.tileflow.plot().get_axes()) >= 6
    plt.close("all")
    assert "bounds this run" in run.tileflow.diagnosis()
    run.tileflow.trace(tmp_path / "trace.json")
    assert json.loads((tmp_path / "trace.json").read_text("utf-8"))["traceEvents"]


def test_a_sweep_can_be_drawn(stored):
    ax = tfl.load(stored("narrowed")).tileflow.plot.scaling("seconds")
    assert np.isfinite(ax.lines[0].get_ydata()).all()
    plt.close("all")


def test_a_run_of_schema_1_has_no_scopes_and_one_clock(stored):
    with xr.open_dataset(path := stored("planned")) as original:
        if original.attrs["schema_version"] > 1:
            pytest.skip("it has its own")
    profile = tfl.load(path)["profile"].to_dataset()
    assert {*profile.scope.values, *profile.operation.values, *profile.codelet.values} == {""}
    assert profile.attrs["tiles_per_clock"] == 4


def test_a_finished_sweep_opens_whole(stored):
    sweep = tfl.load(path := stored("measured"))
    with xr.open_dataset(path) as original:
        assert_holds(sweep, original)
    assert sweep.status.values.tolist() == [["done", "failed"], ["does not fit", "failed"]]
    assert sweep.answer[0, 0] == 42 and "4 points" in tfl.summary(sweep)


def test_an_unfinished_sweep_has_the_points_of_its_journal(stored):
    with xr.open_dataset(path := stored("killed")) as snapshot:
        assert not snapshot.fits.any()
    assert tfl.load(path).fits.sum() == 2


def test_speed_ups_that_were_stored_against_the_wrong_baseline_are_dropped(stored):
    sweep = tfl.load(stored("interrupted"))
    assert sweep.status.values.tolist() == ["pending", "done", "done", "pending"]
    assert sweep.speedup.isnull().all() and sweep.total_cycles.notnull().sum() == 2


def test_every_change_to_the_schema_has_its_migration(stored):
    old, new = tfl.load(stored("repeating")), tfl.run("dropout", size=8, tiles=2)
    assert outline(old["profile"].to_dataset()) == outline(new["profile"].to_dataset())
    assert {*old.attrs} == {*new.attrs} and {*old.children} == {*new.children}
    assert old.attrs["schema_version"] == new.attrs["schema_version"]

    options = {"cases": {"a": {"size": 8}}, "tiles": [1], "measure": lambda run: {"answer": 1}}
    old, new = tfl.load(stored("measured")), tfl.sweep("dropout", values=True, **options)
    assert outline(old) == outline(new)
    assert points.study_of(old).keys() == points.study_of(new).keys()


@pytest.mark.parametrize("name", RUNS)
def test_a_later_schema_opens_a_run(stored, name, monkeypatch):
    today = tfl.load(path := stored(name))
    summary = tfl.summary(today)
    move_on(monkeypatch)
    run = tfl.load(path)
    assert run.attrs["schema_version"] == today.attrs["schema_version"] + 2
    for group in "profile", "outputs":
        assert_holds(run[group].to_dataset(), today[group].to_dataset())
    profile = run["profile"]
    assert profile["joules"].isnull().all() and (profile["remark"] == "").all()
    assert (profile["memory_bytes"].sel(category="spare") == 0).all() and "notes" in run.children
    assert tfl.summary(run) == summary
    tfl.save(run, path)  # and it is not migrated a second time
    xr.testing.assert_identical(tfl.load(path), run)


@pytest.mark.parametrize("name", SWEEPS)
def test_a_later_schema_opens_a_sweep(stored, name, monkeypatch):
    today = tfl.load(path := stored(name))
    move_on(monkeypatch)
    sweep = tfl.load(path)
    assert_holds(sweep, today.rename(flops="work"))
    assert sweep.joules.isnull().all() and "flops" not in sweep
    assert tfl.summary(sweep) == tfl.summary(today)


def test_a_later_schema_resumes_a_sweep_in_the_same_journal(stored, monkeypatch):
    today = tfl.load(path := stored("killed"))
    move_on(monkeypatch)
    keys = today.key.values.tolist()
    with Store(path, tfl.load(path)) as store:
        assert [store.has(key) for key in keys] == today.fits.values.tolist()
        store.open()
        key = next(key for key in keys if not store.has(key))
        store.add(key, {"status": "done", "work": 7, "joules": 3})
        assert journals.read_journal(path)[key]["joules"] == 3
    resumed = tfl.load(path)
    assert resumed.fits.sum() == 3 and resumed.work[keys.index(key)] == 7
    np.testing.assert_array_equal(resumed.work[today.fits], today.flops[today.fits])


def test_a_later_schema_extends_a_sweep_and_computes_only_the_new_points(tmp_path, monkeypatch):
    store, seen = tmp_path / "study.nc", []
    before = tfl.sweep("gradw", tiles=[4, 8], rows=64, cols=64, store=store)
    tfl.sweep("gradw", tiles=[4], rows=64, cols=64, store=store)  # 8 is now only in the journal
    success = points.success
    with monkeypatch.context() as later:
        move_on(later)
        later.delitem(profiles.SCHEMA, "joules")  # today's planner makes the new point
        later.setattr(profiles, "CATEGORIES", profiles.CATEGORIES[:-1])
        later.setattr(points, "success", lambda *x: rename_in_record(success(*x)) | {"joules": 1})
        tfl.sweep("gradw", tiles=[4, 8, 16], rows=64, cols=64, store=store, progress=seen.append)
        after = tfl.load(store)
    assert len(seen) == 1 and (after.work == before.flops[0].item()).all()
    np.testing.assert_array_equal(after.joules, [np.nan, np.nan, 1])


def test_sweeping_into_a_released_store_keeps_its_points(stored):
    old = journals.read_journal(path := stored("narrowed"))
    assert tfl.sweep("dropout", tiles=[2, 3], store=path).fits.all()
    kept = journals.read_journal(path)
    assert len(old) == 3
    assert all(kept[key]["total_cycles"] == old[key]["total_cycles"] for key in old)


def test_a_journal_of_a_newer_schema_is_refused_and_kept(stored):
    journal = journals.journal_of(path := stored("killed"))
    with journal.open("a") as file:
        file.write("\n" + json.dumps({"schema_version": 99, "key": {"status": "done"}}))
    content = journal.read_bytes()
    with pytest.raises(tfl.TileflowError, match="schema version 99"):
        tfl.sweep("dropout", tiles=[1], store=path)
    assert journal.read_bytes() == content


def test_damage_is_still_told_from_age(stored, monkeypatch):
    tfl.save(tfl.load(path := stored("planned")).drop_nodes("profile"), path)
    move_on(monkeypatch)
    with pytest.raises(tfl.TileflowError, match="damaged: it has no profile"):
        tfl.load(path)
