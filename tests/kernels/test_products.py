import numpy as np
import pytest
import scipy.sparse
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import tileflow as tfl
from support import (
    MODES,
    assert_forms_agree,
    assert_run,
    choices,
    cycles,
    draws,
    graph,
    special_values,
)
from tileflow import kernels

TYPES = [("float16", "float16"), ("float16", "float32"), ("float32", "float32")]
MACHINES = [{"tiles": 1}, {"tiles": 7}, {"tiles": 64}, {}, {"ipus": 4, "tiles": 16}]
MACHINES += [{"ipus": 4, "parallel": "data"}, {"ipus": 3, "tiles": 5, "placement": "linear"}]
MACHINES += [{"target": "gc2", "tiles": 12}]
rng = np.random.default_rng(0)


def small(*shape):
    return rng.integers(-2, 3, shape).astype(np.float16)


def exactly(product, dtype="float16"):
    return product.astype(dtype) + np.zeros(1, dtype)


def masked(w, mask, block):
    return w.astype(float) * mask.repeat(block, 0).repeat(block, 1)[: len(w), : w.shape[1]]


@pytest.mark.parametrize("machine", MACHINES)
def test_matmul_is_exact_on_small_integers_and_close_on_normal_data(machine):
    a, b = small(70, 300), small(300, 90)
    assert_run(tfl.run("matmul", {"a": a, "b": b}, **machine), out=exactly(a.astype(float) @ b))
    g = tfl.build("matmul", m=70, k=300, n=90, **machine)
    assert g.plan().run().tileflow.errors(g.reference()).norm < 2**-10


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("direction", ["forward", "grad_input"])
def test_spmm_is_exact_on_small_integers_and_close_on_normal_data(machine, direction):
    w, mask, back = small(150, 200), rng.random((10, 13)) < 0.3, direction == "grad_input"
    mask[3] = mask[:, 5] = False
    matrix, s = masked(w, mask, 16) if back else masked(w, mask, 16).T, small(37, w.shape[not back])
    run = tfl.run("spmm", {"w": w, "mask": mask, "s": s}, direction=direction, **machine)
    assert_run(run, out=exactly(s @ matrix))
    g = tfl.build("spmm", rows=150, cols=200, density=0.4, direction=direction, **machine)
    assert g.plan().run().tileflow.errors(g.reference()).norm < 2**-10


@given(MODES, st.sampled_from(TYPES), st.sampled_from(["gc2", "gc200"]))
def test_simd_matmul_agrees_with_numpy(modes, types, machine):
    rng, g = np.random.default_rng(modes["seed"]), graph(**modes, machine=machine)
    m, k, n = rng.integers(1, 50, 3)
    a, b = (g.input("x", special_values(rng, shape, types[0])) for shape in [(m, k), (k, n)])
    g.output("out", kernels.matmul(g, a, b, partials=types[1]))
    assert_forms_agree(g)


