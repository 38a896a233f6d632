"""How GradW and the products divide their work among chips, and what that asks of the links."""

import numpy as np
import pytest

import tileflow as tfl
from support import assert_run, choices, graph
from tileflow import kernels
from tileflow.kernels.chips import ChipCut, Sample, Uses, chip_cuts

rng = np.random.default_rng(0)

CHIPS = [2, 4, 8, 16, 32, 64]
HALF = 2  # bytes
# On links this slow the fixed costs do not count, so small operands travel as large ones would.
SLOW_LINKS = {"target.link_bandwidth": "10MB/s"}


def small(*shape):
    """Integers whose sums and products are exact in half."""
    return rng.integers(-2, 3, shape).astype(np.float16)


def profile_of(workload, **parameters):
    return tfl.build(workload, **parameters).plan().profile


def link_load(profile):
    """The bytes on each step's busiest link, over all the steps: the links' time, in bytes."""
    return float((profile.link_bytes / profile.link_width).max("link").sum())


def least_link_load(first_bytes, second_bytes):
    """What the busiest links must carry, for a matrix of work with a tensor along each side.

    In GradW the work is the blocks, and the tensors are q and s. In a product it is the weights,
    and they are the input and the result. This assumes that:

    - the chips divide that matrix evenly, in any pattern, and not the batch (`parallel=model`);
    - every row of the matrix meets every column, as in a dense product or under a full mask;
    - every element has one home, wherever it suits, and travels in its own type.

    Cut the machine in the middle, so that each half has half of the work. Call a row *split* if
    both halves work on it. Its part of the tensor must then cross the middle, as an operand or as
    a partial sum, and so must that of a split column. A row of one half alone and a column of the
    other alone would meet in work that neither does. That leaves three cases:

    - every row is split, so all of the first tensor crosses;
    - every column is split, so all of the second does;
    - one half has only split rows and columns. If those are fractions x and y of all, then
      xy >= 1/2, and x * first + y * second >= sqrt(2 * first * second), which is more again.

    So the smaller tensor crosses, at least. Eight links cross the middle: two each way on each of
    the two rails, or four each way on a single card. One of them carries an eighth.
    """
    return min(first_bytes, second_bytes) / 8


@pytest.mark.parametrize("ipus", CHIPS)
@pytest.mark.parametrize("method", ["vector", "amp"])
@pytest.mark.parametrize(("rows", "cols"), [(1024, 1024), (512, 2048)])
def test_gradw_is_near_the_least_time_on_the_links(ipus, method, rows, cols):
    layer = {"rows": rows, "cols": cols, "batch": 32, "density": 1, "method": method}
    profile = profile_of("gradw", **layer, ipus=ipus, tiles=4, **SLOW_LINKS)
    assert 1 <= link_load(profile) / least_link_load(32 * rows * HALF, 32 * cols * HALF) <= 1.3


@pytest.mark.parametrize("ipus", CHIPS)
def test_spmm_is_near_the_least_time_on_the_links(ipus):
    layer = {"rows": 1024, "cols": 1024, "batch": 32, "density": 1}
    profile = profile_of("spmm", **layer, ipus=ipus, tiles=4, **SLOW_LINKS)
    assert 1 <= link_load(profile) / least_link_load(32 * 1024 * HALF, 32 * 1024 * HALF) <= 1.3


@pytest.mark.parametrize("ipus", CHIPS)
@pytest.mark.parametrize(("k", "n"), [(1024, 1024), (256, 4096)])
def test_matmul_is_near_the_least_time_on_the_links(ipus, k, n):
    profile = profile_of("matmul", m=64, k=k, n=n, ipus=ipus, tiles=4, **SLOW_LINKS)
    assert 1 <= link_load(profile) / least_link_load(64 * k * HALF, 64 * n * HALF) <= 1.3


