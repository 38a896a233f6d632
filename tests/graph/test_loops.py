"""Streams, conditional loops, scopes, resident inputs, and running a plan on new inputs."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr

import tileflow as tfl
from support import assert_run, graph

BATCHES = np.arange(4 * 96, dtype="f4").reshape(4, 96)


def zeros(g, name, *shape):
    return g.input(name, np.zeros(shape, "f4"))


def summing(batches, turns=4, epochs=1):
    g = graph(3)
    total = zeros(g, "total", 96)
    with g.repeat(epochs), g.repeat(turns):
        total += g.stream("x", batches)
    g.output("total", total)
    return g


@pytest.mark.parametrize(
    "batches",
    [
        BATCHES,
        list(BATCHES),
        da.from_array(BATCHES, (3, 50)),
        xr.DataArray(BATCHES, dims=("batch", "feature")),
        tfl.Generated(BATCHES.shape, "f4", lambda index: index),
    ],
)
def test_a_stream_gives_a_batch_in_each_turn(batches):
    g = summing(batches, epochs=2)
    assert_run(run := g.plan().run(), total=2 * BATCHES.sum(axis=0))
    assert (g.reference()["total"] == 2 * BATCHES.sum(axis=0)).all()
    assert run["profile/host_bytes"] == 2 * 96 * 4
    assert run["profile/host_cycles"].sum() == 8 * 155  # 384 bytes at 3.3 GB/s and 1.325 GHz


def test_a_stream_that_is_too_short():
    with pytest.raises(tfl.TileflowError, match=r"each of 5 turns, but its shape is \[4, 96\]"):
        summing(BATCHES, turns=5)


def test_a_plan_runs_on_new_inputs_and_keeps_its_own():
    plan, start = summing(BATCHES).plan(), np.full(96, 0.5)
    new = plan.run(inputs={"total": start, "x": -BATCHES})
    assert_run(new, total=np.float32(0.5) - BATCHES.sum(axis=0))
    assert_run(plan.run(), total=BATCHES.sum(axis=0))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"totl": np.zeros(96)}, "Did you mean 'total'"),
        ({"total": np.zeros(95)}, r"planned with the shape \[96\], not \[95\]"),
        ({"x": "text"}, "real numbers"),
        ([BATCHES], "a dict of arrays"),
    ],
)
def test_new_inputs_that_do_not_suit(inputs, message):
    with pytest.raises(tfl.TileflowError, match=message):
        summing(BATCHES).plan().run(inputs=inputs)


def countdown(limit, ipus=2):
    """Doubles x while n, which counts down, is not zero."""
    g = graph(2, ipus=ipus)
    n, x = g.input("n", np.float32(3)), g.input("x", np.ones(256, "f4"))
    with g.repeat_while(n, limit=limit):
        x *= 2
        n -= 1
    g.output("x", x)
    return g


@pytest.mark.parametrize("scheduler", ["sync", "client"])
def test_a_conditional_loop_is_charged_for_the_turns_that_it_took(scheduler, request):
    scheduler = request.getfixturevalue("client") if scheduler == "client" else scheduler
    plan = countdown(limit=10).plan()
    assert plan.profile["count"].values.tolist() == [1, 10, 10, 10]
    for n, turns in (3, 3), (0, 0), (25, 10):
        run = plan.run(scheduler, inputs={"n": n})
        assert_run(run, x=np.full(256, 2**turns, "f4"))
        assert run["profile/count"].values.tolist() == [1, turns, turns, turns]
        if turns:
            assert run["profile/total_cycles"] == countdown(turns).plan().profile.total_cycles
    assert (countdown(10).reference()["x"] == 8).all()


def test_an_inner_conditional_loop_takes_other_turns_each_time():
    g = graph(2)
    turns = zeros(g, "turns")
    with g.repeat(4):
        n = g.stream("n", np.float32([2, 0, 5, 2]))
        with g.repeat_while(n, limit=4):
            turns += 1
            n -= 1
    g.output("turns", turns)
    plan = g.plan()
    assert_run(run := plan.run(), turns=np.float32(8))
    assert run["profile/count"].values.tolist() == [4, 4, 8, 8, 8]
    assert plan.isolate(2, tile=0, iteration=7)()["turns"] == 8
    with pytest.raises(tfl.TileflowError, match="never reaches iteration 8"):
        plan.isolate(2, tile=0, iteration=8)
    with pytest.raises(tfl.TileflowError, match="no fixed Dask graph"):
        plan.delayed()


def test_what_only_a_loop_without_turns_would_write_is_an_error():
    g = graph(2)
    flag = g.input("flag", True)
    with g.repeat_while(flag, limit=2):
        y = zeros(g, "x", 4) + 1
    g.output("y", y)
    plan = g.plan()
    assert_run(plan.run(), y=np.ones(4, "f4"))
    with pytest.raises(tfl.TileflowError, match="took no turn, so nothing has written 'add'"):
        plan.run(inputs={"flag": False})


@pytest.mark.parametrize("flags", [(1, 0), (0, 1), (1, 1), (0, 0)])
def test_a_tensor_that_either_of_two_loops_writes(flags):
    g = graph(2)
    y = g.tensor("y", 4, "f4")
    for value, flag in enumerate(flags):
        with g.repeat_while(g.input("flag", bool(flag)), limit=1):
            y[...] = value + 1
    g.output("y", y * 1)
    if any(flags):
        assert_run(g.plan().run(), y=np.full(4, 1 + flags[1], "f4"))
    else:
        with pytest.raises(tfl.TileflowError, match="nothing has written 'y'"):
            g.plan().run()


def test_a_loop_without_turns_does_not_spoil_what_it_would_not_write():
    g = graph(2)
    x, y = zeros(g, "x", 4), g.tensor("y", 4, "f4")
    y[:2] = 1
    with g.repeat_while(g.input("flag", False), limit=2):
        x += 1
    y[2:] = 2
    g.output("y", y)
    assert_run(g.plan().run(), y=np.float32([1, 1, 2, 2]))


@pytest.mark.parametrize("skipped", ["outer", "inner"])
def test_the_result_of_nested_loops_needs_a_turn_of_both(skipped):
    g = graph(2)
    outer, inner = g.input("outer", True), g.input("inner", True)
    with g.repeat_while(outer, limit=2), g.repeat_while(inner, limit=2):
        y = zeros(g, "x", 4) + 1
    g.output("y", y)
    with pytest.raises(tfl.TileflowError, match="nothing has written 'add'"):
        g.plan().run(inputs={skipped: False})


def test_every_chip_that_works_in_a_conditional_loop_tests_its_flag():
    g = graph(2, ipus=2)
    with g.on(1):
        x = zeros(g, "x", 4) + 1
    with g.on(0), g.repeat_while(g.input("flag", True), limit=2):
        x += 1  # where it lives
    profile = g.plan().profile
    branches = profile.cycles.sel(phase="compute")[profile.operation == "branch"]
    assert branches.shape == (2, 4) and branches.all()


def test_a_loop_without_turns_needs_no_batch():
    assert_run(summing(BATCHES[:0], turns=0).plan().run(), total=np.zeros(96, "f4"))


def test_new_inputs_from_xarray_meet_by_the_names_of_their_dimensions():
    values = xr.DataArray(np.float32([[1, 2], [3, 4]]), dims=("row", "column"))
    g = graph(1)
    g.output("x", g.input("x", values))
    g.output("first", g.stream("rows", values))
    run = g.plan().run(inputs={"x": values.T, "rows": values.T})
    assert_run(run, x=values.data, first=values.data[0])


def test_a_truth_value_is_no_index():
    with pytest.raises(tfl.TileflowError, match="only integers and slices"):
        zeros(graph(1), "x", 4)[True]


def test_a_flag_has_one_element():
    g = graph(1)
    with pytest.raises(tfl.TileflowError, match="one element"):
        g.repeat_while(zeros(g, "x", 2), limit=3).__enter__()


def test_scopes_and_operations_label_the_steps():
    g = graph(2)
    x = zeros(g, "x", 8)
    with g.scope("block"):
        with g.scope("layer 1"):
            y = tfl.kernels.relu(g, x)
        g.copy(y, x)
    x += 1
    profile = g.plan().profile
    assert profile.scope.values.tolist() == ["block/layer 1", "block", ""]
    assert profile.operation.values.tolist() == ["relu", "copy", "add"]


@pytest.mark.parametrize(("resident", "live"), [(False, [16, 0, 0]), (True, [16, 16, 16])])
def test_a_resident_input_stays_for_the_whole_program(resident, live):
    g = graph(1)
    g.output("y", (g.input("w", np.ones(4, "f4"), resident=resident) + 1) * 2 - 3)
    assert g.plan().profile.live_bytes.sel(tensor="w").values.tolist() == live


def test_a_reshape_copies_where_it_must_and_slices_can_be_assigned():
    g, values = graph(3), np.arange(200, dtype="f4").reshape(10, 20)
    x = g.input("x", values)
    g.output("flat", x.T.reshape(-1))
    x[0] = x[9]
    x[1:3, ::2] = 7
    x[5] += 1
    g.output("x", x)
    changed = values.copy()
    changed[0], changed[1:3, ::2], changed[5] = values[9], 7, values[5] + 1
    assert_run(g.plan().run(), flat=values.T.ravel(), x=changed)
    assert (g.reference()["x"] == changed).all()
