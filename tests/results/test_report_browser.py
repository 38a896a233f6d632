"""The report in Chromium. Its numbers are held against plain xarray sums of the profile."""

import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tileflow as tfl
from support import simple
from tileflow.results import pipelines
from tileflow.results.report import html_file

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
PATIENCE_MS = 60_000
# A slash would divide a scope in two, so only the tensor's name has a closing tag.
SCOPE, TENSOR = "<b>&lt;<a href='x'>%{x}$", "</script><b>x"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on the PATH"),
]


@pytest.fixture(scope="module")
def browser():
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # root cannot use Chromium's sandbox
    expect.set_options(timeout=PATIENCE_MS)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=CHROMIUM, args=QUIET, chromium_sandbox=not is_root
        )


@pytest.fixture
def open_report(browser, tmp_path):
    """Writes and opens a report. The test fails if it logs anything, or asks for another file."""
    page = browser.new_page(viewport={"width": 1400, "height": 900}, offline=True)
    page.set_default_timeout(PATIENCE_MS)
    path, complaints, requests = tmp_path / "report.html", [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error.stack))
    page.on("request", lambda request: requests.append(request.url))

    def opened(run, other=None):
        run.tileflow.report(path, other)
        page.goto(path.as_uri())
        page.wait_for_selector("body[aria-busy=false]")
        return Reader(page)

    yield opened
    page.close()
    assert complaints == []
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]


class Reader:
    """What a person does with the page, and reads from it."""

    def __init__(self, page):
        self.page = page

    def after(self, action):
        """Do something that changes the selection, and wait until the panels show it."""
        before = self.page.get_attribute("body", "data-shown")
        action()
        self.page.wait_for_function("before => document.body.dataset.shown !== before", arg=before)

    def press(self, panel, name):
        self.after(self.page.locator(panel).get_by_text(name, exact=True).first.click)

    def point_at(self, chart, across, down):
        """Move the mouse to shares of the width and height of a chart's last plotting area."""
        area = self.page.locator(f"{chart} .nsewdrag").last
        area.scroll_into_view_if_needed()
        box = area.bounding_box()
        place = box["x"] + across * box["width"], box["y"] + down * box["height"]
        self.page.mouse.move(*place)
        return place

    def click_at(self, chart, across, down):
        self.after(lambda: self.page.mouse.click(*self.point_at(chart, across, down)))

    def texts(self, selector):
        return self.page.locator(selector).all_text_contents()

    def figures(self):
        return dict(zip(self.texts("#figures dt"), self.texts("#figures dd"), strict=True))

    def column(self, table, number):
        """A table's column, by the names in its first."""
        names, cells = (self.texts(f"{table} td:nth-child({k + 1})") for k in (0, number))
        return dict(zip(names, cells, strict=True))


def network(blocks=2, rows=32):
    graph = tfl.Graph(tfl.target("gc200", tiles=16))
    x = graph.input(TENSOR, np.ones((rows, 64), np.float16), resident=True)
    for number in range(blocks):
        with graph.scope(SCOPE), graph.scope(f"block {number}"):
            w = graph.input("w", np.full((64, 64), 0.3, np.float16), resident=True)
            x = tfl.kernels.relu(graph, x @ w)
    graph.output("y", x)
    return graph.plan()


def counts(array):
    """A variable of one dimension, as the page writes it."""
    return {label: f"{value:,}" for label, value in array.to_series().items()}


def test_a_reader_drills_from_the_network_to_a_tile(open_report):
    run = network().run("sync", errors=True)
    profile, reader = run["profile"].to_dataset(), open_report(run)
    assert reader.figures()["Cycles"] == f"{profile.total_cycles.item():,}"
    assert reader.texts("#diagnosis") == [run.tileflow.diagnosis()]
    assert len(reader.column("#errors-table", 1)) == 4

    reader.click_at("#breakdown-chart", 0.5, 0.5)
    reader.press("#tree", "block 1")
    reader.press("#breakdown-table", "matmul")
    is_layer = (profile.scope == f"{SCOPE}/block 1") & (profile.operation == "matmul")
    layer = profile.isel(step=is_layer.values)
    assert reader.figures()["Cycles"] == f"{layer.cycles.sel(tile=0).sum().item():,}"
    estimated = run.tileflow.layers().estimated_share[2].item()
    assert reader.figures()["Estimated"] == f"{estimated:.1%}"
    (error,) = reader.column("#errors-table", 1).values()
    assert float(error) == pytest.approx(run["errors"].relative_error[2].item(), rel=0.01)

    reader.click_at("#tile-map", 2.5 / 4, 1.5 / 4)  # the map has four rows of four
    assert reader.texts("#breadcrumbs > *") == ["network", SCOPE, "block 1", "matmul", "tile 6"]
    assert reader.column("#tile-phases", 1) == counts(layer.cycles.sel(tile=6).sum("step"))
    memory = profile.memory_bytes.sel(tile=6)
    assert reader.column("#tile-memory", 1) == counts(memory) | {
        "total": f"{memory.sum().item():,}"
    }
    live = layer.live_bytes.isel(step=layer.tile_bytes.max("tile").values.argmax())
    assert sorted(reader.texts("#tensors td:first-child")) == sorted(live.tensor.values[live > 0])

    reader.after(reader.page.go_back)
    assert reader.texts("#breadcrumbs > *")[-1] == "matmul"
    reader.click_at("#timeline-chart", 0.05, 9.5 / 16)
    assert reader.texts("#breadcrumbs > *")[-2:] == [layer.step_name[0].item(), "tile 9"]
    assert reader.column("#tile-phases", 1) == counts(layer.cycles.isel(step=0, tile=9))