@pytest.mark.parametrize("ipus", CHIPS)
@pytest.mark.parametrize("workload", ["gradw", "spmm"])
def test_a_random_mask_loads_the_links_little_more_than_a_full_one(ipus, workload):
    """A tenth of 256 x 256 blocks leaves hardly a row or column that half of the chips can skip."""
    layer = {"rows": 4096, "cols": 4096, "batch": 16, "density": 0.1}
    profile = profile_of(workload, **layer, ipus=ipus, tiles=4, **SLOW_LINKS)
    assert link_load(profile) <= 1.3 * least_link_load(16 * 4096 * HALF, 16 * 4096 * HALF)


def test_amp_gradw_has_the_vector_methods_link_time_and_gains_from_four_chips():
    layer = {"rows": 8192, "cols": 8192, "batch": 256}
    one = profile_of("gradw", **layer, method="amp", ipus=1)
    four = profile_of("gradw", **layer, method="amp", ipus=4)
    vector = profile_of("gradw", **layer, method="vector", ipus=4)
    assert link_load(four) == link_load(vector)
    assert four.link_cycles.sum() == vector.link_cycles.sum()
    assert four.total_cycles < one.total_cycles


@pytest.mark.parametrize("grid", [(1, 8), (8, 1), (2, 4)])
def test_operands_with_a_mapping_are_transposed_on_the_chips_that_hold_them(grid):
    g, mask = graph(2, ipus=4), np.ones((8, 8), bool)
    q, s = small(64, 128), small(64, 128)
    operands = g.input("q", q), g.input("s", s)
    for operand in operands:
        g.map_blocked(operand, grid)
    g.output("grad", kernels.sparse_gradw(g, *operands, mask, method="amp"))
    run = g.plan().run()
    blocks = (q.T.astype(int) @ s.astype(int)).reshape(8, 16, 8, 16).swapaxes(1, 2)[mask]
    assert_run(run, grad=blocks.astype(np.float16))
    crossing = run["profile/link_bytes"].sum("link")
    assert (crossing > 0).values.tolist() == [False, False, True]


@pytest.mark.parametrize("workload", ["gradw", "spmm"])
def test_a_mask_that_falls_apart_needs_no_links(workload):
    mask = np.kron(np.eye(8), np.ones((4, 4))).astype(bool)
    run = tfl.run(workload, {"mask": mask}, batch=32, ipus=8, tiles=4, values=False)
    assert run["profile/link_bytes"].sum() == 0


@pytest.mark.parametrize(
    ("workload", "options"), [("gradw", {}), ("gradw", {"method": "amp"}), ("spmm", {})]
)
def test_slices_send_nothing_twice(workload, options):
    layer = {"rows": 512, "cols": 512, "batch": 64, "density": 0.5, "batch_parallel": 1, **options}
    whole, sliced = (
        profile_of(workload, **layer, batch_split=slices, ipus=8, tiles=4, **SLOW_LINKS)
        for slices in (1, 4)
    )
    assert (sliced.link_bytes.sum("step") == whole.link_bytes.sum("step")).all()


@pytest.mark.parametrize("parallel", ["model", "data"])
def test_weights_that_every_slice_needs_cross_the_links_once(parallel):
    g = tfl.Graph(tfl.target(tiles=4, ipus=2, link_bandwidth="10MB/s"), parallel=parallel)
    mask, blocks, x = np.ones((8, 8), bool), small(64, 16, 16), small(16, 128)
    w = g.input("w", blocks)
    g.map(w, 0)
    g.output("out", kernels.sparse_matmul(g, w, g.input("s", x), mask, batch_split=4))
    run = g.plan().run()
    matrix = blocks.reshape(8, 8, 16, 16).swapaxes(1, 2).reshape(128, 128)
    assert_run(run, out=(x.astype(int) @ matrix.T.astype(int)).astype(np.float16))
    # The second chip needs all the weights for its half of the batch, or else half of them and s.
    once = blocks.nbytes if parallel == "data" else blocks.nbytes // 2 + x.nbytes
    assert run["profile/link_bytes"].sum() == once


