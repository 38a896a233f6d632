"""Views of long programs: their selections, their groups and their names."""

import json

import numpy as np
import pytest
from matplotlib import pyplot as plt

import tileflow as tfl
from support import simple

BLOCKS = 12
SYNC = 100


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def profile():
    """Each block has two steps in `up` and one in `$down^$`, and a cycle is a nanosecond.

    In a step of block `n`, tile 0 computes for `600 * (n + 1)` cycles and tile 1 for half that.
    """
    g = tfl.Graph(tfl.target(tiles=2, sync_cycles=SYNC, vertex_cycles=0, clock=1e9))
    for block in range(BLOCKS):
        for place, part in enumerate(["up", "up", "$down^$"]):
            name = f"block.{block}/{place}/weights"
            g.map_blocked(x := g.tensor(name, 200), [2])
            with g.scope(f"block.{block}"), g.scope(part), g.compute_set("fill") as step:
                for tile, slots in enumerate([100 * (block + 1), 50 * (block + 1)]):
                    fill = simple("fill", lambda x: x.fill(1), slots, writes="x")
                    step.add(fill, tile, x=x[100 * tile : 100 * (tile + 1)])
            g.output(f"{block}.{place}", x)
    return g.plan().profile


def microseconds(block, steps=3):
    return steps * (SYNC + 600 * (block + 1)) / 1000


def bars(ax):
    """Each bar's whole length, by its name."""
    lengths = np.sum([[bar.get_width() for bar in series] for series in ax.containers], axis=0)
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert len(set(names)) == len(names)
    return dict(zip(names, lengths.tolist(), strict=True))


def legend(ax):
    return [" ".join(text.get_text().split()) for text in ax.get_legend().get_texts()]


def names_above(ax):
    return [label.get_text() for label in ax.child_axes[0].get_xticklabels()]


def test_a_long_program_is_grouped_by_scope(profile):
    expected = {f"block.{block}": microseconds(block) for block in range(BLOCKS)}
    assert bars(profile.tileflow.plot.phases()) == pytest.approx(expected)
    assert len(bars(profile.tileflow.plot.phases(depth=2))) == 2 * BLOCKS
    assert [*bars(profile.tileflow.plot.phases(by="step"))] == [f"fill #{k}" for k in range(36)]


def test_a_scope_selects_whole_levels_and_a_star_any_text(profile):
    ax = profile.tileflow.plot.phases(scopes="block.1", by="scope")
    expected = {"block.1/up": microseconds(1, 2), "block.1/$down^$": microseconds(1, 1)}
    assert bars(ax) == pytest.approx(expected)
    ax.figure.canvas.draw()  # which fails if the name is read as mathematics
    ax = profile.tileflow.plot.phases(scopes=["*/$down^$"], steps="0-5,35")
    assert [*bars(ax)] == ["fill #2", "fill #5", "fill #35"]


def test_the_smallest_groups_share_a_bar_where_there_is_no_room(profile):
    _, ax = plt.subplots(figsize=(6, 1.5))
    drawn = bars(profile.tileflow.plot.phases(ax=ax))
    assert [*drawn][-2:] == ["block.11", f"{BLOCKS - len(drawn) + 1} others"]
    assert sum(drawn.values()) == pytest.approx(sum(map(microseconds, range(BLOCKS))))


def test_a_long_bar_for_the_rest_does_not_squash_the_others(profile):
    _, ax = plt.subplots(figsize=(6, 1.5))
    *named, rest = bars(profile.tileflow.plot.phases(by="step", ax=ax)).values()
    assert max(named) < ax.get_xlim()[1] < 1.2 * max(named)
    assert [text.get_text() for text in ax.texts] == [f" → {rest:.3g}"]


def test_phases_are_a_mean_over_the_chosen_tiles(profile):
    for tiles, compute in (0, 0.6), ([1], 0.3), (slice(None), 0.45):
        ax = profile.tileflow.plot.phases(steps=0, tiles=tiles)
        widths = [series[0].get_width() for series in ax.containers]
        assert widths == pytest.approx([0.1, 0, compute, 0.6 - compute])


def test_the_timeline_covers_the_selection_and_leaves_other_steps_white(profile):
    ax = profile.tileflow.plot.timeline(scopes=["block.1", "block.3"], depth=1, tiles=1)
    assert ax.get_xlim() == pytest.approx((microseconds(0), sum(map(microseconds, range(4)))))
    assert names_above(ax) == ["block.1", "block.3"]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["1"]
    np.testing.assert_allclose(ax.images[0].get_array()[:, 400], 1)
    assert "block.11" in names_above(profile.tileflow.plot.timeline())


