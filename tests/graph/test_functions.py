import gc
import runpy
import subprocess
import sys
import threading
import traceback
import tracemalloc
from pathlib import Path

import numba
import numpy as np
import pytest

import tileflow as tfl
from support import assert_run, graph

jacobi = runpy.run_path(str(Path(__file__).parents[2] / "experiments/jacobi.py"))["jacobi"]


def each_tile(g, codelet, values, name="step", repeats=1, **fields):
    x = g.input("x", values)
    g.map_blocked(x, [g.target.tiles])
    y = g.clone("y", x)
    with g.repeat(repeats), g.compute_set(name) as step:
        for tile, part in x.regions():
            step.add(codelet, tile, x=x[part], y=y[part], **fields)
    g.output("y", y)
    return g.plan()


def test_a_numpy_function_and_its_cost():
    @tfl.codelet(writes="y", slots=lambda x, y: 10 + x.size // 4)
    def relu(x, y, floor):
        np.maximum(x, floor, out=y)

    x = np.arange(-9, 8, dtype="f2")
    result = each_tile(graph(2), relu, x, floor=-1).run()
    assert_run(result, y=np.maximum(x, -1))
    assert result["profile/slots"][0, :, 0].values.tolist() == [12, 12]
    assert not result["profile/counted"].any()


def test_a_numba_function_sees_halves_as_floats_and_rounds_as_the_tile(client):
    @tfl.codelet(writes="y", slots=5)
    @numba.njit
    def square(x, y):
        for k in range(len(x)):
            y[k] = x[k] * x[k]

    result = each_tile(graph(2), square, np.float16([1.5, 3, 300, 2])).run(client)
    assert_run(result, y=np.float16([2.25, 9, 65504, 4]))
    assert result["profile/overflowed"].values.tolist() == [[False, True]]


def test_a_numpy_functions_overflows_and_nans_are_reported():
    @tfl.codelet(writes="y", slots=5)
    def grow(x, y):
        with np.errstate(all="ignore"):
            y[:] = np.exp(x) * np.sqrt(np.sign(x))

    result = each_tile(graph(3), grow, np.float16([1, 12, -1])).run()
    assert result["outputs/y"].values[1] == np.inf
    assert result["profile/overflowed"].values.tolist() == [[False, True, False]]
    assert result["profile/became_nan"].values.tolist() == [[False, False, True]]
    passed_on = each_tile(graph(1), grow, np.float16([np.inf])).run()
    assert not passed_on["profile/overflowed"].any()
    assert "overflow      on 1 tiles, first on tile 1" in tfl.summary(result)


def test_the_tile_the_iteration_and_the_worker_are_offered():
    @tfl.codelet(writes="y", slots=5)
    def tell(x, y, tile, iteration, worker):
        y[:] = tile, iteration, tfl.numerics.draw(worker, 1)[0, 0] % 1000

    last = [
        tfl.numerics.draw(workers[0], 3)[2, 0] % 1000
        for workers in tfl.numerics.seed_workers([0, 1], 4)
    ]
    result = each_tile(graph(2, seed=4), tell, np.zeros(6, "i4"), repeats=3).run()
    assert_run(result, y=np.int32([0, 2, last[0], 1, 2, last[1]]))


@tfl.codelet(writes="y", slots=5)
def fragile(x, y, iteration):
    y[:] = 6 // (int(x[0]) - iteration)


@pytest.mark.parametrize("scheduler", ["threads", "client"])
def test_an_exception_names_the_codelet_the_step_and_the_tile(scheduler, request):
    plan = each_tile(graph(3), fragile, np.int32([5, 6, 2]), "divide", repeats=4)
    scheduler = request.getfixturevalue("client") if scheduler == "client" else scheduler
    with pytest.raises(
        tfl.CodeletError, match=r"'fragile'.*'divide' on tile 2 in iteration 2: ZeroDiv"
    ) as caught:
        plan.run(scheduler, tiles_per_task=3)
    assert traceback.extract_tb(caught.tb)[-1].name == "fragile"


def test_a_batched_codelets_exception_names_its_tiles():
    broken = tfl.Codelet("broken", lambda v: v["z"], lambda v: tfl.Cost(1), writes=("y",))
    with pytest.raises(tfl.CodeletError, match=r"'broken'.*'step' on tiles 0 to 2: KeyError"):
        each_tile(graph(3), broken, np.int32([5, 6, 2])).run(tiles_per_task=3)


def test_one_tiles_step_can_be_rerun_in_this_thread():
    plan = each_tile(graph(100), fragile, np.arange(102, 2, -1, "i4"), "divide", repeats=4)
    rerun, calls = plan.isolate("divide", tile=98, iteration=2), []
    tracer = sys.gettrace()
    sys.settrace(lambda frame, *_: calls.append((frame.f_code.co_name, threading.get_ident())))
    try:
        memory = rerun()
    finally:
        sys.settrace(tracer)
    assert calls.count(("fragile", threading.get_ident())) == 1
    assert memory["y"].tolist() == rerun()["y"].tolist() == [3]
    with pytest.raises(tfl.CodeletError, match="tile 99"):
        plan.isolate(0, tile=99, iteration=3)()
    for arguments in ("divid", 0), ("divide", 100), ("divide", 0, 4), (1, 0):
        with pytest.raises(tfl.TileflowError, match=r"Did you mean|no vertex|must be"):
            plan.isolate(*arguments)


@pytest.mark.parametrize(
    ("decorator", "fields", "message"),
    [
        ({"writes": "z", "slots": 1}, {}, "no parameter 'z'"),
        ({"writes": "y", "slots": 1}, {"extra": 1}, "unexpected keyword argument 'extra'"),
        ({"writes": "y", "slots": lambda n: n}, {}, "cannot plan copy"),
        ({"slots": 1}, {}, "nothing has written"),
        ({"writes": "y", "slots": 1}, {}, "read-only"),
    ],
)
def test_mistakes(decorator, fields, message):
    def copy(x, y):
        x[:] = y

    with pytest.raises(tfl.TileflowError, match=message):
        each_tile(graph(1), tfl.codelet(**decorator)(copy), np.ones(2, "f4"), **fields).run()


def test_a_codelet_from_main_runs_on_a_cluster(client):
    script = f"""
import numpy as np, tileflow as tfl
@tfl.codelet(updates="x", slots=1)
def double(x):
    x *= 2
graph = tfl.Graph()
with graph.compute_set("double") as step:
    step.add(double, 5, x=(x := graph.input("x", np.float32([21]))))
graph.output("x", x)
print(graph.plan().run({client.scheduler.address!r})["outputs/x"].item())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "42.0\n"


def test_jacobi_matches_numpy():
    u = np.random.default_rng(0).normal(size=(40, 50)).astype("f4")
    result = jacobi(u.copy(), 40, (3, 4)).plan().run()
    for _ in range(40):
        u[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4
    assert_run(result, u=u)
    assert result["profile/bytes_received"][0, 5] == 40 * 4 * (15 * 15 - 13 * 13)


def test_jacobi_plans_and_runs_in_the_same_memory_however_long():
    def peak(action):
        gc.collect()
        tracemalloc.start()
        try:
            action()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    u = np.ones((440, 440), "f4")  # large beside the tuples that Python keeps for reuse
    jacobi(u, 1, (2, 2)).plan().run()
    short, long = (min(peak(jacobi(u, n).plan) for _ in "abc") for n in (10, 10**9))
    assert long < 1.2 * short
    short, long = (peak(lambda n=n: jacobi(u, n, (2, 2)).plan().run("sync")) for n in (64, 640))
    assert long < 1.2 * short


def test_a_returned_value_is_not_silently_lost():
    g = tfl.Graph(tfl.target(tiles=1))
    x = g.input("x", np.ones(4, "f4"))
    with g.compute_set("double") as step:
        step.add(tfl.codelet(updates="x", slots=1)(lambda x: 2 * x), 0, x=x)
    with pytest.raises(tfl.CodeletError, match="returned a value"):
        g.plan().run()


def test_a_formula_that_takes_no_field_is_named():
    g = graph(1)
    with g.compute_set("fill") as step:
        fill = tfl.codelet(writes="out", slots=lambda y: 3)(lambda out: out.fill(1))
        step.add(fill, 0, out=g.tensor("out", 4, np.float32))
    with pytest.raises(tfl.TileflowError, match="slots or flops takes 'y', which is no field"):
        g.plan()
