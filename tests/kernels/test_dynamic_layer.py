"""The dynamic layer as a whole: its buckets, its loops, its cycles and its refusals."""

import re

import numpy as np
import pytest
import xarray as xr

import tileflow as tfl
from tileflow import kernels
from tileflow.kernels.dynamic.filling import fill
from tileflow.kernels.dynamic.itinerary import Itinerary

TARGET = tfl.target("gc200", tiles=24)
PARTITION = 4, 3, 2  # regions of 3 x 3 blocks, with two buckets each
KINDS = [
    (16, "float16", "float16", "vector"),
    (16, "float16", "float32", "amp"),
    (16, "float32", "float32", "amp"),
    (8, "float16", "float16", "amp"),
    (8, "float32", "float32", "vector"),
    (4, "float16", "float32", "vector"),
    (1, "float16", "float32", "vector"),
    (1, "float32", "float32", "vector"),
]


def mask_of(kind):
    """Masks of 12 x 9 blocks. Planned for a third of them, a region has room for six of nine."""
    mask = np.zeros((12, 9), bool)
    if kind == "even":
        mask[np.arange(12)[:, None] % 3 == np.arange(9) % 3] = True
    elif kind == "within x":  # one full region in each part of X
        mask[:, 3:6] = True
    elif kind == "across x":  # the first and the third parts of X have more than they can hold
        mask[:3] = mask[6:9, 2:] = True
    elif kind == "random":
        mask = np.random.default_rng(3).random(mask.shape) < 0.4
    return mask


class Problem:
    """A layer of small integers, whose last blocks are cut short."""

    def __init__(self, block=4, dtype="float16", batch=32, **options):
        self.block, rng = block, np.random.default_rng(block)
        rows, cols = 12 * block - block // 4, 9 * block - block // 2
        shapes = (rows, cols), (batch, rows), (batch, cols)
        self.w, self.q, self.s = (rng.integers(-2, 3, shape).astype(dtype) for shape in shapes)
        self.graph = tfl.Graph(options.pop("target", TARGET), **options.pop("settings", {}))
        options = {"partition": PARTITION, "density": 1 / 3, **options}
        sizes = {"rows": rows, "cols": cols, "batch": batch, "block": block, "dtype": dtype}
        with self.graph.on(self.graph.chips[-1]):
            self.layer = kernels.DynamicLayer(self.graph, **sizes, **options)

    def plan(self, mask):
        graph, layer = self.graph, self.layer
        w, q, s = layer.buckets(mask, self.w), graph.input("q", self.q), graph.input("s", self.s)
        graph.output("y", layer.forward(w, s))
        graph.output("grad_x", layer.input_gradient(w, q))
        layer.output("grad", w, layer.weight_gradient(w, q, s))
        return graph.plan()

    def check(self, run, mask):
        rows, cols = self.w.shape
        kept = np.kron(mask, np.ones((self.block, self.block)))[:rows, :cols]
        w, q, s = self.w * kept, self.q.astype(float), self.s.astype(float)
        np.testing.assert_array_equal(run["outputs/y"], s @ w.T)
        np.testing.assert_array_equal(run["outputs/grad_x"], q @ w)
        np.testing.assert_array_equal(run.tileflow.to_dense("grad"), q.T @ s * kept)


def assert_same_time(planned, measured):
    names = ["cycles", "total_cycles", "slots", "count", "step_flops", "counters", "bytes_received"]
    xr.testing.assert_equal(planned[names], measured[names])


def counter(profile, name, step):
    return profile.counters.sel(counter=name)[profile.step_name == step].item()


def runs_of(profile, prefix):
    return int(profile["count"][profile.step_name.str.startswith(prefix)].sum())


@pytest.mark.parametrize("exchanges", ["buckets", "operands"])
@pytest.mark.parametrize(("block", "dtype", "partials", "method"), KINDS)
def test_one_plan_is_exact_and_foresees_its_time_for_every_kind_of_spill(
    block, dtype, partials, method, exchanges
):
    problem = Problem(block, dtype, partials=partials, method=method, exchanges=exchanges)
    plan = problem.plan(mask_of("even"))
    for kind in "even", "within x", "across x", "random", "empty":
        inputs = {"mask": mask_of(kind)}
        run = plan.run("sync", inputs=inputs, tiles_per_task=24)
        problem.check(run, inputs["mask"])
        foreseen = plan.run(inputs=inputs, values=False)
        assert_same_time(foreseen["profile"].dataset, run["profile"].dataset)