def test_names_stay_text_in_both_schemes(open_report):
    plan = network()
    reader = open_report(plan.profile, plan.profile)
    assert TENSOR in reader.column("#tensors", 1)
    for labels in "#breakdown-chart .ytick", "#comparison-chart .ytick", "#timeline-chart .bartext":
        assert SCOPE in reader.texts(labels)
    for chart, down in ("breakdown", 0.5), ("comparison", 0.3), ("memory", 0.5):
        reader.point_at(f"#{chart}-chart", 0.5, down)
        expect(reader.page.locator(f"#{chart}-chart .hovertext")).to_contain_text(SCOPE)
    assert reader.page.locator("body b, body a").count() == 0

    background = reader.page.locator("#memory-chart .main-svg").first
    expect(background).to_have_css("background-color", "rgb(255, 255, 255)")
    reader.page.emulate_media(color_scheme="dark")
    expect(background).to_have_css("background-color", "rgb(26, 31, 37)")


def test_two_runs_are_compared_by_scope_and_by_operation(open_report):
    profiles = network(blocks=1).profile, network(blocks=2, rows=64).profile
    reader = open_report(*profiles)

    def times(profile, by):
        seconds = profile.tileflow.layers(by=by).seconds.to_series()
        return {name.split("/")[-1]: f"{1e6 * each:.2f} µs" for name, each in seconds.items()}

    reader.press("#comparison-table", SCOPE)
    absent = {"block 1": "\N{EN DASH}"}
    assert reader.column("#comparison-table", 1) == times(profiles[0], "scope") | absent
    assert reader.column("#comparison-table", 2) == times(profiles[1], "scope")
    reader.press("#comparison-table", "block 1")
    assert reader.texts("#run-switch [aria-pressed=true]") == ["B"]
    reader.press("#grouping-switch", "By operation")
    assert reader.column("#comparison-table", 2) == times(profiles[1], "operation")


def test_a_pipeline_shows_its_bubbles_and_any_tile_of_any_chip(open_report):
    sizes = {"layers": 2, "width": 16, "heads": 1, "hidden": 16, "tokens": 4, "vocabulary": 16}
    machine = {"ipus": 4, "tiles": 4, "stages": 2, "batch": 8, "accumulate": 4}
    profile = tfl.build("transformer", **sizes, **machine).plan().profile
    reader, pipeline = open_report(profile), pipelines.pipeline(profile)
    bubbles = [f"{pipeline.share('waiting', chip):.1%}" for chip in pipeline.stages]
    assert reader.texts("#pipeline-table td:last-child") == bubbles

    whole_run = reader.texts("#timeline-chart .xtick")
    reader.point_at("#timeline-chart", 0.5, 0.5)
    reader.page.mouse.down()
    reader.point_at("#timeline-chart", 0.6, 0.5)
    reader.page.mouse.up()
    expect(reader.page.locator("#timeline-chart .xtick")).not_to_have_text(whole_run)

    reader.page.fill("#tile-number", "13")
    reader.after(lambda: reader.page.press("#tile-number", "Enter"))
    assert reader.texts("#tile-title") == ["Tile 13, on IPU 3"]
    shown = {k: int(v.replace(",", "")) for k, v in reader.column("#tile-phases", 1).items()}
    shown["wait"] += shown.pop("wait for other chips")
    assert shown == profile.cycles.sel(tile=13).sum("step").to_series().to_dict()


def test_unknown_cycles_and_a_plan_that_does_not_fit(open_report):
    graph = tfl.Graph(tfl.target(tiles=2, ipus=2))
    graph.map(x := graph.tensor("x", 1), 3)
    fill = simple("fill", lambda x: x.fill(1), writes="x").compute
    codelet = tfl.Codelet("fill", fill, lambda _: tfl.Cost(0, known=False), writes=("x",))
    with graph.compute_set("hidden") as step:
        step.add(codelet, 3, x=x)
    misfit = tfl.build("gradw", tiles=1, rows=512, cols=512, batch=1024).plan()

    reader = open_report(graph.plan().profile, misfit.profile)
    assert reader.figures()["Whole run"] == "unknown"
    assert "'hidden' are unknown" in reader.texts("#timeline-note")[0]
    reader.after(lambda: reader.page.select_option("#measure", "compute"))
    assert "NaN" not in reader.page.inner_text("main")

    reader.press("#run-switch", "B")
    assert "It does not fit." in reader.texts("#diagnosis")[0]
    fullest = misfit.profile.tile_bytes.max().item()
    assert reader.texts("#figures .alarm") == [f"{fullest / 1024:,.1f} KiB of 624.0 KiB"]


def test_a_run_of_schema_1_in_a_coarsened_report(open_report, tmp_path, monkeypatch):
    with zipfile.ZipFile(Path(__file__).with_name("schema-1.zip")) as archive:
        run = tfl.load(archive.extract("repeating.nc", tmp_path))
    monkeypatch.setattr(html_file, "MOST_BYTES", 0)
    with pytest.warns(tfl.TileflowWarning):
        reader = open_report(run)
    profile = run["profile"]
    assert reader.figures()["Cycles"] == f"{profile.total_cycles.item():,}"
    notice = f"live memory (the largest of every {profile.sizes['tile']} neighbouring tiles)"
    assert notice in reader.page.inner_text("#coarsened")
    compute = profile.cycles.sel(phase="compute").mean("tile").round().sum().item()
    assert reader.column("#tile-phases", 1)["compute"] == f"{compute:,.0f}"
