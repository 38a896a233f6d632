"""`parallel="auto"`. Expected times come from plain runs on machines with fewer chips."""

import json
import pickle

import numpy as np
import pytest

import tileflow as tfl
from support import ASSIGN, assert_run, choices, cycles
from tileflow import kernels
from tileflow.compiler.chip_counts import counts_to_try

rng = np.random.default_rng(0)

LAYER = {"rows": 128, "cols": 128, "batch": 32, "density": 0.5}
WORKLOADS = [
    ("gradw", LAYER),
    ("gradw", LAYER | {"rows": 512, "batch": 256, "method": "amp"}),
    ("gradw", LAYER | {"placement": "linear"}),
    ("spmm", LAYER),
    ("spmm", LAYER | {"direction": "grad_input"}),
    ("matmul", {"m": 64, "k": 256, "n": 64}),
    ("train-step", LAYER),
    ("train-step", {"rows": 64, "cols": 64, "batch": 16, "method": "dense"}),
    ("conv", {"direction": "all", "height": 8, "width": 8, "channels": 4}),
    ("scaled-add", {"size": 600}),
    ("dropout", {"size": 600, "stream": "portable"}),
    ("transpose", {"batch": 16, "cols": 64}),
]


def small(*shape):
    """Integers whose sums and products are exact in half."""
    return rng.integers(-2, 3, shape).astype(np.float16)


def auto_graph(ipus=4, parallel="auto", **fields):
    return tfl.Graph(tfl.target("gc200", ipus=ipus, tiles=4, **fields), parallel=parallel)


def busy_chips(profile):
    working = profile.cycles.drop_sel(phase="wait").sum(["step", "phase"])
    return np.unique(profile.ipu[working > 0]).tolist()


def plain_cycles(workload, **parameters):
    try:
        return cycles(workload, **parameters)
    except tfl.TileflowError:
        return np.inf


def test_the_counts_are_all_the_chips_and_the_smaller_powers_of_two():
    counts = [counts_to_try(ipus) for ipus in (1, 2, 6, 8)]
    assert counts == [[1], [2, 1], [6, 4, 2, 1], [8, 4, 2, 1]]


@pytest.mark.parametrize(("workload", "parameters"), WORKLOADS)
def test_a_workload_is_as_fast_as_on_the_best_smaller_machine(workload, parameters):
    parameters = parameters | {"tiles": 4}
    plain = {
        (ipus, way): plain_cycles(workload, **parameters, ipus=ipus, parallel=way)
        for ipus in (1, 2, 4, 6)
        for way in ("model", "data")
    }
    ipus, way = min(plain, key=plain.get)
    run = tfl.run(workload, **parameters, ipus=6, parallel="auto")
    assert run["profile/total_cycles"] == plain[ipus, way]
    assert run["profile"].sizes["tile"] == 24
    smaller = tfl.run(workload, **parameters, ipus=ipus, parallel=way)
    assert_run(run, **{name: x.values for name, x in smaller["outputs"].data_vars.items()})
    used = len(busy_chips(smaller["profile"].to_dataset()))
    found = choices(run, "chips in use")
    assert (found["used"], found["idle"]) == (used, 6 - used)
    for count, cycles_on_count in found["cycles"].items():
        assert cycles_on_count == min(plain[int(count), way] for way in ("model", "data"))


def test_the_summary_says_why_chips_are_idle_and_the_parameters_repeat_the_run():
    layer = {"rows": 64, "cols": 64, "batch": 8, "density": 1, "tiles": 16}
    on_all = min(cycles("gradw", **layer, ipus=4, parallel=way) for way in ("model", "data"))
    ratio = on_all / cycles("gradw", **layer)
    run = tfl.run("gradw", **layer, ipus=4, parallel="auto", values=False)
    words = f"1 in use and 3 left idle, because all 4 would take {ratio:.2f} times as long"
    assert words in tfl.summary(run)
    parameters = json.loads(run.attrs["parameters"])
    assert cycles(parameters.pop("workload"), **parameters) == run["profile/total_cycles"]


@pytest.mark.parametrize(
    ("size", "words"),
    [(2**16, "all 4 in use"), (8, "1 in use and 3 left idle, because all 4 would be no faster")],
)
def test_local_work_takes_the_chips_that_help(size, words):
    assert words in repr(
        tfl.build("scaled-add", size=size, tiles=4, ipus=4, parallel="auto").plan()
    )


def test_a_curve_never_falls():
    sizes = LAYER | {"tiles": 4, "target.hop_cycles": 1000}
    study = tfl.sweep("gradw", ipus=[1, 2, 4, 8, 16], parallel=["model", "auto"], **sizes)
    model, auto = study.sel(parallel="model"), study.sel(parallel="auto")
    assert (model.speedup.diff("ipus") < 0).any() and (auto.speedup.diff("ipus") >= 0).all()
    assert auto.busy_ipus[-1] < 16 and "chips used" in tfl.summary(study)


def product_and_sum(g, x, w):
    g.output("total", kernels.sum(g, kernels.relu(g, g.input("x", x) @ g.input("w", w))))
    return g


def test_a_graph_is_as_fast_as_on_the_best_smaller_machine():
    x, w = small(16, 32), small(32, 64)
    run = product_and_sum(auto_graph(), x, w).plan().run()
    plain = [product_and_sum(auto_graph(ipus, "model"), x, w).plan() for ipus in (1, 2, 4)]
    times = [plan.profile.total_cycles.item() for plan in plain]
    assert run["profile/total_cycles"] == min(times) < times[-1]
    assert_run(run, total=np.maximum(x @ w, 0).sum(axis=0))


