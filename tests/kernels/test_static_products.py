"""PopSparse's static product: its results, its plans, its layouts and its refusals."""

import numpy as np
import pytest

import tileflow as tfl
from support import assert_forms_agree, assert_run, choices, graph, special_values
from tileflow import kernels
from tileflow.kernels.products.static.bands import Bands, Lines, Shares, tiles_of_bands
from tileflow.workloads.random_masks import random_mask

BLOCKS = 1, 4, 8, 16


def product(g, w, s, mask, width=None, **options):
    return kernels.sparse_matmul(g, w, s, mask, width=width, planner="static", **options)


def dense(blocks, mask):
    side = blocks.shape[-1]
    matrix = np.zeros((*mask.shape, side, side))
    matrix[mask] = blocks
    return matrix.transpose(0, 2, 1, 3).reshape(len(mask) * side, -1)


def small_integers(g, mask, block, batch, dtype="float16", cut=(0, 0), **options):
    """Add a product whose last blocks lack so many rows and columns, and return what it must be."""
    rng = np.random.default_rng(0)
    rows, cols = np.multiply(mask.shape, block) - cut
    w = rng.integers(-2, 3, (mask.sum(), block, block)).astype(dtype)
    s = rng.integers(-2, 3, (batch, cols)).astype(dtype)
    g.output("y", product(g, g.input("w", w), g.input("s", s), mask, int(rows), **options))
    return (s @ dense(w, mask)[:rows, :cols].T + 0).astype(dtype)


def blank(g, name, *shape):
    return g.input(name, tfl.Generated(shape, "float16", np.zeros_like))


def planned(g, mask, block, batch, **options):
    """The result of a run without values."""
    w, s = blank(g, "w", mask.sum(), block, block), blank(g, "s", batch, mask.shape[1] * block)
    g.output("y", product(g, w, s, mask, **options))
    return g.plan().run(values=False)


def steps(result):
    return result["profile"].step_name.values.tolist()


@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize(
    ("structure", "density"),
    [("uniform", 0.2), ("banded", 0.2), ("powerlaw", 0.1), ("uniform", 0), ("uniform", 1)],
)
def test_small_integers_are_exact_on_any_grouping(block, structure, density):
    g, mask = graph(24), random_mask((14, 19), density, structure, 0)
    expected, plan = small_integers(g, mask, block, 40), g.plan()
    for tiles_per_task in 5, 24:
        assert_run(plan.run("sync", tiles_per_task=tiles_per_task), y=expected)


@pytest.mark.parametrize("seed", range(32))
def test_any_sizes_types_and_machines_are_exact(seed):
    rng, block = np.random.default_rng(seed), BLOCKS[seed % 4]
    target = tfl.target(rng.choice(["gc2", "gc200"]), tiles=int(rng.choice([1, 2, 7, 16, 90])))
    g = tfl.Graph(target, placement=str(rng.choice(["kernel", "linear"])))
    mask = rng.random(rng.integers(1, 20, 2)) < rng.choice([0.03, 0.3, 0.9])
    dtype, cut = rng.choice(["float16", "float32"]), rng.integers(block, size=2)
    expected = small_integers(g, mask, block, rng.integers(1, 50), dtype, cut)
    assert_run(g.plan().run("sync", tiles_per_task=int(rng.integers(1, 9))), y=expected)


@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize(("dtype", "rounding"), [("float16", "stochastic"), ("float32", "nearest")])
def test_the_fast_forms_agree_with_numpy(block, dtype, rounding):
    rng, g = np.random.default_rng(block), graph(12, rounding=rounding)
    mask = random_mask((9, 8), 0.3, "powerlaw", 0)
    w = g.input("w", special_values(rng, (mask.sum(), block, block), dtype))
    s = g.input("s", special_values(rng, (20, 8 * block), dtype))
    g.output("y", product(g, w, s, mask, partition=(1, 3), batch_parallel=2))
    assert_forms_agree(g)


