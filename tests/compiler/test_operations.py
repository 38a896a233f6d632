"""The compiler, through an operation of the tests' own whose costs are easy to count by hand."""

from dataclasses import dataclass

import numpy as np
import pytest

import tileflow as tfl
from support import assert_run, choices, graph

ROW_SLOTS = 100


@tfl.codelet(writes="out", slots=lambda x: ROW_SLOTS * len(x))
def reverse_rows(x, out):
    out[...] = x[:, ::-1]


@dataclass(frozen=True)
class Mirror(tfl.Operation):
    """Each row backwards. Any count of tiles can share the rows, and take them in slices."""

    emitted = []  # noqa: RUF012

    def result(self, x):
        return tfl.Result("mirror", x.shape, x.dtype)

    def reference(self, x):
        return x[:, ::-1]

    def replication(self, chips, x):
        return tfl.Replication(is_cut=(True,))

    def candidates(self, graph, x):
        tiles = np.array([n for n in range(1, graph.target.total_tiles + 1) if x.shape[0] % n == 0])
        rows, row_bytes = x.shape[0] // tiles, x.shape[1] * x.dtype.itemsize
        return tfl.Candidates(
            options={"tiles": tiles},
            main=tfl.Estimate(compute_cycles=6 * ROW_SLOTS * rows),
            held_bytes=rows * row_bytes,
            slicing=tfl.Slicing(grains=rows, bytes_per_grain=row_bytes, state_bytes=8),
        )

    def emit(self, graph, choice, x):
        self.emitted.append(choice)
        tiles, rows = choice["tiles"], x.shape[0] // choice["tiles"]
        graph.map_blocked(out := graph.tensor("mirror", x.shape, x.dtype), (tiles, 1))
        if graph.may_place(x):  # on other tiles than use it, so that it needs landing buffers
            graph.map_like(x[::-1], out)
        for part in choice.split(out.name, rows):
            with graph.compute_set(part.name) as step:
                for tile in range(tiles):
                    mine = slice(tile * rows + int(part.start), tile * rows + int(part.stop))
                    step.add(reverse_rows, tile, x=x[mine], out=out[mine])
        graph.record("mirror", tiles=tiles, slices=choice.slices)
        return out


@pytest.fixture(autouse=True)
def forget_emissions():
    Mirror.emitted.clear()


def numbers(*shape):
    return np.random.default_rng(0).integers(-9, 9, shape).astype("f4")


def names(plan):
    return plan.profile.step_name.values.tolist()


def test_nothing_is_emitted_until_the_plan_and_equal_operations_only_once():
    g, values = graph(4), numbers(8, 6)
    x = g.input("x", values)
    for _ in range(9):
        x = g.apply(Mirror(), x)
    g.output("x", x)
    assert Mirror.emitted == []
    plan = g.plan()
    assert [choice["tiles"] for choice in Mirror.emitted] == [4, 4]  # for a free and a placed x
    assert names(plan)[:3] == ["mirror", "mirror_2", "mirror_3"]
    assert set(plan.profile.operation.values) == {"mirror"}
    assert_run(plan.run(), x=values[:, ::-1])
    assert (g.reference()["x"] == values[:, ::-1]).all()


def test_asking_for_a_mapping_places_what_it_depends_on_and_no_more():
    g = graph(4)
    y = g.apply(Mirror(), g.input("x", numbers(8, 6)))
    z = g.apply(Mirror(), g.input("other", numbers(3, 6)))
    assert [tile for tile, _ in y.regions()] == [0, 1, 2, 3]
    assert len(Mirror.emitted) == 1
    g.output("z", z)
    g.plan()
    assert [tile for tile, _ in z.regions()] == [0, 1, 2]


def crowded(spare_bytes, resident):
    """Each tile holds 1,024 bytes of x and of its mirror, and 2,000 of another input."""
    g = graph(2, tile_memory=16384 + 2048 + 2000 + spare_bytes)
    g.map_blocked(g.input("other", np.zeros((2, 500), "f4"), resident=resident), (2, 1))
    g.copy(g.input("a", np.zeros(1, "f4")), g.tensor("b", 1, "f4"))
    g.output("y", g.apply(Mirror(), g.input("x", numbers(32, 16))))
    return g


@pytest.mark.parametrize("is_asked_early", [False, True])
def test_only_what_is_live_makes_an_operation_take_more_slices(is_asked_early):
    runs = []
    for g in crowded(950, resident=False), crowded(950, resident=True):
        if is_asked_early:
            g.outputs["y"].homes()
        runs.append(g.plan().run())
        assert_run(runs[-1], y=numbers(32, 16)[:, ::-1])
    assert [choices(run, "mirror")["slices"] for run in runs] == [1, 2]


def test_the_nearest_miss_is_refused():
    with pytest.raises(tfl.OutOfTileMemory, match=r"in step 'mirror slice \d+'.*\n.*other 2,000"):
        crowded(100, resident=True).plan().run()


@pytest.mark.parametrize("tiles_per_task", [1, 4])
def test_replicas_are_planned_on_one_chip(tiles_per_task):
    g, values = tfl.Graph(tfl.target(tiles=2, ipus=3), parallel="data"), numbers(12, 5)
    g.output("y", y := g.apply(Mirror(), g.apply(Mirror(), g.input("x", values))))
    run = g.plan().run(tiles_per_task=tiles_per_task)
    assert_run(run, y=values)
    assert [choice["tiles"] for choice in Mirror.emitted] == [2, 2]
    assert list(y.regions()) == [(tile, np.s_[2 * tile : 2 * tile + 2, 0:5]) for tile in range(6)]
    assert run["profile/link_bytes"].sum() == 0


def test_an_operand_on_another_chip_is_copied_first():
    g, values = graph(2, ipus=3), numbers(4, 5)
    with g.on([2]):
        y = g.apply(Mirror(), g.input("x", values))
    with g.on([0]):
        g.output("z", z := g.apply(Mirror(), y))
    plan = g.plan()
    assert_run(plan.run(), z=values)
    assert names(plan) == ["mirror", "copy mirror to mirror (on IPU 0)", "mirror_2"]
    assert plan.profile.interchip_bytes_sent.sum() == values.nbytes
    assert {tile for tile, _ in z.regions()} == {0, 1}
