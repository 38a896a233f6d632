"""`sparse_matmul` with blocks of 1 x 1, under tileflow's own planner."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tileflow as tfl
from support import MODES, assert_forms_agree, assert_run, choices, graph, special_values
from tileflow import kernels
from tileflow.kernels.products.elements import cells, costs, meta_info, weights
from tileflow.workloads.random_masks import random_mask

TYPES = [("float16", "float16"), ("float16", "float32"), ("float32", "float32")]
HALF = np.dtype(np.float16)
MACHINES = [{"tiles": 1}, {"tiles": 7}, {}, {"ipus": 4, "tiles": 16}]
MACHINES += [{"ipus": 4, "tiles": 9, "parallel": "data"}, {"name": "gc2", "tiles": 12}]
MACHINES += [{"ipus": 3, "tiles": 5, "placement": "linear"}]


def graph_on(name="gc200", parallel="model", placement="kernel", **fields):
    return tfl.Graph(tfl.target(name, **fields), parallel=parallel, placement=placement)


class Layer:
    """Small integers, whose products and sums are exact in any order."""

    def __init__(self, mask, batch, dtype="float16", transposed=False, seed=0):
        rng = np.random.default_rng(seed)
        self.mask, self.transposed = mask, transposed
        matrix = rng.choice([-2, -1, 1, 2], mask.shape) * mask
        self.w = matrix[mask].reshape(-1, 1, 1).astype(dtype)
        self.s = rng.integers(-2, 3, (batch, mask.shape[not transposed])).astype(dtype)
        self.expected = (self.s.astype(float) @ (matrix if transposed else matrix.T) + 0).astype(
            dtype
        )

    def on(self, g, w=None, s=None, **options):
        w, s = g.input("w", self.w) if w is None else w, g.input("s", self.s) if s is None else s
        out = kernels.sparse_matmul(g, w, s, self.mask, transposed=self.transposed, **options)
        g.output("out", out)
        return g

    def check(self, g, tiles_per_task="auto", **options):
        run = self.on(g, **options).plan().run("sync", tiles_per_task=tiles_per_task)
        assert_run(run, out=self.expected)
        return run


def uniform(rows, cols, density=0.2):
    return random_mask((rows, cols), density, "uniform", 0)


def step_names(run):
    return run["profile/step_name"].values.tolist()


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("machine", MACHINES)
def test_it_is_exact_on_every_machine(machine, transposed):
    mask = uniform(150, 203)
    mask[3] = mask[:, 5] = False
    Layer(mask, 37, transposed=transposed).check(graph_on(**machine))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("structure", "density"),
    [("banded", 0.05), ("powerlaw", 0.1), ("uniform", 0.004), ("uniform", 0), ("uniform", 1)],
)
def test_it_is_exact_on_every_kind_of_mask(structure, density, transposed):
    layer = Layer(random_mask((130, 90), density, structure, 1), 24, transposed=transposed)
    layer.check(graph_on(tiles=40), tiles_per_task=3)


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.sampled_from(TYPES))
def test_any_split_is_honoured_and_gives_the_same_sums(seed, types):
    rng = np.random.default_rng(seed)
    rows, cols, batch = rng.integers([1, 1, 18], 70)
    structure = rng.choice(["uniform", "banded", "powerlaw"])
    mask = random_mask((rows, cols), rng.choice([0, 0.02, 0.2, 1]), structure, seed)
    layer = Layer(mask, batch, types[0], bool(rng.integers(2)), seed)
    runs, bands, shares, slices, ipus = rng.integers(1, [4, 19, 3, 4, 4]).tolist()
    g = graph_on(ipus=ipus, tiles=120, parallel=rng.choice(["model", "data"]))
    pins = {"batch_parallel": shares, "batch_split": slices}
    run = layer.check(g, rng.integers(30, 200), partials=types[1], partition=(runs, bands), **pins)
    chosen = choices(run, "sparse matmul (transposed)" if layer.transposed else "sparse matmul")
    assert chosen.items() >= {"partition": f"{runs}x{bands}", **pins}.items()


@pytest.mark.parametrize("transposed", [False, True])
def test_panels_of_several_columns_and_few_pieces_give_the_same_sums(transposed, monkeypatch):
    """These limits make a small layer be cut as one with millions of elements is."""
    monkeypatch.setattr(cells, "MOST_COUNTS", 2**13)
    monkeypatch.setattr(weights, "MOST_STRETCHES", 2000)
    for structure, density in ("uniform", 0.3), ("banded", 0.1), ("uniform", 0.002):
        layer = Layer(random_mask((230, 251), density, structure, 0), 32, transposed=transposed)
        layer.check(graph_on(tiles=48), partition=(4, 3), batch_parallel=4)


@settings(max_examples=30)
@given(MODES, st.sampled_from(TYPES))
def test_simd_agrees_with_numpy(modes, types):
    rng, g = np.random.default_rng(modes["seed"]), graph(**modes)
    (batch, rows, cols), back = rng.integers(1, [50, 20, 20]), bool(rng.integers(2))
    mask = rng.random((rows, cols)) < 0.3
    w = g.input("w", special_values(rng, (mask.sum(), 1, 1), types[0]))
    s = g.input("s", special_values(rng, (batch, rows if back else cols), types[0]))
    g.output("out", kernels.sparse_matmul(g, w, s, mask, transposed=back, partials=types[1]))
    assert_forms_agree(g)


@pytest.mark.parametrize(("partials", "expected"), [("float16", 2048), ("float32", 2050)])
def test_float_partials_keep_what_halves_lose_between_bands(partials, expected):
    g = graph(3)
    w, s = g.input("w", np.ones((6, 1, 1), "f2")), g.input("s", np.float16([[2048, 1, 1, 0, 0, 0]]))
    mask = np.ones((1, 6), bool)
    g.output("out", kernels.sparse_matmul(g, w, s, mask, partials=partials, partition=(1, 3)))
    assert g.plan().run()["outputs/out"].item() == expected


@pytest.mark.parametrize("batch", [32, 30])
@pytest.mark.parametrize("transposed", [False, True])
def test_each_chip_reads_its_own_copy_of_the_weights(transposed, batch):
    layer, g = Layer(uniform(40, 50), batch, transposed=transposed), graph_on(**MACHINES[4])
    w = g.input("w", np.stack([layer.w] * 4))
    for chip in range(4):
        g.map(w[chip], 9 * chip)
    assert layer.check(g, w=w)["profile/link_bytes"].sum() == 0


@pytest.mark.parametrize("shape", [(24, 2000), (2000, 24)])
def test_chips_cut_the_long_side_of_the_matrix(shape):
    run = Layer(uniform(*shape), 16).check(graph_on(ipus=4, tiles=8))
    assert choices(run, "sparse matmul")["chips"] == ("1x4" if shape[0] == 24 else "4x1")


def test_an_operand_is_turned_only_if_its_batch_is_not_innermost():
    layer, g = Layer(np.eye(64, dtype=bool)[::-1], 32), graph_on(tiles=8)
    s, w = g.input("s", layer.s), g.input("w", np.ones_like(layer.w))
    g.map_linear(s)
    flipped = kernels.sparse_matmul(g, w, s, layer.mask)
    g.output("out", kernels.sparse_matmul(g, w, kernels.relu(g, flipped), layer.mask))
    run = g.plan().run()
    assert_run(run, out=np.maximum(layer.s, 0))
    assert {name.split()[1] for name in step_names(run) if name.startswith("turn")} == {"s"}


def test_one_tensor_of_weights_serves_both_products_in_a_loop():
    mask, g = uniform(60, 45, 0.05), graph_on(tiles=12)
    layer = Layer(mask, 20, "float32")
    w, s = g.input("w", layer.w), g.input("s", layer.s)
    with g.repeat(2):
        y = kernels.sparse_matmul(g, w, s, mask)
        back = kernels.sparse_matmul(g, w, y, mask, transposed=True)
        w *= -1
        s += back
    g.output("s", s)
    matrix = np.zeros(mask.shape)
    matrix[mask] = layer.w.ravel()
    turn = np.eye(45) + matrix.T @ matrix
    assert_run(g.plan().run(), s=(layer.s @ turn @ turn + 0).astype("f4"))


def test_weights_that_one_tile_uses_live_there():
    layer = Layer(uniform(64, 64), 4)
    run = layer.check(graph_on(tiles=4), partition=(2, 2))
    assert "gather w" not in step_names(run)
    assert run["profile/bytes_received"][0].sum() <= 2 * layer.s.nbytes


def test_a_tile_receives_only_the_columns_near_its_part_of_a_band():
    layer = Layer(random_mask((512, 512), 0.01, "banded", 0), 8)
    run = layer.check(graph_on(tiles=16), partition=(16, 1), batch_parallel=1)
    assert run["profile/bytes_received"].max() <= (512 // 16 + 8) * 8 * 2


def test_slices_keep_the_offsets_within_16_bits_unless_they_are_pinned():
    """All of `s` has 96 KiB. A codelet with wider offsets can only be estimated."""
    layer = Layer(uniform(12, 1024), 48)
    free, pinned = (layer.check(graph_on(tiles=1), batch_split=split) for split in (None, 1))
    assert choices(free, "sparse matmul")["batch_split"] == 2
    assert [run["profile/counted"][0] for run in (free, pinned)] == [True, False]


@pytest.mark.parametrize(
    ("types", "has_empty_row", "counted"),
    [(TYPES[0], False, True), (TYPES[0], True, False), (TYPES[1], False, False)],
)
def test_what_poplibs_cannot_run_is_only_estimated(types, has_empty_row, counted):
    mask = np.ones((8, 8), bool)
    mask[2] = not has_empty_row
    run = Layer(mask, 8, types[0]).check(graph_on(tiles=1), partials=types[1])
    assert run["profile/counted"][0] == counted


def test_slices_make_it_fit_and_keep_the_bits():
    rng, mask = np.random.default_rng(0), uniform(64, 256)
    layer = Layer(mask, 120)
    layer.w, layer.s = (rng.normal(size=x.shape).astype("f2") for x in (layer.w, layer.s))
    roomy, tight = (
        layer.on(graph_on(tiles=2, tile_memory=memory), partition=(2, 1)).plan().run()
        for memory in ("624KiB", "100KiB")
    )
    assert [choices(run, "sparse matmul")["batch_split"] > 1 for run in (roomy, tight)] == [0, 1]
    assert_run(tight, out=roomy["outputs/out"].values)


@pytest.mark.parametrize("structure", ["uniform", "banded", "powerlaw"])
def test_the_planner_is_within_10_percent_of_the_best_grid(structure):
    layer = Layer(random_mask((256, 256), 0.1, structure, 0), 64)

    def cycles(**pins):
        return layer.on(graph_on(tiles=24), **pins).plan().profile.total_cycles.item()

    grids = [(24 // (bands * shares), bands, shares) for bands in (1, 3) for shares in (1, 2, 4, 8)]
    assert cycles() <= 1.1 * min(cycles(partition=g[:2], batch_parallel=g[2]) for g in grids)


@pytest.mark.parametrize(
    ("lengths", "z", "rows", "worker_z"),
    [
        ([5, 1, 1, 9], 8, [1, 1, 1, 1, 0, 0], 8),  # a worker for each row
        ([2, 2, 8], 16, [2, 1, 0, 2, 1, 0], 8),  # two teams, whose members want 4 elements
        ([2, 2, 8], 12, [1, 1, 1, 0, 0, 0], 12),
        ([1] * 7, 4, [2, 2, 2, 1, 0, 0], 4),
        ([1, 9, 1, 1, 1, 2, 2, 1], 4, [2, 3, 2, 1, 0, 0], 4),
    ],
)
def test_the_workers_divide_the_rows_by_poplibs_rule(lengths, z, rows, worker_z):
    cell = meta_info.CellRows(np.array([len(lengths)]), np.array(lengths), np.arange(sum(lengths)))
    header = meta_info.decode_headers(meta_info.encode(cell, z, HALF))
    assert header.rows.tolist() == [rows]
    assert (header.z == worker_z).all()


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(("rows", "z"), [(2, 16), (5, 4), (13, 7), (30, 20)])
def test_the_estimate_is_exact_for_rows_of_one_length(rows, z, dtype):
    g = Layer(np.ones((rows, 9), bool), z, dtype).on(graph_on(tiles=1))
    estimate = costs.estimated_cycles(np.dtype(dtype), rows, rows * 9, z)
    assert 6 * g.plan().profile.slots.max() == estimate


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": 7}, "to a width of 7"),
        ({"batch_split": 3, "batch_parallel": 2}, "too few rows"),
        ({"partition": "3x2"}, "more than 4 tiles"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(tfl.TileflowError, match=message):
        Layer(uniform(8, 8), 5).on(graph_on(tiles=4), **options).plan()


@pytest.mark.parametrize("shape", [(1, 1), (9, 11), (101, 202), (700, 900)])
@pytest.mark.parametrize("density", [0, 0.001, 0.3, 1])
def test_a_banded_mask_keeps_exactly_the_elements_nearest_the_diagonal(shape, density):
    mask, (row, col) = random_mask(shape, density, "banded", 0), np.indices(shape)
    distance = np.abs((col + 0.5) / shape[1] - (row + 0.5) / shape[0])
    assert mask.sum() == round(density * mask.size)
    assert distance[mask].max(initial=0) <= distance[~mask].min(initial=1) + 1e-12