@pytest.mark.parametrize("block", [1, 4, 8, 16])
def test_the_masks_force_each_kind_of_spill(block):
    partition = Problem(block).layer.partition

    def guests(kind):
        """The sub-groups in other regions of their own part of X, and in other parts of X."""
        groups = partition.sizes.kit.decode(fill(partition, mask_of(kind)).meta)
        x, y, _ = np.unravel_index(groups.bucket, PARTITION)
        is_across = groups.x_part != x
        return np.count_nonzero(~is_across & (groups.y_part != y)), np.count_nonzero(is_across)

    assert guests("even") == (0, 0)
    assert guests("within x")[0] > 0 == guests("within x")[1]
    assert guests("across x")[1] > 0


def test_the_course_of_a_spill_of_one_part_in_x():
    """With 4 x 3 regions. The last words have the distances 0 and 1, and not 2 or 3."""
    itinerary = Itinerary(np.uint16([2, 3, 1, 0b11, 0b00]))
    assert itinerary.turns() == [2, 2, 1, 3, 0]
    assert itinerary.moves_home(4, 3) == [1, 3]  # 5 moves in Y and 1 in X have been made


@pytest.mark.parametrize("exchanges", ["buckets", "operands"])
def test_no_bit_or_cycle_depends_on_the_grouping(exchanges):
    problem = Problem(
        8, partials="float16", exchanges=exchanges, settings={"rounding": "stochastic"}
    )
    problem.s = np.random.default_rng(0).normal(size=problem.s.shape).astype(np.float16)
    plan = problem.plan(mask_of("across x"))
    first, *others = (plan.run("threads", tiles_per_task=width) for width in (24, 5, 1))
    for run in others:
        xr.testing.assert_identical(run["outputs"].dataset, first["outputs"].dataset)
        assert_same_time(run["profile"].dataset, first["profile"].dataset)


def test_the_profile_has_the_spills_the_padding_and_the_steps_of_a_hand_count():
    problem = Problem(16)
    assert problem.layer.partition.capacity == 3  # 36 blocks in 24 buckets, and 30% more
    profile = problem.plan(mask_of("within x")).profile
    # Each full region gives three blocks to the one before it, which is one stop of two steps.
    assert counter(profile, "spilled_blocks", "forward distribute") == 4 * 3
    assert counter(profile, "padding_blocks", "forward distribute") == 24 * 3 - 36
    assert runs_of(profile, "forward propagate") == 2
    assert "2 propagation steps, 12 spilled blocks" in tfl.summary(
        problem.graph.plan().run(values=False)
    )


def test_a_distance_in_x_that_no_block_has_is_passed_over():
    problem = Problem(16)
    mask = np.zeros((12, 9), bool)
    mask[6:9] = True
    mask[3:6] = mask_of("even")[3:6] | np.roll(mask_of("even")[3:6], 1, axis=1)  # just full
    profile = problem.plan(mask).profile
    assert runs_of(profile, "forward propagate x") == 2
    assert runs_of(profile, "forward propagate y") == 2 + 3  # at the distances 0 and 2
    problem.check(problem.graph.plan().run("sync", tiles_per_task=24), mask)


def test_an_even_mask_takes_no_step_of_propagation():
    profile = Problem(16).plan(mask_of("even")).profile
    assert not profile["count"][profile.step_name.str.contains("propagate")].any()
    assert profile.flops == 3 * 2 * 32 * 36 * 16**2


def test_the_partition_depends_on_the_density_and_not_on_the_mask():
    def planned(structure):
        options = {"rows": 512, "cols": 512, "batch": 32, "tiles": 64, "structure": structure}
        run = tfl.run("spmm", planner="dynamic", values=False, **options)
        return run.attrs["choices"], run["profile/total_cycles"].item()

    (uniform, uniform_cycles), (banded, banded_cycles) = planned("uniform"), planned("powerlaw")
    assert uniform == banded
    assert uniform_cycles < banded_cycles


def test_a_mask_that_is_too_dense_is_told_what_would_hold_it():
    full = np.ones((12, 9), bool)
    plan = Problem().plan(mask_of("even"))
    with pytest.raises(tfl.TileflowError, match="no room for 36 of its 108 blocks") as refusal:
        plan.run(inputs={"mask": full})
    oversize, partition = re.search(
        r"oversize=(\S+) with partition=(\S+)", str(refusal.value)
    ).groups()
    roomy = Problem(oversize=float(oversize), partition=partition)
    roomy.check(roomy.plan(full).run("sync", tiles_per_task=24), full)


def test_a_refusal_says_when_it_counts_quarters():
    sizes = {"rows": 32, "cols": 32, "batch": 8, "density": 0.25, "dtype": "float32"}
    layer = kernels.DynamicLayer(tfl.Graph(TARGET), partition=(2, 2, 1), **sizes)
    words = "12 of its 16 blocks in 4 buckets of 1 block and.*8 x 8 quarters.*planned for 4 blocks"
    with pytest.raises(tfl.TileflowError, match=words):
        layer.buckets(np.ones((2, 2)))


