"""The host's part in a program."""

import numpy as np
import pytest
import xarray as xr

import tileflow as tfl

TARGET = tfl.target("gc200", tiles=6)


def reverse(turn, x, y):
    return [x[::-1] + turn, x * y], float(x[0, 0])


def reversing(seconds=0, target=TARGET):
    graph = tfl.Graph(target)
    x = graph.input("x", np.arange(600, dtype=np.float32).reshape(20, 30))
    y = graph.input("y", np.full((20, 30), 2, np.float32))
    graph.map_blocked(x.T, (3, 2))
    product = graph.tensor("product", x.shape, x.dtype)
    with graph.repeat(3):
        x += 1
        call = graph.on_host("reverse", reverse, [x, y], [x, product], seconds=seconds)
    graph.output("x", x)
    graph.host_output("firsts", lambda notes: tfl.Labelled(np.array(notes), ["turn"]), call)
    graph.host_output("sum", lambda p: tfl.Labelled(np.asarray(p).sum(axis=1), ["row"]), product)
    return graph


@pytest.mark.parametrize("tiles_per_task", [1, 4])
def test_the_host_reads_and_writes_tensors_in_each_turn(tiles_per_task):
    x, firsts = np.arange(600.0).reshape(20, 30), []
    for turn in range(3):
        product, x = 2 * (x + 1), x + 1
        firsts.append(x[0, 0])
        x = x[::-1] + turn
    graph = reversing()
    plan = graph.plan()
    run = plan.run("threads", tiles_per_task=tiles_per_task)
    for found in run["outputs"], graph.reference():
        assert sorted(found) == ["firsts", "sum", "x"]
        np.testing.assert_array_equal(found["x"], x)
        np.testing.assert_array_equal(found["firsts"], firsts)
        np.testing.assert_array_equal(found["sum"], product.sum(axis=1))
    assert run.attrs["dask_tasks"] == plan.forecast(tiles_per_task).dask_tasks


def test_a_call_takes_both_transfers_and_its_own_seconds():
    profile = reversing(seconds=1e-3).plan().profile
    seconds = 4 * 600 * 4 / TARGET.host_bandwidth + 1e-3
    assert profile.host_cycles.sum() == 3 * np.ceil(seconds * TARGET.clock)
    assert profile.seconds > 3 * seconds


def test_prepared_inputs_are_made_again_for_new_values():
    graph = tfl.Graph(TARGET)
    (doubled,) = graph.prepared_inputs(
        lambda a, b: {"doubled": 2 * a + b}, {"a": np.float32([1, 2]), "b": 0}
    )
    graph.output("out", doubled + 1)
    plan = graph.plan()
    assert plan.run()["outputs/out"].values.tolist() == [3, 5]
    assert plan.run(inputs={"b": 10})["outputs/out"].values.tolist() == [13, 15]
    with pytest.raises(tfl.TileflowError, match="planned with the shape"):
        plan.run(inputs={"a": np.ones(3)})


def test_prepared_inputs_keep_their_own_copies_and_the_order_of_their_axes():
    a = xr.DataArray(np.float32([[1, 2], [3, 4]]), dims=["i", "j"])
    graph = tfl.Graph(TARGET)
    (total,) = graph.prepared_inputs(lambda a, b: {"total": a.values + b}, {"a": a, "b": 0})
    graph.output("out", total + 1)
    plan = graph.plan()
    assert plan.run(inputs={"a": a.T})["outputs/out"].values.tolist() == [[2, 3], [4, 5]]
    a[:] = 0
    assert plan.run(inputs={"b": 1})["outputs/out"].values.tolist() == [[3, 4], [5, 6]]


def test_a_preparation_must_make_the_same_inputs_each_time():
    graph = tfl.Graph(TARGET)
    (x,) = graph.prepared_inputs(lambda key: {key: np.ones(2, np.float32)}, {"key": "x"})
    graph.output("out", x + 1)
    with pytest.raises(tfl.TileflowError, match=r"made \['y'\].*planned for \['x'\]"):
        graph.plan().run(inputs={"key": "y"})


def test_a_call_that_makes_no_sense_is_refused():
    graph = tfl.Graph(TARGET)
    x, unwritten = graph.input("x", np.ones((4, 4), np.float32)), graph.tensor("unwritten", 4)
    with pytest.raises(tfl.TileflowError, match="whole tensors"):
        graph.on_host("call", reverse, [x[1:]], [x])
    with pytest.raises(tfl.TileflowError, match="each of them once"):
        graph.on_host("call", reverse, [x], [x, x])
    graph.on_host("short", lambda turn, x: ([x[1:]], None), [x], [x])
    with pytest.raises(tfl.TileflowError, match=r"'short' must return .*\(4, 4\).*\(3, 4\)"):
        graph.plan().run()
    graph.on_host("early", reverse, [unwritten], [x])
    with pytest.raises(tfl.TileflowError, match="unwritten"):
        graph.plan()