def test_a_count_on_which_the_program_does_not_fit_is_no_candidate():
    def plan(ipus, parallel):
        memory = tfl.target("gc200").reserved_memory + 7000
        g = auto_graph(ipus, parallel, tile_memory=memory, link_sync_cycles=10**6)
        x = g.input("x", np.ones(8192, np.float16))
        g.output("total", kernels.sum(g, x + x))
        return g.plan()

    one, two, auto = plan(1, "model"), plan(2, "model"), plan(8, "auto")
    assert not one.fits and one.profile.total_cycles < two.profile.total_cycles
    assert auto.fits and auto.profile.total_cycles <= two.profile.total_cycles
    assert "1" not in choices(auto.run(values=False), "chips in use")["cycles"]


def test_a_program_that_fits_nowhere_is_refused_for_the_whole_machine():
    with pytest.raises(tfl.OutOfTileMemory, match="of 8 tiles are over"):
        tfl.run("scaled-add", size=2**22, tiles=2, ipus=4, parallel="auto", values=False)


def test_bad_input_is_refused_as_it_is_without_auto():
    with pytest.raises(tfl.TileflowError, match="batch must be a multiple"):
        tfl.build("transpose", batch=3, ipus=4, parallel="auto")


def test_whatever_names_its_chips_keeps_them():
    g, x, w = auto_graph(8), small(16, 32), small(32, 16)
    product_and_sum(g, x, w)
    with g.on([5]):
        g.output("pinned", pinned := g.input("a", x) + 1)
    g.map(mapped := g.input("b", x[0]), 25)
    g.map(assigned := g.tensor("assigned", 32), 25)
    with g.compute_set("assign") as step:
        step.add(ASSIGN, 25, x=mapped, y=assigned)
    g.output("assigned", assigned)
    run = g.plan().run()
    assert_run(run, pinned=x + 1, assigned=x[0], total=np.maximum(x @ w, 0).sum(axis=0))
    assert busy_chips(run["profile"].to_dataset()) == [0, 5, 6]
    assert {tile // 4 for tile, _ in pinned.regions()} == {5}
    assert "3 in use and 5 left idle" in tfl.summary(run)


@pytest.mark.parametrize("collective", [kernels.all_reduce, kernels.all_gather])
def test_a_collective_keeps_all_the_chips(collective):
    g, x = auto_graph(), small(4, 200)
    g.output("y", y := collective(g, g.input("x", x) + 1))
    assert_run(g.plan().run(), y=g.reference()["y"].astype(np.float16))
    for chip in range(4):
        assert {tile // 4 for tile, _ in y[chip].regions()} == {chip}


def test_a_mapping_that_was_asked_for_stays():
    g, x = auto_graph(), small(1024)
    y = g.input("x", x) + 1
    before = [*y.regions()]
    g.output("y", y * 2)
    assert_run(g.plan().run(), y=(x + 1) * 2)
    assert [*y.regions()] == before and before[-1][0] == 15


def test_every_kind_of_statement_moves_to_the_chips_that_are_kept():
    def program(g):
        images, kernel = g.input("images", np.ones((2, 6, 6, 8), "f2")), g.input("kernel", taps)
        g.output("conv", kernels.conv(g, images, kernel))
        total, w = g.input("total", np.zeros((16, 16), "f2")), g.input("w", weights, resident=True)
        with g.repeat(3):
            total += kernels.dropout(g, g.stream("x", batches) @ w, 0.5, stream="portable")
        left = g.input("left", np.float32(3))
        with g.repeat_while(left, limit=5):
            left -= 1
        g.copy(total.T, turned := g.tensor("turned", (16, 16)))
        g.output("turned", turned)
        return g.plan().run()

    taps, weights, batches = small(3, 3, 8), small(32, 16), small(3, 16, 32)
    run, one = program(auto_graph()), program(auto_graph(1, "model"))
    assert_run(run, **{name: x.values for name, x in one["outputs"].data_vars.items()})
    assert run["profile/total_cycles"] == one["profile/total_cycles"]


def test_a_graph_keeps_its_count_when_it_grows_or_travels():
    x, w = small(16, 32), small(32, 16)
    g = product_and_sum(auto_graph(), x, w)
    first = pickle.loads(pickle.dumps(g)).plan()
    assert g.plan().profile.total_cycles == first.profile.total_cycles
    g.output("more", g.input("more", x) * 2)
    run = g.plan().run()
    assert_run(run, more=x * 2)
    assert busy_chips(run["profile"].to_dataset()) == [0]


def test_a_program_whose_cycles_are_unknown_keeps_all_its_chips():
    hidden = tfl.Codelet("hidden", lambda _: None, lambda _: tfl.Cost(0, known=False), writes="x")

    def plan(parallel):
        g = product_and_sum(auto_graph(4, parallel), small(16, 32), small(32, 64))
        g.map(x := g.tensor("hidden", 4), 0)
        with g.compute_set("hidden") as step:
            step.add(hidden, 0, x=x)
        return g.plan()

    auto, model = plan("auto"), plan("model")
    assert auto.profile.identical(model.profile) and len(busy_chips(auto.profile)) > 1
    assert "idle" not in repr(auto)