@pytest.mark.parametrize(("bands", "expected"), [(1, 2048), (2, 2050)])
def test_partials_are_halves_and_their_sum_is_rounded_once(bands, expected):
    """Halves near 2048 are 2 apart, so a tile that starts there loses every 1 that it adds.

    One band has two tiles, and so two partials. Two bands have four: 2048, 1, 1 and 0.
    """
    g, w = graph(2 * bands), np.zeros((4, 4, 4), np.float16)
    w[:, 0, 0] = 2048, 1, 1, 0
    s = g.input("s", np.ones((4, 16), np.float16))
    g.output("y", product(g, g.input("w", w), s, np.ones((1, 4), bool), partition=(1, bands)))
    assert (g.plan().run()["outputs/y"][:, 0] == expected).all()


def test_thin_lines_go_last_and_the_others_keep_their_order():
    lines = Lines.of(np.array([0, 30, 1, 90, 2, 40]))  # a tenth of the mean is 2.7
    assert (lines.order.tolist(), lines.thick) == ([1, 3, 5, 4, 2, 0], 3)


def test_a_band_closes_once_it_has_an_even_part():
    bands = Bands.of(Lines.of(np.array([3, 3, 3, 3, 3, 1])), np.array([2, 4]))
    assert bands.blocks.tolist() == [[9, 7, 0, 0], [6, 6, 4, 0]]
    assert bands.widths.tolist() == [[3, 3, 0, 0], [2, 2, 2, 0]]


def test_the_last_share_and_the_last_band_take_the_tiles_that_are_left():
    shares = Shares.of(batch=40, grain=4, wanted=3, tiles=20)
    assert (shares.samples.tolist(), shares.tiles.tolist()) == ([16, 16, 8], [8, 8, 4])
    blocks = np.array([[90, 90, 20], [90, 90, 20]])
    assert tiles_of_bands(blocks, np.array([16, 4]), 2).tolist() == [[6, 6, 4], [0, 0, 0]]


# These were worked out from PopLibs' source by a separate program.
@pytest.mark.parametrize(
    ("one_in", "batch", "shares", "bands"), [(8, 1024, 8, 7), (32, 256, 4, 22)]
)
def test_it_chooses_as_popsparse_does(one_in, batch, shares, bands):
    mask = np.random.default_rng(0).permutation(256**2).reshape(256, 256) < 256**2 // one_in
    chosen = choices(planned(tfl.Graph("bow"), mask, 16, batch), "sparse matmul")
    assert chosen == {"planner": "static", "partition": f"1x{bands}", "batch_parallel": shares}


def tile_of_each(tensor):
    tiles = np.full(tensor.shape, -1)
    for tile, region in tensor.regions():
        tiles[region] = tile
    return tiles


