"""Cycles and bytes against counts made by hand from the GC200's constants."""

import pickle

import numpy as np
import pytest

import tileflow as tfl
from support import ADD, ASSIGN, assert_run, graph, simple

LOOK = simple("look", lambda x: None)


def phase(profile, name):
    return profile.cycles.sel(phase=name).sum("step").values.tolist()


def on_tile(g, name, size, tile):
    g.map(tensor := g.input(name, np.ones(size, "f2")), tile)
    return tensor


def test_a_multicast_is_sent_once_and_pairs_receive_twice_as_fast():
    g = graph(6)
    x = on_tile(g, "x", 400, 0)
    with g.compute_set("look") as step:
        step.add(LOOK, [0, 1, 2, 3, 4, 4], x=x)
    profile = g.plan().profile
    assert profile.bytes_sent[0].values.tolist() == [800, 0, 0, 0, 0, 0]
    assert profile.bytes_received[0].values.tolist() == [0, 800, 800, 800, 800, 0]
    assert phase(profile, "exchange") == [357, 357, 252, 252, 357, 0]  # 147 + 1.05 x bytes / rate
    assert phase(profile, "compute") == [78, 78, 78, 78, 96, 0]  # 6 x 10 slots + 18 a vertex
    assert profile.total_cycles == 90 + 357 + 96
    assert profile.memory_bytes.sel(category="landing").values.tolist() == [
        0,
        800,
        800,
        800,
        800,
        0,
    ]
    edges = zip(
        profile.source.values, profile.destination.values, profile.traffic_bytes.values, strict=True
    )
    assert sorted(edges) == [(0, tile, 800) for tile in (1, 2, 3, 4)]


def test_fragments_cost_more_than_their_bytes():
    g = graph(11)
    x = g.input("x", np.ones((10, 2), "f2"))
    g.map_blocked(x, (10, 1))
    with g.compute_set("look") as step:
        step.add(LOOK, 10, x=x)
    assert phase(g.plan().profile, "exchange") == [151] * 10 + [185]  # 147 + 1.25 x 3 x 10


def test_a_strided_region_on_its_own_tile_is_copied_there():
    g = graph(1)
    x = on_tile(g, "x", (8, 8), 0)
    with g.compute_set("look") as step:
        step.add(LOOK, 0, x=x[:, :4])
        step.add(LOOK, 0, x=x[2:4])
    profile = g.plan().profile
    assert (profile.copy_cycles.item(), phase(profile, "exchange")) == (288 + 8 * 8 + 64 // 8, [0])


def test_workers():
    slots = [[[5, 5, 5, 5, 5, 9], [20, 1, 1, 1, 1, 1]]]
    both = tfl.Codelet(
        "both", print, lambda v: tfl.Cost(slots, supervisor_cycles=7, busy_workers=2)
    )
    g = graph(2)
    x = on_tile(g, "x", 4, 1)
    with g.compute_set("mixed") as step:
        step.add(both, [0, 0])
        step.add(LOOK, [1] * 7, x=x)
    profile = g.plan().profile
    assert phase(profile, "compute") == [2 * (6 * (9 + 20) + 7 + 18), 6 * 20 + 7 * 18]
    assert profile.slots[0].values.tolist() == [[50, 12, 12, 12, 12, 20], [20, 10, 10, 10, 10, 10]]
    assert profile.busy_workers[0].values.tolist() == [2, 6]


@pytest.mark.parametrize("slots", [None, -1, np.nan, [1, 2, 3], "many"])
def test_a_bad_cost_is_an_error_and_never_zero(slots):
    g = graph(2)
    with g.compute_set("step") as step:
        step.add(tfl.Codelet("vague", print, lambda v: tfl.Cost(slots)), [0, 1])
    with pytest.raises(tfl.TileflowError, match="vague gave a bad slots"):
        g.plan()


def test_a_vertex_reads_the_values_from_before_its_step():
    g = graph(1)
    x = g.input("x", np.arange(8, dtype="f2"))
    with g.compute_set("swap") as step:
        step.add(ASSIGN, 0, x=x[:4], y=x[4:])
        step.add(ASSIGN, 0, x=x[4:], y=x[:4])
    g.output("x", x)
    result = g.plan().run()
    assert_run(result, x=np.float16([4, 5, 6, 7, 0, 1, 2, 3]))
    assert result["profile/memory_bytes"].sel(category="landing").item() == 16


def test_tensors_live_from_first_write_to_last_use_and_through_repeats():
    g = graph(1)
    a, total = on_tile(g, "a", 100, 0), on_tile(g, "total", 100, 0)
    b, c = g.tensor("b", 100), g.tensor("c", 100)
    g.copy(a, b)
    with g.repeat(3), g.repeat(2):
        g.copy(b, c)
        with g.compute_set("add") as step:
            step.add(ADD, 0, x=c, y=total)
        with g.repeat(0):
            g.copy(a, total)
    g.copy(total[:50], total[50:])
    g.output("total", total)
    result = g.plan().run()
    assert_run(result, total=np.full(100, 7, "f2"))
    live = result["profile/live_bytes"].sel(tensor=["a", "b", "c", "total"]).T // 200
    assert live.values.tolist() == [[1, 0, 0, 0], [1, 1, 1, 0], [0, 1, 1, 0], [1, 1, 1, 1]]
    assert result["profile/count"].values.tolist() == [1, 6, 6, 1]
    assert result["profile/cycles"].sel(phase="compute")[2].item() == 6 * 78


def test_a_plan_does_not_grow_with_elements_or_repeats():
    g = graph(4, tile_memory="1TiB")
    x = g.input("x", np.broadcast_to(np.float16(0), (2**18, 2**18)))
    g.map_blocked(x, (4, 1))
    g.map_blocked(y := g.tensor("y", x.shape), (4, 1))
    with g.repeat(10**6):
        g.copy(x.T, y)
    assert (g.plan().profile.bytes_sent == 10**6 * 3 * 2**16 * 2**16 * 2).all()


def test_a_misfit_is_refused_with_its_profile():
    g = graph(4, tile_memory=20_000)
    x, y = on_tile(g, "x", 1000, 0), on_tile(g, "y", 1000, 3)
    with g.compute_set("bring", remedy="bring less") as step:
        step.add(ADD, 3, x=x, y=y)
    plan = g.plan()
    assert not plan.fits
    with pytest.raises(tfl.OutOfTileMemory) as caught:
        plan.run()
    error = pickle.loads(pickle.dumps(caught.value))
    needed = 16384 + 2000 + 2000 + 8 + 20 + 28  # with its state, exchange code and control code
    for words in "tile 3", "'bring'", f"{needed:,}", "20,000", "x (landing) 2,000", "bring less":
        assert words in str(error)
    assert error.profile.memory_bytes.sel(tile=3).sum() == needed
