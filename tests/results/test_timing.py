"""Views of chips that keep their own clocks. A sync takes 100 cycles, and a slot 6."""

import json

import numpy as np
import pytest
from matplotlib import pyplot as plt
from matplotlib.colors import to_rgb

import tileflow as tfl
from support import simple
from tileflow.results.plots.canvas import PHASE_COLOURS
from tileflow.results.timing import chip_times


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def machine(ipus=2):
    target = tfl.target(tiles=2, ipus=ipus, sync_cycles=100, vertex_cycles=0, clock=1e9)
    return tfl.Graph(target)


def work(g, name, tile, slots, flops=0):
    """A step on one tile. With `slots` of None, only a run can tell its cycles."""
    g.map(x := g.tensor(name, 1), tile)
    cost = tfl.Cost(slots or 0, flops=flops, known=slots is not None)
    fill = simple("fill", lambda x: x.fill(1), writes="x")
    with g.compute_set(name) as step:
        step.add(tfl.Codelet("fill", fill.compute, lambda _: cost, writes=("x",)), tile, x=x)
    return x


def side_by_side():
    """IPU 0 takes 400 cycles over `a`, while IPU 1 takes 700 over `b` and 400 over `c`."""
    g = machine()
    with g.scope("<b>$x^$"):
        for name, tile, slots in ("a", 0, 50), ("b", 2, 100), ("c", 3, 50):
            g.output(name, work(g, name, tile, slots, flops=800))
    return g.plan()


def in_turn(ipus):
    """Each chip works for 60,100 cycles, and then hands over to the next."""
    g = machine(ipus)
    for chip in range(ipus):
        x = work(g, f"stage {chip}", 2 * chip, 10_000)
        g.map(y := g.tensor("y", 1), 2 * (chip + 1) % (2 * ipus))
        g.copy(x, y)
    return g.plan()