def test_weights_that_were_given_as_blocks_keep_their_places_under_another_mask():
    problem, mask = Problem(), mask_of("even")
    graph, layer = problem.graph, problem.layer
    blocks = np.arange(36 * 16).reshape(36, 4, 4)
    w = layer.buckets(mask, blocks)
    layer.output("w", w, w.values)
    graph.output("y", layer.forward(w, graph.input("s", problem.s)))
    plan = graph.plan()
    fewer = mask & (np.arange(12) > 0)[:, None]
    np.testing.assert_array_equal(plan.run(inputs={"mask": fewer})["outputs/w"], blocks[3:])
    shifted = np.roll(mask, 1, axis=1)
    with pytest.raises(tfl.TileflowError, match="lacks 36 of this one's: give w too"):
        plan.run(inputs={"mask": shifted})
    run = plan.run(inputs={"mask": shifted, "w": -blocks})
    np.testing.assert_array_equal(run["outputs/w"], -blocks)


def test_a_mask_of_the_hosts_that_does_not_fit_is_named_by_its_turn():
    problem = Problem()
    graph, layer = problem.graph, problem.layer
    w = layer.buckets(mask_of("even"), problem.w)
    with graph.repeat(3):
        graph.output("y", layer.forward(w, graph.input("s", problem.s)))
        layer.remask(w, lambda turn, mask, blocks: mask | (turn == 1))
    with pytest.raises(tfl.TileflowError, match="cannot hold the new mask of turn 1"):
        graph.plan().run("sync", tiles_per_task=24)


@pytest.mark.parametrize("partition", [(1, 1, 1), (1, 1, 4), (1, 5, 1), (6, 1, 2), None])
@pytest.mark.parametrize(("block", "batch"), [(1, 15), (8, 12)])
def test_any_partition_of_any_batch_is_exact(block, batch, partition):
    problem = Problem(block, batch=batch, partition=partition, density=0.47)
    plan = problem.plan(mask_of("across x"))
    run = plan.run("sync", tiles_per_task=7)
    problem.check(run, mask_of("across x"))
    assert_same_time(plan.profile, run["profile"].dataset)
    for name, exact in problem.graph.reference().items():
        np.testing.assert_array_equal(run["outputs"][name], exact)


@pytest.mark.parametrize("block", [1, 4])
def test_operands_may_live_anywhere_and_the_layer_on_any_chip(block):
    target = tfl.target("gc200", tiles=24, ipus=2)
    for settings in {"placement": "linear"}, {}:
        problem = Problem(block, target=target, settings=settings)
        run = problem.plan(mask_of("within x")).run("sync", tiles_per_task=16)
        problem.check(run, mask_of("within x"))
        assert run["outputs/grad"].tile.min() >= 24


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"partition": (5, 3, 1)}, "rows into 5 parts.*try 4 or 6"),
        ({"partition": (1, 1, 3)}, "batch into 3 parts"),
        ({"partition": (4, 9, 1)}, "more than 24 tiles"),
        ({"method": "amp", "batch": 24}, "multiple of 16"),
        ({"block": 1, "partials": "float16"}, "block=1 needs float32 partials"),
        ({"dtype": "float32", "partials": "float16"}, "float32 needs float32 partials"),
        ({"oversize": -1}, "oversize"),
    ],
)
def test_what_popsparse_cannot_plan_is_refused(options, words):
    with pytest.raises(tfl.TileflowError, match=words):
        Problem(**options)


def test_operands_that_are_not_the_layers_are_refused():
    problem = Problem()
    layer, graph = problem.layer, problem.graph
    bare = layer.buckets(mask_of("even"))
    with pytest.raises(tfl.TileflowError, match=r"s must be float16 \[32, 34\]"):
        layer.forward(bare, graph.input("q", problem.q))
    with pytest.raises(tfl.TileflowError, match="no weights"):
        layer.forward(bare, graph.input("s", problem.s))
    with pytest.raises(tfl.TileflowError, match="already has something named 'mask'"):
        layer.buckets(mask_of("even"))
    with pytest.raises(
        tfl.TileflowError, match=r"the mask's blocks \[36, 4, 4\], not \[35, 4, 4\]"
    ):
        layer.buckets(mask_of("even"), np.ones((35, 4, 4)), names=("m", "v"))


def test_at_full_size_the_partition_is_the_one_that_popsparses_rules_give():
    """By hand from those rules: 14 x 13 x 8, with buckets of 16 blocks and 188 words."""
    sizes = {"rows": 4096, "cols": 4096, "batch": 1024, "density": 1 / 4, "has_gradw": False}
    partition = kernels.DynamicLayer(tfl.Graph("bow"), **sizes).partition
    assert (partition.counts, partition.capacity, partition.words) == ((14, 13, 8), 16, 188)
