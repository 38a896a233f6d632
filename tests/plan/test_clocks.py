"""Chips keep their own clocks. Cycles are counted by hand from the GC200's constants."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tileflow as tfl
from support import assert_run, graph, simple
from tileflow.plan.clocks import Timing, waits
from tileflow.plan.loops import Loop


def work(g, chip, slots):
    """A step of 90 + 18 + 6 x slots cycles on the first tile of one chip."""
    with g.on([chip]), g.compute_set(f"work on {chip}") as step:
        step.add(simple("work", lambda: None, slots), chip * g.target.tiles)


def send(g, source, destination):
    g.map(x := g.input("x", np.ones(2, "f2")), source * g.target.tiles)
    g.map(y := g.tensor("y", 2), destination * g.target.tiles)
    g.copy(x, y)


def total_cycles(build):
    g = graph(2, ipus=3)
    build(g)
    assert_run(run := g.plan().run())
    return run["profile/total_cycles"].item()


def test_chips_work_side_by_side():
    g = graph(2, ipus=2)
    work(g, 0, 1000)
    work(g, 1, 400)
    work(g, 1, 100)
    assert_run(run := g.plan().run())
    assert run["profile/total_cycles"] == 6108
    busy = run["profile/cycles"].sel(phase=["sync", "compute"]).sum("phase")
    assert busy.values[:, ::2].tolist() == [[6108, 0], [0, 2508], [0, 708]]


def test_only_the_chips_that_pass_data_wait_for_each_other():
    sending = total_cycles(lambda g: send(g, 0, 1))

    def program(g, receiver):
        work(g, 0, 1000)
        send(g, 0, receiver)
        work(g, 1, 1000)

    assert total_cycles(lambda g: program(g, 1)) == 2 * 6108 + sending
    assert total_cycles(lambda g: program(g, 2)) < 6108 + sending + 10


def test_a_loop_over_two_chips_is_a_pipeline_whatever_its_count():
    sending, turns = total_cycles(lambda g: send(g, 0, 1)), 10**8
    g = graph(2, ipus=3)
    with g.repeat(turns):
        work(g, 0, 1000)
        send(g, 0, 1)
        work(g, 1, 2000)
    profile = g.plan().profile
    assert profile.total_cycles == 6108 + turns * (sending + 12108)
    assert (profile.cycles.sum(["step", "phase"]) == profile.total_cycles).all()


@given(st.integers(0, 2**32))
def test_skipping_turns_gives_the_waits_of_following_them_all(seed):
    rng, steps, chips = np.random.default_rng(seed), 7, 5
    timing = Timing(rng.integers(0, 30, (steps, chips)), rng.random((steps, chips)) < 0.3)
    inner, outer = rng.integers(0, 40, 2).tolist()
    order = Loop(1, [0, Loop(outer, [1, 2, Loop(inner, [3, 4]), 5]), 6])

    clock, expected = np.zeros(chips, int), np.zeros((steps, chips), int)
    for step in order.course([]):
        together = np.flatnonzero(timing.is_linked[step])
        ready = clock[together].max(initial=0)
        expected[step, together] += ready - clock[together]
        clock[together] = ready
        clock += timing.length[step]
    assert (waits(order, timing) == expected).all()


def test_mappings_follow_the_chips_in_use():
    g = graph(2, ipus=4)
    with g.on([3, 1]):
        default, linear, blocked = (g.tensor("x", 1024) for _ in range(3))
        g.map_linear(linear, 3)
        g.map_blocked(blocked, [4])
    tiles = [x.homes()[0].tolist() for x in (default, linear, blocked)]
    assert tiles == [[2, 3, 6, 7], [2, 3, 6], [2, 3, 6, 7]]


@pytest.mark.parametrize("ipus", [[], [3], [-1], "0", [0.5], None])
def test_chips_that_do_not_exist(ipus):
    with pytest.raises(tfl.TileflowError, match="ipus must be"), graph(2, ipus=3).on(ipus):
        pass


def test_a_vertex_outside_the_chips_in_use():
    g = graph(2, ipus=2)
    with pytest.raises(tfl.TileflowError, match=r"runs on the chips \[1\].*tile 0"):  # noqa: SIM117
        with g.on(1), g.compute_set("stray") as step:
            step.add(simple("work", lambda: None), 0)