@pytest.mark.parametrize(
    ("shares", "tile_of_block"), [(1, [0, 1, 4, 5, 2, 3, 6, 7]), (2, [0, 2, 8, 10, 4, 6, 12, 14])]
)
def test_operands_and_the_result_lie_as_popsparse_creates_them(shares, tile_of_block):
    """Each of two bands has four blocks. With two shares, a tile holds half a block."""
    g = graph(16)
    w, s = blank(g, "w", 8, 4, 4), blank(g, "s", 16, 16)
    y = product(g, w, s, np.ones((2, 4), bool), partition=(1, 2), batch_parallel=shares)
    sample, feature = np.indices((16, 16))
    assert (tile_of_each(s) == feature // 4 * 4 + sample // 4).all()
    assert (tile_of_each(y) == (feature // 4 * 4 + sample // 4)[:, :8]).all()
    assert tile_of_each(w)[:, 0, 0].tolist() == tile_of_block


def test_only_an_operand_in_another_layout_is_regrouped():
    g, mask = graph(8), np.ones((4, 4), bool)
    w, s = blank(g, "w", 16, 4, 4), blank(g, "s", 16, 16)
    g.map_linear(s)
    g.output("y", product(g, w, product(g, w, s, mask), mask))
    names = steps(g.plan().run(values=False))
    assert names.count("sparse matmul") == 2
    assert {name.split(" (")[0] for name in names if "regroup" in name} == {"regroup s"}


def test_rows_of_one_term_are_moved_and_not_summed():
    result = planned(graph(4), np.eye(4, dtype=bool), 16, 8, partition=(1, 1), batch_parallel=1)
    assert steps(result) == ["sparse matmul", "move single partials"]


def test_a_deep_row_is_spread_and_the_common_depth_is_summed_where_it_lives():
    mask = np.zeros((16, 32), bool)
    mask[0], mask[:, [0, 31]] = True, True
    profile = planned(graph(16), mask, 16, 64, partition=(1, 2), batch_parallel=1)["profile"]
    moved = profile.bytes_received[steps(profile.parent).index("move sums")].values
    row_bytes = 64 * 16 * 2
    assert moved[0] == row_bytes * 15 // 16  # tile 0 holds the deep row, and summed a 16th of it


@pytest.mark.parametrize("block", [1, 16])
def test_the_padding_of_a_batch_counts_no_flops(block):
    result = planned(graph(8), np.ones((3, 5), bool), block, 9)
    assert result["profile/flops"] == 2 * 9 * 15 * block**2


def test_a_batch_that_needs_slices_is_refused_with_the_memory_that_would_take_it():
    mask = np.ones((8, 8), bool)
    with pytest.raises(tfl.OutOfTileMemory, match=r"never slices.*\n.*smaller batch") as refusal:
        planned(graph(4), mask, 16, 4096)
    needed = refusal.value.tile_bytes
    with pytest.raises(tfl.OutOfTileMemory, match="60%"):
        planned(graph(4, tile_memory=needed - 1), mask, 16, 4096)
    assert "sparse matmul" in steps(planned(graph(4, tile_memory=2 * needed), mask, 16, 4096))


def test_offsets_past_16_bits_are_refused():
    mask = np.ones((1, 128), bool)  # 128 rows of 256 halves are 65,536 bytes
    planned(graph(2), mask, 1, 252)
    with pytest.raises(tfl.OutOfTileMemory, match="16-bit offsets"):
        planned(graph(2), mask, 1, 256)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"partials": "float32"}, "cannot take partials=float32"),
        ({"batch_split": 2}, "never slices the batch"),
        ({"partition": (2, 3)}, "give partition=1x3"),
        ({"partition": (1, 7)}, "more bands than the 6 block columns"),
        ({"batch_parallel": 5}, "too few for batch_parallel=5"),
        ({"partition": (1, 3), "batch_parallel": 2}, "8 tiles are too few"),
    ],
)
def test_what_popsparse_cannot_do_is_refused(options, message):
    with pytest.raises(tfl.TileflowError, match=message):
        planned(graph(8), np.ones((6, 6), bool), 4, 16, **options)


def on_two_chips(parallel, batch):
    g = tfl.Graph(tfl.target("gc200", ipus=2, tiles=8), parallel=parallel)
    expected = small_integers(g, random_mask((6, 7), 0.4, "uniform", 0), 4, batch)
    result = g.plan().run("sync")
    assert_run(result, y=expected)
    return result


def test_chips_cannot_share_the_matrix():
    with pytest.raises(tfl.TileflowError, match="plans for one IPU, not 2"):
        on_two_chips("model", 16)


def test_chips_can_each_take_a_part_of_the_batch():
    profile = on_two_chips("data", 16)["profile"]
    computing = profile.cycles.sel(phase="compute").sum("step").values.reshape(2, 8)
    assert computing[0].any()
    assert (computing[0] == computing[1]).all()


def test_the_search_ends_on_one_chip_if_the_batch_cannot_be_divided():
    assert choices(on_two_chips("auto", 15), "chips in use")["used"] == 1