def tracks(result, path):
    result.tileflow.trace(path, by="step")
    events = json.loads(path.read_text())["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    spans = {name: [] for name in names.values()}
    for e in events:
        if e["ph"] == "X":
            spans[names[e["tid"]]].append((e["name"], round(1000 * e["ts"]), e["args"]["cycles"]))
    return spans


def test_segments_follow_each_chips_clock():
    edges = chip_times(side_by_side().profile).segments(np.array([0, 2]))
    assert edges[0, 0].tolist() == [0, 100, 100, 100, 400, 400]
    assert edges[1, 1].tolist() == [0, 100, 100, 100, 700, 700]
    assert edges[-1, :, -1].tolist() == [1100, 1100]


def test_the_timeline_draws_chips_side_by_side():
    ax = side_by_side().profile.tileflow.plot.timeline()
    image = ax.images[0].get_array()
    rows = image[len(image) // 8 :: len(image) // 4]
    for pixel, phases in [
        (50, "sync sync sync sync"),
        (200, "compute wait compute wait"),
        (500, "wait wait compute wait"),
        (900, "wait wait wait compute"),
    ]:
        expected = [to_rgb(PHASE_COLOURS[phase]) for phase in phases.split()]
        np.testing.assert_allclose(rows[:, pixel], expected, atol=1e-6)
    places = {text.get_text(): text.get_position() for text in ax.texts}
    expected = [(200 / 1100, 0.75), (350 / 1100, 0.25), (900 / 1100, 0.25)]
    np.testing.assert_allclose([places[name] for name in "abc"], expected)


def test_a_long_timeline_keeps_the_area_of_each_phase(monkeypatch):
    plot = side_by_side().profile.tileflow.plot
    exact = plot.timeline().images[0].get_array()
    monkeypatch.setattr("tileflow.results.plots.timelines.MOST_LANE_STEPS", 1)
    coarse = plot.timeline().images[0].get_array()
    assert not np.allclose(coarse, exact)
    for half in np.s_[:368], np.s_[368:]:
        np.testing.assert_allclose(coarse[half].mean(axis=(0, 1)), exact[half].mean(axis=(0, 1)))


def test_the_trace_has_a_track_of_steps_for_each_clock(tmp_path):
    spans = tracks(side_by_side().profile, tmp_path / "t.json")
    assert spans["steps on IPU 0"] == [("a", 0, 400), ("wait for other chips", 400, 700)]
    assert spans["steps on IPU 1"] == [("b", 0, 700), ("c", 700, 400)]
    assert spans["tile 0"] == [("sync", 0, 100), ("compute", 100, 300), ("wait", 400, 700)]
    assert spans["tile 2"][:2] == [("sync", 0, 100), ("compute", 100, 600)]


def test_a_step_is_as_long_as_on_the_chip_that_runs_it():
    plan = side_by_side()
    page = plan._repr_html_()
    assert [page.count(f">{cycles} cycles<") for cycles in (400, 700)] == [2, 1]
    assert plan.profile.tileflow.diagnosis().startswith(
        "Compute bounds this run, with 82% of its cycles, 55% in 'b'. That step runs on 1 of 2 "
        "chips, where 1 of 12 workers have work. Tile 2 is the slowest, busy for 600 cycles"
    )
    rates = [line.get_ydata()[0] for line in plan.profile.tileflow.plot.roofline().lines[1:]]
    np.testing.assert_allclose(rates, [2400 / (4 * 1100), 1, 800 / (2 * 700), 1])


def test_chips_that_take_turns_are_bound_by_waiting(tmp_path):
    profile = in_turn(4).profile
    assert profile.tileflow.diagnosis().startswith("Waiting for other chips bounds this run")
    spans = tracks(profile, tmp_path / "t.json")
    (_, begin, _), (name, after, _) = spans["steps on IPU 2"][1:3]
    assert name == "stage 2" and 2 * 60_100 < begin < after
    assert {track[-1][1] + track[-1][2] for track in spans.values()} == {int(profile.total_cycles)}


def test_links_that_work_at_once_are_counted_once():
    shares = []
    for pairs in [(0, 2)], [(0, 2), (4, 6)]:
        g = machine(4)
        for source, destination in pairs:
            g.map(x := g.input(f"x{source}", np.zeros(9999, "f4")), source)
            g.map(y := g.tensor("y", 9999, "f4"), destination)
            g.copy(x, y)
        shares.append(repr(g.plan()).split("between chips, ")[1].split()[0])
    assert shares[0] == shares[1] != "0.0%"


def test_cycles_are_unknown_on_any_chip():
    g = machine()
    work(g, "known", 0, 50)
    work(g, "hidden", 3, None)
    plan = g.plan()
    assert "The cycles of 'hidden' are unknown" in repr(plan)
    assert plan._repr_html_().count(">unknown cycles<") == 1
    with pytest.raises(tfl.TileflowError, match="'hidden' are unknown"):
        plan.profile.tileflow.plot.timeline()


def test_a_step_that_never_ran_takes_no_time(tmp_path):
    g = machine()
    g.map(flag := g.input("flag", np.zeros(1, "f4")), 0)
    g.output("a", work(g, "a", 0, 50))
    with g.repeat_while(flag, limit=5):
        work(g, "never", 2, 1000, flops=8)
    run = g.plan().run()
    assert run["profile/count"][run["profile/step_name"] == "never"].item() == 0
    assert "never" not in tfl.summary(run)
    spans = tracks(run, tmp_path / "t.json")
    assert "never" not in {name for track in spans.values() for name, *_ in track}
    run.tileflow.plot()
    assert len(run.tileflow.plot.roofline().lines) == 1  # the roof alone
    assert "never (x 0)" in [x.get_text() for x in run.tileflow.plot.phases().get_yticklabels()]


def test_scopes_stay_text(tmp_path):
    tfl.save(side_by_side().run(), tmp_path / "run.nc")
    run = tfl.load(tmp_path / "run.nc")
    assert set(run["profile/scope"].values) == {"<b>$x^$"}
    assert "<b>$" not in run._repr_html_()
