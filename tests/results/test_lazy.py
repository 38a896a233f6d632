"""A small program's profile in each of the forms that larger ones take, against plain arrays."""

import copy
import json
import pickle

import numpy as np
import pytest
import xarray as xr
from matplotlib import pyplot as plt

import tileflow as tfl
from support import simple
from tileflow.folded import Folded, Lifetimes
from tileflow.results import lazy, points

FILL = simple("fill", lambda x: x.fill(1), 50, writes="x")


def program(steps=9, tiles=3, ipus=2):
    """Steps that fill a tensor each, on some tiles of each chip, and then a copy between chips."""
    g = tfl.Graph(tfl.target(tiles=tiles, ipus=ipus))
    for k in range(steps):
        g.map(x := g.tensor("x", 4 + k % 3), tile := k % (2 * tiles))
        with g.compute_set(f"fill {k}") as step:
            step.add(FILL, tile, x=x)
    g.map(y := g.tensor("y", x.shape), tile + tiles if tile < tiles else 0)
    g.copy(x, y)
    g.output("y", y)
    return g


@pytest.fixture(scope="module")
def plain():
    return program().plan().run()


def use_form(monkeypatch, form):
    monkeypatch.setattr(lazy, "MOST_EAGER_VALUES", 0)
    if form == "chunked":
        monkeypatch.setattr(lazy, "MOST_PLAIN_TILE_STEPS", 20)
        monkeypatch.setattr(lazy, "CHUNK_VALUES", 64)
        monkeypatch.setattr(lazy, "CHUNK_WIDTH", 4)


@pytest.fixture(params=["lazy", "chunked"])
def run(request, plain, monkeypatch):
    use_form(monkeypatch, request.param)
    return program().plan().run()


@pytest.fixture
def large(plain, monkeypatch):
    use_form(monkeypatch, "chunked")
    return program().plan().run()


@pytest.fixture
def expansions(monkeypatch):
    """The size of everything that is expanded from now on."""
    sizes = []

    def noting(method):
        def expand(*args):
            sizes.append((values := method(*args)).size)
            return values

        return expand

    for kind in Folded, Lifetimes:
        for name in "expanded", "select":
            monkeypatch.setattr(kind, name, noting(getattr(kind, name)))
    return sizes


def assign(array, key):
    array[key] = -1


def write_to_a_slice(p):
    part = p.cycles.isel(tile=1)
    part.values[0] = 7
    return part


def write_to_a_copy(p):
    part = p.cycles.isel(tile=[1, 2])
    p.cycles[:] = 3
    part[0] = 7
    return part


def copy_between_writes(p):
    p.cycles[0] = 1
    other = copy.deepcopy(p.cycles)
    p.cycles[1] = 2
    other.values[2] = 3
    return other


def add_in_place(p):
    p["cycles"] += 1
    p.cycles.loc[{"phase": "wait"}] *= 2


POINTS = {"step": xr.DataArray([0, 3], dims="k"), "tile": xr.DataArray([5, 3], dims="k")}
USES = {
    "item": lambda p: xr.DataArray(p.cycles[3, 3, 2].item()),
    "idxmax": lambda p: p.tile_bytes.idxmax("tile"),
    "arithmetic": lambda p: np.sqrt(p.slots) * p.busy_workers,
    "lists": lambda p: p.cycles.isel(step=[4, 0, 4], phase=[3, 1])[:, ::-2],
    "nothing": lambda p: p.cycles.isel(step=[], tile=slice(0)),
    "points": lambda p: p.cycles.isel(POINTS),
    "transpose": lambda p: p.cycles.T[1],
    "reindex": lambda p: p.live_bytes.reindex(step=[1, 99]),
    "pickle": lambda p: pickle.loads(pickle.dumps(p)).slots,
    "assign": lambda p: assign(p.cycles, (0, 1)),
    "assign to lists": lambda p: assign(p.cycles, {"tile": [0, 2]}),
    "assign to points": lambda p: assign(p.cycles, POINTS),
    "assign to values": lambda p: assign(p.cycles.values, 2),
    "assign to a view": lambda p: assign(p.cycles[1], 2),
    "assign to a shallow copy": lambda p: assign(p.copy().cycles, 2),
    "write to a slice": lambda p: write_to_a_slice(p.copy(deep=True)),
    "write to a copy": write_to_a_copy,
    "copy between writes": copy_between_writes,
    "add in place": add_in_place,
}


