"""Copies that are planned as exchanges of blocks and transposes."""

from dataclasses import dataclass

import numpy as np
import pytest

import tileflow as tfl
from support import assert_forms_agree, assert_run, graph
from tileflow.kernels.rearrangement.blocks import Blocks, merged
from tileflow.kernels.rearrangement.costs import vertex_slots

TYPES = "float16", "float32", "int32", "uint16", "int8", "bool"


def random_bits(shape, dtype="float16", seed=0):
    """Any patterns at all, such as NaNs with payloads."""
    dtype, rng = np.dtype(dtype), np.random.default_rng(seed)
    limit = 2 if dtype.kind == "b" else 256**dtype.itemsize
    return rng.integers(limit, size=shape).astype(f"u{dtype.itemsize}").view(dtype)


def permuting(g, values, axes=None, method="auto", source_grid=None, destination_grid=None):
    """The plan of a copy of a permuted input. A side that has no grid is mapped linearly."""
    axes = axes or range(values.ndim)[::-1]
    x = g.input("x", values)
    y = g.tensor("y", x.transpose(*axes).shape, values.dtype)
    for tensor, grid in (x, source_grid), (y, destination_grid):
        if grid:
            g.map_blocked(tensor, grid)
    g.copy(x.transpose(*axes), y, "move", method=method)
    g.output("y", y)
    return g.plan()


def steps(plan):
    return plan.profile.step_name.values.tolist()


def cycles(plan):
    return plan.profile.total_cycles.item()


def pieces(plan):
    supersteps = (step.superstep for step in plan._schedule.steps)
    return sum(len(each.read) for step in supersteps for each in step.transfers)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(320, 384), (331, 363)])
def test_a_transposing_copy_goes_through_blocks(dtype, shape):
    values = random_bits(shape, dtype)
    plan = permuting(graph(64), values)
    assert any("transpose" in name for name in steps(plan))
    assert cycles(plan) < cycles(permuting(graph(64), values, method="plain"))
    assert_run(plan.run("sync"), y=values.T)


@pytest.mark.parametrize("dtype", TYPES)
def test_the_fast_form_has_the_bits_of_the_numpy_form(dtype):
    g = graph(6)
    permuting(g, random_bits((12, 26, 34), dtype), (0, 2, 1))
    assert_forms_agree(g)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((4, 32, 14, 14), (0, 2, 3, 1)),
        ((4, 14, 14, 32), (0, 3, 1, 2)),
        ((2, 64, 64, 3), (0, 3, 1, 2)),
        ((24, 20, 28), (2, 1, 0)),
        ((6, 1, 8, 12, 5, 8), (4, 5, 1, 0, 3, 2)),
    ],
)
def test_any_axes_can_be_innermost(shape, axes):
    values = random_bits(shape)
    plan = permuting(graph(16), values, axes)
    assert cycles(plan) < cycles(permuting(graph(16), values, axes, "plain")) / 1.5
    assert_run(plan.run("sync"), y=values.transpose(axes))


@pytest.mark.parametrize(
    ("grids", "expected"),
    [
        ({}, ["move (transpose in blocks)", "move"]),
        ({"source_grid": (8, 8)}, ["move (transpose at the source)", "move"]),
        ({"destination_grid": (8, 8)}, ["move (transpose at the destination)"]),
    ],
)
def test_blocks_that_a_side_already_has_save_an_exchange(grids, expected):
    values = random_bits((160, 160))
    plan = permuting(graph(64), values, **grids)
    assert steps(plan) == expected
    exchanges = np.count_nonzero(plan.profile.bytes_received.sum("tile"))
    assert exchanges == (1 if grids else 2)
    assert_run(plan.run("sync"), y=values.T)


@pytest.mark.parametrize(
    ("shape", "axes", "method"),
    [
        ((256, 256), (1, 0), "plain"),
        ((16, 16), (1, 0), "auto"),
        ((256, 256), (0, 1), "auto"),
        ((16, 16, 64), (1, 0, 2), "auto"),
    ],
)
def test_plain_small_and_straight_copies_are_one_step(shape, axes, method):
    assert steps(permuting(graph(16), random_bits(shape), axes, method)) == ["move"]


@pytest.mark.parametrize(("is_view_transposed", "transposes"), [(False, True), (True, False)])
def test_it_is_the_order_in_memory_that_counts(is_view_transposed, transposes):
    g, values = graph(16), random_bits((128, 128))
    x, y = g.input("x", values), g.tensor("y", values.shape)
    g.map_blocked(x.T, (16, 1))  # column by column
    g.copy(x.T if is_view_transposed else x, y)
    g.output("y", y)
    assert ("transpose" in " ".join(steps(g.plan()))) == transposes
    assert_run(g.plan().run("sync"), y=values.T if is_view_transposed else values)