@pytest.mark.parametrize("ipus", [2, 3, 4, 8])
def test_a_deep_product_moves_its_small_result_and_not_its_input(ipus):
    a, b, machine = small(8, 1024), small(1024, 128), {"ipus": ipus, "tiles": 3, **SLOW_LINKS}
    dense = tfl.run("matmul", {"a": a, "b": b}, **machine)
    sparse = tfl.run("spmm", {"s": a, "w": b.T}, **machine)
    assert choices(dense, "matmul")["chips"] == f"1x{ipus}x1"
    assert choices(sparse, "sparse matmul")["chips"] == f"1x{ipus}"
    for run in dense, sparse:
        assert_run(run, out=(a.astype(int) @ b.astype(int)).astype(np.float16))
        assert link_load(run["profile"]) < 0.5 * a.nbytes / 8


@pytest.mark.parametrize(("grid", "chips"), [((8, 1), "1x4x1"), ((1, 8), "1x1x4")])
def test_large_weights_stay_where_they_lie(grid, chips):
    g, a, b = graph(2, ipus=4), small(8, 512), small(512, 512)
    g.map_blocked(weights := g.input("b", b), grid)
    g.output("out", g.input("a", a) @ weights)
    run = g.plan().run()
    assert_run(run, out=(a.astype(int) @ b.astype(int)).astype(np.float16))
    assert choices(run, "matmul")["chips"] == chips


def test_a_shared_operand_is_spread_evenly_where_the_ends_have_no_room():
    def chips_of_a(tile_memory):
        g = graph(2, ipus=16, tile_memory=tile_memory, link_bandwidth="10MB/s")
        a = g.input("a", np.zeros((256, 2048), np.float16))
        g.output("out", a @ g.input("b", np.zeros((2048, 2048), np.float16)))
        g.plan()
        return {tile // 2 for tile, _ in a.regions()}

    # A tile holds 256 KiB of b and 32 of the result, and of a either 128 at the ends or 32.
    assert chips_of_a("624KiB") == {0, 1, 14, 15}
    assert chips_of_a("400KiB") == set(range(16))


def test_a_cut_says_which_axis_runs_across_the_cards():
    assert [(cut.parts, cut.order) for cut in chip_cuts(4, [9, 2])] == [
        ((2, 2), (1, 0)),
        ((2, 2), (0, 1)),
        ((4, 1), (1, 0)),
    ]
    cut = ChipCut(parts=(2, 3), order=(1, 0))
    assert cut.places.tolist() == [[0, 0], [1, 0], [0, 1], [1, 1], [0, 2], [1, 2]]
    assert cut.chip(*cut.places.T).tolist() == [0, 1, 2, 3, 4, 5]


def test_parts_are_dealt_to_their_users_in_stretches():
    part, chip = np.indices((12, 6)).reshape(2, -1)
    uses = Uses.of(part, chip, parts=12)
    assert uses.dealt_homes(False, 6).tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5]
    assert uses.dealt_homes(True, 6).tolist() == [0, 0, 0, 1, 1, 1, 4, 4, 4, 5, 5, 5]


def test_a_sample_names_the_chips_that_hold_its_elements():
    g = graph(1, ipus=6)
    g.map_blocked(x := g.tensor("x", (20, 30), "float16"), (2, 3))
    sample = Sample.of(x.T, g.target)
    assert (sample.chip == sample.index[:, 1] // 10 * 3 + sample.index[:, 0] // 10).all()
    assert np.bincount(sample.chip).tolist() == [16] * 6


def test_a_small_product_leaves_chips_out_rather_than_cut_its_sums():
    """Seven grains of columns cannot use eight chips, and the two grains of k could."""
    run = tfl.run("matmul", m=200, k=19, n=99, ipus=8, tiles=3, values=False)
    assert choices(run, "matmul")["chips"] == "1x1x7"