@pytest.mark.parametrize("use", USES)
def test_lazy_variables_act_as_numpy_ones(use, monkeypatch):
    expected = program().plan().profile
    use_form(monkeypatch, "lazy")
    profile = program().plan().profile
    assert lazy.source_of(profile.cycles.variable) and not lazy.source_of(expected.cycles.variable)
    answer, expected_answer = USES[use](profile), USES[use](expected)
    if expected_answer is not None:
        xr.testing.assert_identical(answer, expected_answer)
    xr.testing.assert_identical(profile, expected)


def test_a_selection_expands_only_itself(run, plain, expansions):
    part = run["profile/slots"].isel(step=3, tile=3)
    xr.testing.assert_identical(part.compute(), plain["profile/slots"].isel(step=3, tile=3))
    assert max(expansions) == 6


def test_a_reduction_of_a_large_variable_takes_a_chunk_at_a_time(large, expansions):
    totals = large["profile/cycles"].sum(["step", "phase"]).values
    assert (totals == large["profile/total_cycles"].item()).all()
    assert max(expansions) <= 64 < sum(expansions)


def test_views_expand_nothing_and_show_the_same(run, plain, expansions, tmp_path):
    def views(result):
        figure = result.tileflow.plot()
        figure.canvas.draw()
        pixels = bytes(figure.canvas.buffer_rgba())
        marks = [line.get_xydata().tolist() for line in result.tileflow.plot.roofline().lines]
        result.tileflow.plot.compare(result)
        plt.close("all")
        return tfl.summary(result), points.success(result, {}, []), marks, pixels

    assert views(run) == views(plain)
    assert "fill 3" in program().plan()._repr_html_() and "cycles" in repr(run)
    assert not any(expansions)
    for name, result in ("a.json", run), ("b.json", plain):
        result.tileflow.trace(tmp_path / name, tiles=[4])
    assert (tmp_path / "a.json").read_text() == (tmp_path / "b.json").read_text()
    assert max(expansions) == 10 * 4  # one tile's phases


def test_a_changed_or_reordered_variable_is_not_taken_for_the_planned_one(run):
    profile = run["profile"].to_dataset()
    backwards = profile.tile_bytes.variable[:, ::-1]
    reordered = profile.assign(tile_bytes=backwards).tileflow.plot.chip("tile_bytes")
    drawn = reordered.images[0].get_array().compressed()
    assert drawn.tolist() == backwards.max("step").values.tolist() != drawn[::-1].tolist()
    plt.close("all")
    assert "Tile 4 is the fullest" not in profile.tileflow.diagnosis()
    profile.tile_bytes[2, 4] = 10**6
    assert "Tile 4 is the fullest" in profile.tileflow.diagnosis()


@pytest.mark.parametrize("name", ["run.nc", "run.zarr"])
def test_a_run_that_a_release_could_hold_is_stored_plain(plain, monkeypatch, tmp_path, name):
    use_form(monkeypatch, "lazy")
    tfl.save(run := program().plan().run(), tmp_path / name)
    assert lazy.source_of(run["profile/cycles"].variable)  # saving left nothing expanded
    with xr.open_datatree(tmp_path / name) as stored:
        xr.testing.assert_identical(stored["profile"], plain["profile"])