@given(
    MODES, st.sampled_from(TYPES), st.sampled_from(["gc2", "gc200"]), st.sampled_from([4, 8, 16])
)
def test_simd_spmm_agrees_with_numpy(modes, types, machine, block):
    rng, g = np.random.default_rng(modes["seed"]), graph(**modes, machine=machine)
    (batch, rows, cols), back = rng.integers(1, 3 * block, 3), bool(rng.integers(2))
    mask = rng.random((-(-rows // block), -(-cols // block))) < 0.7
    mask[0, 0] = True  # or else no codelet might run
    w = g.input("w", special_values(rng, (mask.sum(), block, block), types[0]))
    s = g.input("s", special_values(rng, (batch, rows if back else cols), types[0]))
    options = {"transposed": back, "width": cols if back else rows, "partials": types[1]}
    g.output("out", kernels.sparse_matmul(g, w, s, mask, **options))
    assert_forms_agree(g)


@given(st.integers(0, 2**32), st.sampled_from(TYPES), st.sampled_from([4, 8, 16]))
def test_any_split_gives_the_same_sums(seed, types, block):
    rng = np.random.default_rng(seed)
    rows, cols, batch = rng.integers([1, 1, 24], 120)
    w, s = small(rows, cols), small(batch, cols)
    mask = rng.random((-(-rows // block), -(-cols // block))) < rng.choice([0, 0.1, 0.5, 1])
    runs, bands, shares, slices, ipus = rng.integers(1, [4, 19, 3, 4, 4]).tolist()
    options = {"dtype": types[0], "partials": types[1], "ipus": ipus, "tiles": 120}
    options["parallel"] = rng.choice(["model", "data"])
    run = tfl.run(
        "spmm", {"w": w, "mask": mask, "s": s}, block=block, partition=(runs, bands),
        batch_parallel=shares, batch_split=slices, tiles_per_task=50, **options,
    )  # fmt: skip
    assert_run(run, out=exactly(s @ masked(w, mask, block).T, types[0]))
    run = tfl.run("matmul", {"a": s, "b": w.T}, tiles_per_task=50, **options)
    assert_run(run, out=exactly(s @ w.T.astype(float), types[0]))


def test_half_partials_round_every_16_terms():
    a, b = np.zeros((1, 48), "f2"), np.ones((48, 1), "f2")
    a[0, ::16] = 2048, 1, 1
    results = [tfl.run("matmul", {"a": a, "b": b}, tiles=1, partials=p) for p in TYPES[1]]
    assert [run["outputs/out"].item() for run in results] == [2048, 2050]


@pytest.mark.parametrize(
    ("workload", "sizes"),
    [
        ("matmul", {"m": 96, "k": 700, "n": 96}),
        ("spmm", {"rows": 64, "cols": 512, "batch": 250, "density": 0.5}),
    ],
)
def test_serial_steps_make_it_fit_and_keep_the_bits(workload, sizes):
    roomy, tight = (
        tfl.run(workload, **sizes, tiles=1, **{"target.tile_memory": memory})
        for memory in ("2MiB", "400KiB")
    )
    assert roomy["profile"].sizes["step"] == 1 < tight["profile"].sizes["step"]
    assert_run(tight, out=roomy["outputs/out"].values)


def test_even_runs_are_tried_where_no_rough_grid_fits():
    sizes = {"rows": 1024, "cols": 512, "batch": 512, "density": 0.5, "tiles": 128}
    assert tfl.build("spmm", **sizes, **{"target.tile_memory": "65KiB"}).plan().fits


@pytest.mark.parametrize("kib", [96, 116])
def test_the_sparse_planner_leaves_room_for_a_whole_panel_and_for_every_slice(kib):
    """A third of the tiles hold a panel of 16 KiB, where an even share would be 5 KiB."""
    sizes = {"rows": 2048, "cols": 512, "batch": 512, "density": 0.5, "tiles": 100}
    assert tfl.build("spmm", **sizes, **{"target.tile_memory": 1024 * kib}).plan().fits


@pytest.mark.parametrize(
    ("workload", "sizes"),
    [
        ("matmul", {"m": 16, "k": 10**6, "n": 16, "partition": "1x1x1"}),
        ("spmm", {"rows": 64, "cols": 64, "batch": 10**5, "partition": "1x1", "batch_parallel": 1}),
    ],
)
def test_a_misfit_is_refused_in_few_slices_and_blames_what_is_pinned(workload, sizes):
    with pytest.raises(tfl.OutOfTileMemory, match="Remedy: leave partition") as refusal:
        tfl.run(workload, **sizes, tiles=256)
    assert refusal.value.profile.sizes["step"] <= 256


def test_rows_past_the_meta_info_are_refused_and_not_wrapped():
    mask = np.arange(2**16 + 1)[:, None] == 2**16
    with pytest.raises(tfl.TileflowError, match="16-bit meta-info"):
        tfl.run("spmm", {"mask": mask}, block=4, batch=1, tiles=1)


def one_vertex(name, machine="gc200", dtype="float16", **options):
    """13 or 20 rows through 48 inputs and 32 outputs, on one tile."""
    g = graph(1, rounding="stochastic", machine=machine)
    x = g.input("x", np.ones((13 if name == "matmul" else 20, 48), dtype))
    if name == "matmul":
        out = kernels.matmul(g, x, g.input("w", np.ones((48, 32), dtype)), **options)
    else:
        block = options["block"]
        mask = np.ones((32 // block, 48 // block), bool)
        out = kernels.sparse_matmul(
            g, g.input("w", np.ones((mask.size, block, block), dtype)), x, mask
        )
    g.output("out", out)
    return g


@pytest.mark.parametrize(
    ("name", "options", "slots", "drawn"),
    [
        ("matmul", {}, (180, 178), (88, 112)),
        ("matmul", {"machine": "gc2"}, (434, 442), (192, 240)),
        ("matmul", {"dtype": "float32"}, (662, 702), (0, 0)),
        ("matmul", {"dtype": "float32", "machine": "gc2"}, (1068, 1180), (0, 0)),
        ("spmm", {"block": 4}, (1558, 422), (856, 0)),
        ("spmm", {"block": 8}, (501, 77), (280, 0)),
        ("spmm", {"block": 16}, (201, 33), (136, 0)),
        ("spmm", {"block": 4, "dtype": "float32"}, (2421, 693), (0, 0)),
        ("spmm", {"block": 16, "dtype": "float32"}, (740, 152), (0, 0)),
    ],
)  # fmt: skip
def test_slots_and_draws_are_those_of_poplibs_assembly(name, options, slots, drawn):
    """The counts, of the first and last workers, are from its codelets on the simulator."""
    g = one_vertex(name, **options)
    assert tuple(g.plan().profile.slots.values[0, 0, ::5]) == slots
    assert tuple(draws(g)[0, ::5]) == drawn


def test_the_dense_planner_is_within_5_percent_of_the_best_grid():
    sizes = {"m": 200, "k": 512, "n": 256, "tiles": 24}
    grids = [(a, b, 24 // (a * b)) for a in range(1, 25) for b in range(1, 24 // a + 1)]
    best = min(cycles("matmul", **sizes, partition=grid) for grid in grids if grid[2] <= 16)
    assert cycles("matmul", **sizes) <= 1.05 * best


@pytest.mark.parametrize("structure", ["uniform", "banded", "powerlaw"])
def test_the_sparse_planner_is_within_10_percent_of_the_best_grid(structure):
    sizes = {"rows": 512, "cols": 512, "batch": 128, "tiles": 24, "structure": structure}
    grids = [(a, b) for a in (1, 2, 3, 4, 6, 8, 12, 24) for b in (1, 2, 3, 4, 6) if a * b <= 24]
    best = min(cycles("spmm", **sizes, partition=grid) for grid in grids)
    assert cycles("spmm", **sizes) <= 1.1 * best


def test_an_operand_that_lies_the_other_way_is_turned_first():
    g, (a, b) = graph(4), small(2, 40, 40)
    x, y = (kernels.relu(g, g.input("x", values)) for values in (a, b))
    g.output("out", kernels.matmul(g, x.T, y))
    g.output("straight", kernels.matmul(g, x, y.T))
    a, b = np.maximum([a, b], 0).astype(float)
    assert_run(run := g.plan().run(), out=exactly(a.T @ b), straight=exactly(a @ b.T))
    assert np.char.startswith(run["profile/step_name"].values, "turn").sum() == 2


def test_labels_survive_and_weights_give_their_own_mask():
    w = xr.DataArray(np.eye(32, 48), {"unit": np.arange(32) + 100}, ("unit", "feature"))
    s = xr.DataArray(small(3, 48), {"sample": [*"abc"]}, ("sample", "feature"))
    sparse, dense = tfl.run("spmm", {"w": w, "s": s}), tfl.run("matmul", {"a": s, "b": w.T})
    for run in sparse, dense:
        assert run["outputs/out"].sel(sample="b", unit=105) == s[1, 5]
    assert sparse["profile/flops"] == 2 * 3 * 2 * 16**2
    assert choices(dense, "matmul")["slices"] == 1


def test_a_batch_of_sequences_is_one_batch():
    s = xr.DataArray(small(2, 3, 16), dims=("sample", "time", "feature"))
    out = tfl.run("spmm", {"w": np.eye(16), "s": s}, tiles=2)["outputs/out"]
    assert out.dims == ("batch", "row")
    assert (out.values == s.values.reshape(6, 16)).all()


W = xr.DataArray(np.eye(4), {"unit": [*"abcd"], "feature": [*"wxyz"]}, ("unit", "feature"))
S, Q = W.drop_vars("unit").rename(unit="sample"), W.drop_vars("feature").T.rename(feature="sample")


@pytest.mark.parametrize(
    ("workload", "inputs", "options", "message"),
    [
        ("matmul", {"a": small(2, 3), "b": small(4, 5)}, {}, "k is 3 in a, 4 in b"),
        ("matmul", {"a": small(2, 3)}, {}, "the input b is missing"),
        ("matmul", None, {"partition": "300x1x1"}, "more parts than"),
        ("matmul", None, {"partition": "2x2x2", "tiles": 4}, "needs more than 4 tiles"),
        ("matmul", None, {"dtype": "float32", "partials": "float16"}, "need float32 partials"),
        ("matmul", None, {"m": 10**6, "n": 10**6}, "does not fit"),
        ("spmm", {"w": small(32, 32), "mask": np.eye(3)}, {}, r"make \[2, 2\] blocks"),
        ("spmm", {"q": small(2, 32), "mask": np.eye(2)}, {}, "direction=grad_input"),
        ("matmul", {"a": S[:, ::-1], "b": W.T}, {}, "other labels along feature"),
        ("matmul", {"a": S, "b": W}, {}, "feature would meet unit"),
        ("spmm", {"w": W, "s": S[:, ::-1]}, {}, "other labels along feature"),
        ("spmm", {"w": W, "s": S.T}, {}, "feature would meet sample"),
        ("spmm", {"w": W[::-1], "q": Q}, {"direction": "grad_input"}, "other labels along unit"),
        ("train-step", {"w": W.T, "x": S, "y": Q}, {}, "unit would meet feature"),
        ("train-step", {"w": W[::-1], "x": S, "y": Q}, {}, "other labels along unit"),
        ("spmm", {"w": scipy.sparse.eye_array(4)}, {}, "toarray"),
        ("spmm", None, {"batch_split": 100}, "too few rows"),
        ("spmm", None, {"partition": "4x4", "tiles": 8}, "more than 8 tiles"),
    ],
)
def test_bad_input(workload, inputs, options, message):
    with pytest.raises(tfl.TileflowError, match=message):
        tfl.run(workload, inputs, **options)


@pytest.mark.parametrize(("parts", "stages"), [(15, 1), (16, 2), (130, 3)])
@pytest.mark.parametrize("m", [1, 20])
def test_many_partial_results_are_summed_in_stages(parts, stages, m):
    a, b = small(m, 16 * parts), small(16 * parts, 20)
    run = tfl.run("matmul", {"a": a, "b": b}, partition=(1, parts, 2), tiles=260)
    assert_run(run, out=exactly(a.astype(float) @ b))
    assert run["profile"].sizes["step"] == 1 + stages


def test_the_main_step_is_sliced_to_fit_though_the_cast_seems_too_large():
    """The cast fits only because the operands are gone by then."""
    sizes = {"m": 2000, "k": 1024, "n": 512, "tiles": 7, "ipus": 2, "partials": "float32"}
    assert tfl.build("matmul", **sizes, **{"target.tile_memory": 788632}).plan().fits


@pytest.mark.parametrize("kib", [52, 57, 60, 66])
def test_a_training_step_that_fits_still_fits_in_more_memory(kib):
    sizes = {"rows": 1215, "cols": 1044, "batch": 47, "density": 0.05, "block": 8, "tiles": 33}
    assert tfl.build("train-step", **sizes, **{"target.tile_memory": 1024 * kib}).plan().fits
