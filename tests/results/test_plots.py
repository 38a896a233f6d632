import html
import itertools
import json
import zipfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot as plt
from matplotlib.colors import to_rgb
from matplotlib.text import Text

import tileflow as tfl
from support import simple
from tileflow.results.plots import canvas

RUN_VIEWS = ["phases", "timeline", "chip", "memory", "live", "traffic", "roofline", "mask"]
SWEEP_VIEWS = ["scaling", "efficiency", "phases"]
NAMES = ["<script>", 'a"b', "$x^$", "_under"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def study():
    return tfl.sweep("gradw", ipus=[1, 2, 4], tiles=2, batch=[64, 512], density=0.1)


@pytest.fixture(scope="module", params=[{"tiles": 4}, {}, {"ipus": 6, "tiles": 700}], ids=str)
def run(request):
    return tfl.run("gradw", method="amp", values=False, **request.param)


def drawn(figure):
    """The pixels, and each text that is drawn, with its box."""
    texts, draw = [], Text.draw

    def note(text, renderer):
        if text.get_visible() and text.get_text().strip():
            texts.append((text.get_text(), text.get_window_extent(renderer), text.get_rotation()))
        draw(text, renderer)

    figure.canvas.draw()
    figure.set_layout_engine("none")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", note)
        figure.canvas.draw()
    return np.array(figure.canvas.buffer_rgba()), texts


def assert_readable(figure):
    pixels, texts = drawn(figure)
    for (a, box, turn), (b, other, _) in itertools.combinations(texts, 2):
        assert turn % 90 or not box.padded(-1).overlaps(other), (a, b)
    for text, box, _ in texts:
        assert all(figure.bbox.padded(1).contains(*corner) for corner in box.corners()), text
    for ax in figure.get_axes():
        (left, low), (right, high) = ax.bbox.padded(-3).get_points().astype(int)
        assert pixels[::-1][low:high, left:right, :3].min() < 200


@pytest.mark.parametrize("view", RUN_VIEWS)
def test_a_view_of_a_run_is_readable_in_the_axes_given(run, view):
    figure, ax = plt.subplots(figsize=(7, 4), layout="constrained")
    assert getattr(run.tileflow.plot, view)(ax=ax) is ax
    assert ax.get_xlabel()
    assert_readable(figure)


def test_overviews_and_comparisons_are_readable(run, study):
    assert_readable(run.tileflow.plot())
    assert_readable(study.tileflow.plot())
    assert_readable(study.tileflow.plot.scaling("seconds", "batch").figure)
    other = tfl.run("conv", direction="all", values=False)
    assert_readable(run.tileflow.plot.compare(other).figure)
    assert_readable(run.tileflow.plot.roofline(other).figure)


def test_scaling_has_the_points_the_ideal_the_chips_and_the_misfits(study):
    ax = study.sel(batch=512).tileflow.plot.scaling()
    curve, ideal, _link_bound = ax.lines
    assert study.fits.sel(batch=512).values.tolist() == [False, True, True]
    np.testing.assert_array_equal(curve.get_xydata().T, [[1, 2, 4], study.speedup.sel(batch=512)])
    np.testing.assert_allclose(ideal.get_ydata(), [np.nan, 1, 2])
    assert ax.get_xlabel() == "IPUs"
    assert [label.get_text() for label in ax.get_xticklabels()] == ["1", "2", "4"]
    assert ax.collections[0].get_offsets().tolist() == [[1, 0]]


def uneven(names=("x",), sync=100):
    """Tile 0 computes for 600 cycles after the sync, and tile 1 for 300."""
    g = tfl.Graph(tfl.target(tiles=2, sync_cycles=sync, vertex_cycles=0, name=names[0]))
    for name in names:
        g.map_blocked(x := g.tensor(name, 2), [2])
        with g.compute_set(name) as step:
            for tile, slots in enumerate([100, 50]):
                step.add(simple("fill", lambda x: x.fill(1), slots, writes="x"), tile, x=x[tile])
        g.output(name, x)
    return g


def test_the_timeline_and_the_chip_show_what_each_tile_did():
    plot = uneven().plan().profile.tileflow.plot
    image = plot.timeline().images[0].get_array()
    sync, compute, wait = map(to_rgb, ("#CC79A7", "#0072B2", "#D4D4D4"))
    for row, expected in (0, [sync, compute, compute]), (-1, [sync, compute, wait]):
        np.testing.assert_allclose(image[row, [140, 145, 575]], expected, atol=1e-6)
    assert plot.chip().images[0].get_array().tolist() == [[600, 300]]
    assert plot.chip("wait").images[0].get_array().tolist() == [[0, 300]]


def test_the_diagnosis():
    assert uneven().plan().profile.tileflow.diagnosis() == (
        "Compute bounds this run, with 86% of its cycles, in 'x'. There 2 of 12 workers have work. "
        "Tile 0 is the slowest, busy for 600 cycles, or 1.33 times the mean. Tile 0 is the "
        "fullest, at 3% in 'x', and 80% of that is reserve."
    )
    assert uneven(sync=900).plan().profile.tileflow.diagnosis().startswith("Sync bounds")
    for words, fields in [
        ("Exchange on the chip", {"target.exchange_bandwidth": 0.01}),
        ("Exchange between chips", {"ipus": 2, "target.link_bandwidth": 1e6}),
    ]:
        slow = tfl.run("gradw", tiles=8, values=False, **fields)
        assert slow.tileflow.diagnosis().startswith(words)


def test_the_trace_has_each_tiles_phases(tmp_path):
    uneven().plan().profile.tileflow.trace(tmp_path / "t.json")
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    tracks = {e["args"]["name"]: e["tid"] for e in events if e["name"] == "thread_name"}
    spans = {
        name: [
            (e["name"], e["ts"], e["args"]["cycles"])
            for e in events
            if e["ph"] == "X" and e["tid"] == tid
        ]
        for name, tid in tracks.items()
    }
    assert spans == {
        "steps": [("x", 0, 700)],
        "tile 0": [("sync", 0, 100), ("compute", 0.075, 600)],
        "tile 1": [("sync", 0, 100), ("compute", 0.075, 300), ("wait", 0.302, 300)],
    }


def test_a_traces_slices_follow_one_another_to_the_end(run, tmp_path):
    with pytest.warns(match="of 4,200") if run["profile"].sizes["tile"] > 2048 else nullcontext():
        run.tileflow.trace(tmp_path / "t.json")
    ends = {}
    for event in json.loads((tmp_path / "t.json").read_text())["traceEvents"]:
        assert event["ph"] in "MXC" and {"name", "pid", "args"} <= event.keys()
        if event["ph"] == "X":
            track = event["pid"], event["tid"]
            assert round(event["ts"] * 1000) == ends.get(track, 0)
            ends[track] = round((event["ts"] + event["dur"]) * 1000)
    assert set(ends.values()) == {round(run["profile/seconds"].item() * 1e9)}


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_names_are_shown_as_typed(tmp_path, suffix):
    graph = uneven(NAMES)
    plan = graph.plan()
    tfl.save(plan.run(), tmp_path / f"run{suffix}")
    run = tfl.load(tmp_path / f"run{suffix}")
    assert sorted(run["outputs"].data_vars) == sorted(NAMES)
    for page in (x._repr_html_() for x in (plan, graph.target, graph.outputs["<script>"], run)):
        assert "<script>" not in page and "&lt;script&gt;" in page
    run.tileflow.trace(tmp_path / "t.json")
    traced = {e["name"] for e in json.loads((tmp_path / "t.json").read_text())["traceEvents"]}
    views = [getattr(run.tileflow.plot, view)() for view in ("phases", "timeline", "live")]
    pictures = [{text for text, *_ in drawn(ax.figure)[1]} for ax in (*views, plan.draw())]
    for texts in traced, *pictures, tfl.summary(run), html.unescape(plan._repr_html_()):
        assert all(name in texts for name in NAMES)


def test_looking_at_a_tensor_does_not_fix_its_mapping():
    g = tfl.Graph(tfl.target(tiles=4))
    x = g.tensor("x", (8, 2000))
    assert "the default" in x._repr_html_()
    g.map_blocked(x, (3, 1))
    assert all(words in x._repr_html_() for words in ("(8, 2,000)", "32.0 kB", "on 3 of 4 tiles"))


def test_the_drawing_has_an_edge_for_each_dependency():
    plan = tfl.build("gradw", tiles=3).plan()
    tasks = [task for key, task in plan.delayed().dask.items() if isinstance(key, tuple)]
    ax = plan.draw()
    edges = sum(len(lines.get_segments()) for lines in ax.collections)
    assert edges == sum(len(task.dependencies) for task in tasks) > 9
    assert_readable(ax.figure)
    with pytest.raises(tfl.TileflowError, match="too many to draw"):
        tfl.build("gradw").plan().draw(1)


def test_views_of_next_to_nothing():
    idle = tfl.Graph(tfl.target(tiles=1)).plan().run()
    empty = tfl.run("gradw", density=0, tiles=2)
    for view in RUN_VIEWS:
        assert_readable(getattr(empty.tileflow.plot, view)().figure)
    texts = {text for text, *_ in drawn(idle.tileflow.plot())[1]}
    assert {"no exchange", "no tensors"} <= texts
    misfits = tfl.sweep("gradw", tiles=[1, 2], batch=4096)
    assert "no point has a value" in {text for text, *_ in drawn(misfits.tileflow.plot())[1]}


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_stored_results_give_the_same_pictures(study, tmp_path, suffix):
    for result, views in (tfl.run("gradw", tiles=5), RUN_VIEWS), (study, SWEEP_VIEWS):
        tfl.save(result, path := tmp_path / f"{len(views)}{suffix}")
        for view in views:
            a, b = (getattr(x.tileflow.plot, view)().figure for x in (result, tfl.load(path)))
            np.testing.assert_array_equal(drawn(a)[0], drawn(b)[0])
            plt.close("all")


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_files_of_schema_version_1_open_whole(tmp_path, suffix):
    with zipfile.ZipFile(Path(__file__).with_name("schema-1.zip")) as archive:
        archive.extractall(tmp_path)
    run, sweep = (tfl.load(tmp_path / f"{name}{suffix}") for name in ("run", "sweep"))
    assert (run.tileflow.to_dense() == np.kron([[1, 0], [1, 1]], np.full((16, 16), 6))).all()
    assert sweep.fits.values.tolist() == [False, True, True]
    for result in run, sweep:
        assert tfl.summary(result).startswith("gradw")
        assert_readable(result.tileflow.plot())


def test_selections_are_drawn_by_label_or_refused(study):
    a, b = (x.tileflow.plot.phases().figure for x in (study, study.sortby("phase")))
    np.testing.assert_array_equal(drawn(a)[0], drawn(b)[0])
    profile = uneven("xy").plan().profile
    parts = profile.isel(tile=[1]), profile.isel(step=[0]), profile.sortby("phase")
    for part in *parts, study[["seconds"]], study.isel(batch=[]), study.sel(phase="sync"):
        with pytest.raises(tfl.TileflowError, match="select"):
            part.tileflow.plot.phases()


def test_runs_are_named_by_all_that_differs():
    a = tfl.run("gradw", values=False, tiles=8)
    b = tfl.run(
        "gradw", values=False, tiles=8, rows=512, cols=512, method="amp", **{"target.clock": 2e9}
    )
    words = " ".join(a.tileflow.plot.compare(b).get_xlabel().split())
    assert "A: rows=1024 cols=1024 method=vector target.clock=1325000000.0 B: rows=512" in words


def test_a_grid_of_machines_has_a_line_for_each_count_of_chips():
    ax = tfl.sweep("dropout", ipus=[1, 2], tiles=[2, 8]).tileflow.plot.scaling()
    assert [line.get_xdata().tolist() for line in ax.lines[:2]] == [[2, 8], [4, 16]]
    assert [label.get_text() for label in ax.get_xticklabels()] == ["2", "4", "8", "16"]


def test_long_names_lose_their_shared_scope_and_not_what_tells_them_apart():
    layer = "encoder/a rather long layer name/attention/"
    names = [layer + "query/matmul", layer + "value/matmul", "3 others"]
    assert canvas.short_names(names) == ["…/query/matmul", "…/value/matmul", "3 others"]