@pytest.mark.parametrize("piece", [(1, 32), (1, 8), (8, 32), (1, 1)])
@pytest.mark.parametrize("side", ["x", "y"])
def test_the_description_of_a_mapping_changes_nothing(side, piece):
    def plan(piece):
        g = graph(16)
        tensors = {"x": g.input("x", random_bits((128, 128))), "y": g.tensor("y", (128, 128))}
        start = np.indices(128 // np.array(piece)).reshape(2, -1).T * piece
        g.map(tensors[side].boxes(start, piece), (start // 32) @ [4, 1])
        g.copy(tensors["x"].T, tensors["y"])
        return g.plan()

    whole, cut = plan((32, 32)), plan(piece)
    assert "transpose" in steps(whole)[0]
    assert (steps(cut), cycles(cut)) == (steps(whole), cycles(whole))


def test_a_cyclic_mapping_is_not_listed_element_by_element():
    g = graph(16)
    x, y = g.input("x", random_bits((300, 300))), g.tensor("y", (300, 300))
    for tile in range(16):
        g.map(x.reshape(-1)[tile::16], tile)
    assert (x.scattering(), y.scattering()) == (300 * 300 - 16, 0)
    assert tfl.kernels.rearrangement.candidates(g, x, y) is None


def test_addresses_and_runs_by_hand():
    g = graph(4)
    g.map_blocked(x := g.tensor("x", (4, 6)), (2, 2))
    assert x.T.addresses([[0, 0], [2, 1], [3, 2], [4, 3]]).tolist() == [0, 5, 0, 4]
    assert (x.mean_run(), g.tensor("whole", (4, 6)).mean_run()) == (3, 24)


def test_two_descriptions_of_an_l_shape_merge_alike():
    side_by_side = Blocks(np.zeros(2, int), np.array([[0, 0], [0, 4]]), np.array([[4, 4], [2, 4]]))
    elements = np.array([(row, col) for row in range(4) for col in range(8) if row < 2 or col < 4])
    one_by_one = Blocks(np.zeros(len(elements), int), elements, np.ones_like(elements))
    for blocks in side_by_side, one_by_one:
        rows = merged(blocks, (0, 1))
        assert sorted(np.hstack([rows.start, rows.shape]).tolist()) == [[0, 0, 2, 8], [2, 0, 2, 4]]


@pytest.mark.parametrize("tiles", [1, 4, 16])
@pytest.mark.parametrize("part", [np.s_[:, :], np.s_[8:104, 0:96], np.s_[2:98, 4:100]])
def test_the_sides_may_overlap(tiles, part):
    g, values = graph(tiles), random_bits((128, 128))
    x, expected = g.input("x", values), values.copy()
    g.map_blocked(x, (int(tiles**0.5),) * 2)
    side = len(values[part])
    g.copy(x[part].T, x[:side, :side])
    expected[:side, :side] = values[part].T
    g.output("x", x)
    assert "transpose" in steps(g.plan())[0]
    assert_run(g.plan().run("sync"), x=expected)


def test_reversed_and_strided_views():
    g, values = graph(16), random_bits((128, 256))
    y = g.tensor("y", (128, 128))
    g.copy(g.input("x", values)[::-1, :128].T, y[::-1])
    g.copy(y.T, (z := g.input("z", values))[:, ::2])
    g.output("z", z)
    expected = values.copy()
    expected[:, ::2] = values[::-1, :128].T[::-1].T
    assert "transpose" in steps(g.plan())[0]
    assert_run(g.plan().run("sync"), z=expected)


def test_replicas_each_rearrange_their_own_part():
    g = tfl.Graph(tfl.target(tiles=16, ipus=2), parallel="data")
    values = random_bits((2, 96, 128))
    plan = permuting(g, values, (0, 2, 1))
    assert "transpose" in steps(plan)[0] and not plan.profile.link_bytes.any()
    assert_run(plan.run("sync"), y=values.transpose(0, 2, 1))


def test_a_broadcast_source_is_transposed_once():
    g, values = graph(16), random_bits((96, 128))
    copies = g.tensor("copies", (3, 128, 96))
    g.copy(g.input("x", values).T, copies, "move")
    g.output("copies", copies)
    assert [name.startswith("move (transpose") for name in steps(g.plan())] == [True, False]
    assert_run(g.plan().run("sync"), copies=np.stack([values.T] * 3))


@pytest.mark.parametrize("shape", [(256, 256), (250, 301)])
@pytest.mark.parametrize("ipus", [2, 3, 4])
def test_the_links_carry_what_they_do_in_a_plain_copy(ipus, shape):
    values = random_bits(shape)
    plan, plain = (permuting(graph(32, ipus=ipus), values, method=x) for x in ("auto", "plain"))
    assert cycles(plan) < cycles(plain)
    assert (plan.profile.link_bytes.sum("step") == plain.profile.link_bytes.sum("step")).all()
    assert_run(plan.run("sync"), y=values.T)


@dataclass(frozen=True)
class Transposed(tfl.Operation):
    """It maps its result only after it has copied to it."""

    method: str = "auto"

    def result(self, x):
        return tfl.Result("transposed", x.shape[::-1], x.dtype)

    def emit(self, graph, choice, x):
        out = graph.tensor("transposed", x.shape[::-1], x.dtype)
        graph.copy(x.T, out, "inner", method=self.method)
        graph.map_blocked(out, (graph.target.tiles, 1))
        return out


def copied(g, x, method):
    g.map_blocked(y := g.tensor("y", x.shape, x.dtype), (g.target.tiles, 1))
    g.copy(x.T, y, method=method)
    return y


def copied_in_an_operation(g, x, method):
    return g.apply(Transposed(method), x)


def settled_early(g, x, method):
    y = copied_in_an_operation(g, x, method)
    y.homes()
    return y


def crowded(transposed, values, tile_memory, method="auto", tiles=64):
    """Other tensors are live too, so the copy cannot tell by itself how much room it has."""
    g = graph(tiles, tile_memory=tile_memory)
    g.map_linear(x := g.input("x", values, resident=True))
    g.input("ballast", np.zeros(2**20, "f2"), resident=True)
    g.output("y", transposed(g, x, method))
    return g.plan()


def peak(plan):
    return plan.profile.tile_bytes.max().item()


@pytest.mark.parametrize("transposed", [copied, copied_in_an_operation, settled_early])
def test_the_plain_copy_is_taken_where_only_that_fits(transposed):
    values = random_bits((32, 32), "float32")
    roomy, plain = (crowded(transposed, values, "8MiB", method, 8) for method in ("auto", "plain"))
    assert "(transpose" in steps(roomy)[0] and peak(roomy) > peak(plain)
    tight = crowded(transposed, values, peak(plain), tiles=8)
    assert steps(tight) == steps(plain)
    assert_run(tight.run("sync"), y=values.T)


@pytest.mark.parametrize("shape", [(512, 512), (510, 510)])
def test_a_rearrangement_runs_in_slices_where_memory_is_short(shape):
    values = random_bits(shape)
    roomy = crowded(copied, values, "624KiB")
    tight = crowded(copied, values, peak(roomy) - 2000)
    assert "slice 1" in " ".join(steps(tight))
    assert cycles(tight) < cycles(crowded(copied, values, "624KiB", "plain")) / 3
    assert_run(tight.run("sync"), y=values.T)


def test_a_copy_in_an_operation_is_rearranged():
    g, values = graph(64), random_bits((128, 128))
    g.output("y", g.apply(Transposed(), g.input("x", values)))
    assert steps(g.plan()) == ["inner (transpose in blocks)", "inner"]
    assert_run(g.plan().run("sync"), y=values.T)


def test_a_reshape_does_not_hide_a_transpose():
    g, values = graph(16), random_bits((128, 96))
    y = g.tensor("y", values.size)
    y[...] = g.input("x", values).T.reshape(-1)
    g.output("y", y)
    assert any("transpose" in name for name in steps(g.plan()))
    assert_run(g.plan().run("sync"), y=values.T.ravel())


@pytest.mark.parametrize("in_place", [False, True])
def test_an_elementwise_operand_that_lies_transposed_is_rearranged(in_place):
    g = graph(16)
    values = np.random.default_rng(0).integers(-99, 99, (128, 128)).astype("f2")
    g.map_linear(x := g.input("x", values))
    g.output("sum", tfl.kernels.add(g, x, x.T, in_place=in_place))
    assert steps(g.plan())[0].startswith("rearrange x (transpose")
    assert_run(g.plan().run("sync"), sum=values + values.T)


@tfl.codelet(updates="total", slots=lambda total: total.size)
def accumulate(total, term):
    total += term


@pytest.mark.parametrize("is_same_variable", [False, True])
@pytest.mark.parametrize(
    "add_to",
    [
        lambda g, x, y: tfl.kernels.scaled_add(g, x, y, form="x+by"),
        lambda g, x, y: tfl.kernels.spread(g, accumulate, total=x, term=y),
    ],
)
def test_so_is_that_of_a_scaled_add_or_a_spread_codelet(add_to, is_same_variable):
    g = graph(16)
    values = np.random.default_rng(0).integers(-99, 99, (128, 128)).astype("f2")
    g.map_linear(x := g.input("x", values))
    g.map_linear(y := g.input("y", values))
    add_to(g, x, x.T if is_same_variable else y.T)
    g.output("sum", x)
    assert "(transpose" in steps(g.plan())[0]
    assert_run(g.plan().run("sync"), sum=values + values.T)


def test_so_is_that_of_a_dropout_which_lies_across_its_reference():
    g = graph(16)
    values = np.random.default_rng(0).integers(-99, 99, (128, 128)).astype("f2")
    g.map_linear(x := g.input("x", values))
    g.output("y", tfl.kernels.dropout(g, x.T, keep=0.5, modifier=0, reference=x))
    assert "(transpose" in steps(g.plan())[0]
    assert_run(g.plan().run("sync"), y=g.reference()["y"].astype("f2"))


def test_a_dense_layer_does_not_fetch_its_gradient_element_by_element():
    """That would take some 18 cycles for each of a tile's weights."""
    run = tfl.run("train-step", method="dense", rows=256, cols=256, tiles=8, values=False)
    assert run["profile/copy_cycles"].max() < 256 * 256 / 8


@pytest.mark.filterwarnings("error")
def test_an_empty_view_can_be_broadcast():
    g = graph(5, ipus=2)
    x, y = g.input("x", np.ones((4, 2, 8), "f2")), g.input("y", np.ones((3, 0, 2, 8), "f2"))
    g.copy(x[:0], y)
    g.output("y", y)
    assert_run(g.plan().run("sync"), y=np.ones((3, 0, 2, 8), "f2"))


def random_side(g, rng, name, values):
    """A view with these values, of an input that has a random margin, axis order and mapping."""
    axes = rng.permutation(values.ndim)
    margins = rng.integers(0, 4, (values.ndim, 2)) * (rng.random() < 0.3)
    variable = g.input(name, np.pad(values, margins).transpose(axes))
    if rng.random() < 0.6:
        stored = variable.transpose(*rng.permutation(values.ndim))
        grid = np.ones(values.ndim, int)
        for factor in tfl.columns.prime_factors(g.target.total_tiles):
            grid[rng.integers(values.ndim)] *= factor
        g.map_blocked(stored, np.minimum(grid, stored.shape))
    inside = tuple(map(slice, margins[:, 0], margins[:, 0] + values.shape))
    return variable.transpose(*np.argsort(axes))[inside]


def random_copy(seed, method):
    rng = np.random.default_rng(seed)
    g = graph(int(rng.choice([2, 8, 24, 64])), ipus=int(rng.choice([1, 1, 2, 4])))
    rank = rng.integers(2, 5)
    shape = np.ceil(rng.choice([4e3, 6e4]) ** rng.dirichlet([4] * rank)).astype(int)
    shape = -(-shape // 4) * 4 if rng.random() < 0.5 else shape
    values = random_bits(shape, rng.choice(["float16", "float16", "float32", "uint8"]), seed)
    x, y = random_side(g, rng, "x", values), random_side(g, rng, "y", np.zeros_like(values))
    g.copy(x, y, method=method)
    g.output("y", y)
    return g.plan(), values


@pytest.mark.parametrize("seed", range(30))
def test_random_copies_are_right_and_never_much_slower_than_plain(seed):
    (plan, values), (plain, _) = random_copy(seed, "auto"), random_copy(seed, "plain")
    assert cycles(plan) <= 1.25 * cycles(plain)
    assert plan.profile.link_bytes.sum() == plain.profile.link_bytes.sum()
    assert_run(plan.run("sync"), y=values)


@pytest.mark.parametrize(
    ("axes", "grids"),
    [((1, 0), {}), ((0, 1), {"source_grid": (1, 1472), "destination_grid": (1472, 1)})],
)
def test_a_copy_between_all_the_tiles_of_a_chip_has_few_pieces(axes, grids):
    """A plain copy has at least one for each of the 2.2 million pairs of tiles."""
    values = np.broadcast_to(np.float16(1), (3162, 3162))
    assert pieces(permuting(tfl.Graph("gc200"), values, axes, **grids)) < 600_000


@pytest.mark.parametrize(
    ("itemsize", "sizes", "expected"),
    [
        (2, (6, 16, 16), [29 + 18 + 4 * 20] * 6),  # a matrix each
        (2, (1, 48, 64), [29 + 18 + 2 * 68] * 6),  # 8 rows each
        (2, (12, 4, 4), [29 + 4 * 2] * 6),
        (2, (6, 48, 4), [27 + 27 + 48] * 6),
        (2, (1, 10, 3), [15 + 8 + 3 * 10] * 4 + [15 + 8 + 3 * 8] * 2),  # slow, in 2 rows or 1
        (4, (6, 4, 8), [27 + 11 + 2 * 15] * 6),
        (4, (6, 3, 5), [13 + 8 + 5 * 11] * 6),
    ],
)
def test_slots_by_hand(itemsize, sizes, expected):
    assert vertex_slots(itemsize, *sizes).tolist() == [expected]