def test_the_chip_adds_up_the_chosen_steps(profile):
    image = profile.tileflow.plot.chip(scopes="block.0/up", tiles=[1]).images[0].get_array()
    assert image.tolist() == [[None, 600]]


def test_live_tensors_of_one_kind_share_a_colour(profile):
    assert legend(profile.tileflow.plot.live()) == ["weights (36 tensors)"]
    kibibytes = bars(profile.tileflow.plot.live(by="scope"))
    expected = profile.live_bytes.sum("tensor").values[2::3] / 1024
    assert [*kibibytes.values()] == pytest.approx(expected)


def test_memory_fills_its_axes_and_names_the_capacity(profile):
    ax, peak = profile.tileflow.plot.memory(), profile.tile_bytes.max().item() / 1024
    assert peak < ax.get_ylim()[1] < 1.1 * peak
    assert legend(ax)[0].startswith("capacity, 624 KiB (off the axes)")
    by_block = bars(profile.tileflow.plot.memory(by="scope"))
    assert by_block["block.0"] == pytest.approx(profile.tile_bytes[:3].max().item() / 1024)
    early = profile.tileflow.plot.memory(scopes="block.0")
    assert early.get_ylim()[1] == pytest.approx(1.05 * by_block["block.0"])


def test_traffic_by_group_tells_chips_apart():
    g = tfl.Graph(tfl.target(ipus=2, tiles=2))
    g.map(x := g.input("x", np.ones(100, np.float32)), 0)
    for name, tile in ("near", 1), ("far", 2):
        g.map(y := g.tensor(name, 100, np.float32), tile)
        with g.scope(name):
            g.copy(x, y)
        g.output(name, y)
    plot = g.plan().profile.tileflow.plot
    widths = [[bar.get_width() for bar in each] for each in plot.traffic(by="scope").containers]
    assert widths == [[400, 0], [0, 400]]
    assert bars(plot.traffic(by="scope", tiles=[1])) == {"near": 400, "far": 0}
    assert plot.traffic(tiles="0-1").images[0].get_array().sum() == 400


def test_like_runs_are_compared_group_by_group(profile):
    drawn = bars(profile.tileflow.plot.compare(profile, scopes=["block.0", "block.1"], depth=1))
    assert [*drawn] == ["run A", "run B", "block.0: A", "block.0: B", "block.1: A", "block.1: B"]
    assert drawn["run B"] == pytest.approx(microseconds(0) + microseconds(1))


def test_a_roofline_repeats_no_name():
    run = tfl.run("gradw", tiles=4, values=False)
    assert legend(run.tileflow.plot.roofline(run))[1:] == ["1: gradw", "2: gradw"]


@pytest.mark.parametrize(
    ("view", "options", "words"),
    [
        ("phases", {"by": "layer"}, "by must be scope or operation or step"),
        ("phases", {"depth": 0}, "depth must be"),
        ("phases", {"by": "step", "depth": 1}, "cannot go with by=step"),
        ("phases", {"scopes": "block.3/upp"}, "Did you mean 'block.3/up'"),
        ("phases", {"scopes": 3}, "scopes must be"),
        ("timeline", {"steps": 36}, "from 0 to 35"),
        ("timeline", {"steps": "5-2"}, "from 0 to 35"),
        ("timeline", {"steps": 0, "scopes": "block.1"}, "none of those steps"),
        ("memory", {"tiles": []}, "from 0 to 1"),
        ("memory", {"tiles": [0.5]}, "from 0 to 1"),
        ("chip", {"variable": "memory_bytes", "steps": 0}, "has no steps"),
        ("live", {"tiles": 0}, "live takes no tiles"),
        ("pipeline", {}, "has no pipeline"),
    ],
)
def test_bad_keywords_are_refused(profile, view, options, words):
    with pytest.raises(tfl.TileflowError, match=words):
        getattr(profile.tileflow.plot, view)(**options)


def test_a_trace_nests_steps_in_their_scopes(profile, tmp_path):
    def slices(**options):
        profile.tileflow.trace(path := tmp_path / "trace.json", **options)
        events = json.loads(path.read_text())["traceEvents"]
        on_program = (x for x in events if x["ph"] == "X" and x["pid"] == 1)
        return [(x["name"], round(1000 * x["ts"]), x["args"]["cycles"]) for x in on_program]

    assert slices(scopes="block.1") == [
        ("block.1", 2100, 3900),
        ("up", 2100, 2600),
        ("fill", 2100, 1300),
        ("fill", 3400, 1300),
        ("$down^$", 4700, 1300),
        ("fill", 4700, 1300),
    ]
    assert [name for name, *_ in slices(steps="2-3", depth=1)] == [
        "block.0",
        "fill",
        "block.1",
        "fill",
    ]
    assert {name for name, *_ in slices(by="step")} == {"fill"}