@pytest.mark.parametrize("name", ["run.nc", "run.zarr"])
def test_a_large_run_is_stored_folded(large, plain, expansions, tmp_path, name):
    tfl.save(large, tmp_path / name)
    loaded = tfl.load(tmp_path / name)
    assert tfl.summary(loaded) == tfl.summary(plain) and not any(expansions)
    xr.testing.assert_identical(loaded["profile"].compute(), plain["profile"])
    with xr.open_dataset(tmp_path / name, group="profile") as stored:  # as the manual describes
        assert "cycles" not in stored and "cycles" in json.loads(stored.attrs["folded"])
        in_step = stored["cycles.rows"].values[stored["cycles.index"].values[3]].reshape(-1, 4)
    np.testing.assert_array_equal(in_step, plain["profile/cycles"][3])


@pytest.mark.parametrize("name", ["run.nc", "run.zarr"])
@pytest.mark.parametrize(
    "change",
    [
        lambda p: p.assign({"cycles": 2 * p.cycles, "my own": p.slots.T > 0}),
        lambda p: p.isel(tile=slice(1, 6)),
        lambda p: p.isel(step=slice(3, 6)),
    ],
    ids=["changed", "still large", "now small"],
)
def test_a_large_run_is_stored_as_it_now_is(large, plain, tmp_path, name, change):
    large["profile"] = xr.DataTree(change(large["profile"].to_dataset()))
    tfl.save(large, tmp_path / name)
    loaded = tfl.load(tmp_path / name)["profile"].to_dataset()
    xr.testing.assert_identical(loaded.compute(), change(plain["profile"].to_dataset()))


def test_plain_xarray_writes_part_of_a_large_profile(large, plain, tmp_path):
    large["profile/cycles"].isel(step=3).to_netcdf(tmp_path / "part.nc")
    stored = xr.load_dataarray(tmp_path / "part.nc")
    np.testing.assert_array_equal(stored, plain["profile/cycles"][3])


def test_damaged_folded_files_and_bare_profiles_are_refused(large, tmp_path):
    tfl.save(large, tmp_path / "run.nc")
    with xr.open_datatree(tmp_path / "run.nc") as stored:
        stored.load()
    stored["profile/cycles.index"][0, 0] = -1
    stored.to_netcdf(tmp_path / "run.nc")
    with pytest.raises(tfl.TileflowError, match=r"cycles\.index is damaged"):
        tfl.load(tmp_path / "run.nc")
    del stored["profile"]["cycles.rows"]
    stored.to_netcdf(tmp_path / "run.nc")
    with pytest.raises(tfl.TileflowError, match=r"cycles\.rows is missing"):
        tfl.load(tmp_path / "run.nc")
    with pytest.raises(tfl.TileflowError, match="only as part of its run"):
        tfl.save(large["profile"].to_dataset(), tmp_path / "profile.nc")
    assert [path.name for path in tmp_path.iterdir()] == ["run.nc"]


def test_the_size_decides_the_form():
    def cycles(steps):
        source = Folded(np.ones((1, 1024, 4), int), np.zeros((steps, 64), int))
        return lazy.variable(["step", "tile", "phase"], source, {}, 2**16)

    assert cycles(1024).chunks is None and cycles(1024)[5, 5, 0].item() == 1
    assert cycles(1025).chunks is not None


def test_a_summary_and_the_live_tensors_fold_what_repeats():
    g = program(steps=70)
    for layer in range(1000):
        g.record("product", parts=4 if layer else 2)
    short = tfl.summary(g.plan().run(values=False))
    assert "product: parts=2\n" in short and "product_2 and 998 like it: parts=4\n" in short
    for layer in range(100):
        g.record("sum", parts=layer)
    plan = g.plan()
    assert "and 93 more, in the attribute 'choices'" in repr(plan)
    assert len(repr(plan).splitlines()) < 25
    legend = plan.profile.tileflow.plot.live().get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["y", "x (70 tensors)"]
    plt.close("all")
