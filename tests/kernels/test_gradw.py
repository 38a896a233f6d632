import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

import tileflow as tfl
from support import (
    MODES,
    assert_bits,
    assert_forms_agree,
    assert_run,
    choices,
    cycles,
    draws,
    graph,
    special_values,
)
from tileflow.kernels.gradw import metainfo
from tileflow.kernels.gradw.operation import SparseGradW
from tileflow.workloads.random_masks import random_mask


def reference(q, s, mask, slices=1, block=16, partials=np.float16):
    """The vector codelet's arithmetic on finite values, stated without any of tileflow."""
    q, s = (
        np.pad(x, [(0, 0), (0, -x.shape[1] % block)]).reshape(len(x), -1, block) for x in (q, s)
    )
    row, col = np.nonzero(mask)
    grad = np.zeros((len(row), block, block), partials)
    for part in np.array_split(np.arange(len(q)), slices):
        total = grad.astype(np.float32)
        for z in part:
            total += q[z, row, :, None] * s[z, col, None, :]
        grad = total.astype(partials)
    return grad.astype(q.dtype)


def layer(rows, cols, batch, density=0.5, seed=0, block=16, dtype=np.float16):
    rng = np.random.default_rng(seed)
    q, s = (rng.normal(size=(batch, n)).astype(dtype) for n in (rows, cols))
    return {"q": q, "s": s, "mask": rng.random((-(-rows // block), -(-cols // block))) < density}


def test_worked_example_of_the_meta_info():
    meta = metainfo.encode(np.array([3]), np.array([0, 0, 16]), np.array([0, 32, 16]), 16)
    words = "1 0 0 768 26 1 3  0 12 0 1  256 8 1 1  512 8 0 1  0 1 0 32  16 0 16  0"
    assert meta.data.tolist() == [int(word) for word in words.split()]
    assert meta.data.dtype == np.uint16


def test_worked_example_of_the_worker_split():
    assert metainfo.worker_runs(7) == ((3, 1), (4, 2), (1, 1), (6, 1), (0, 1), (2, 1))


def test_workers_cover_every_block_once():
    for n in range(1, 256):
        runs = metainfo.worker_runs(n)
        assert sorted(k for first, count in runs for k in range(first, first + count)) == [
            *range(n)
        ]
        assert (len(runs), max(count for _, count in runs)) == (min(n, 6), -(-n // 6))


def test_worked_example_of_the_slots():
    inputs = layer(32, 48, 8) | {"mask": [[1, 0, 1], [0, 1, 0]]}
    profile = tfl.run("gradw", inputs, tiles=1, batch_split=2)["profile"]
    products = np.array([860, 860, 860, 14, 14, 14])
    assert (profile["slots"][0, 0] == products + 12 + 192 // 6).all()  # clearing 192 vectors
    assert (profile["slots"][1, 0] == products + 5).all()
    workers = (
        profile["cycles"].sel(phase="compute")
        - profile["supervisor_cycles"]
        - profile["copy_cycles"]
    )
    assert workers.values.tolist() == [[6 * (860 + 44)], [6 * (860 + 5)]]
    assert profile["memory_bytes"].sel(category="meta-info").item() == 2 * 27
    assert (profile["busy_workers"] == 3).all() and profile["flops"] == 2 * 3 * 256 * 8


def test_a_worker_pays_for_each_row_that_it_enters():
    inputs = layer(64, 48, 1, density=1)  # 12 blocks in rows of 3: two of the pairs straddle rows
    slots = tfl.run("gradw", inputs, tiles=1, values=False)["profile/slots"][0, 0]
    assert (slots - (12 + 128) - (27 + 2 * 536)).values.tolist() == [9, 18, 9, 9, 18, 9]


def one_block(q_column, s_column, **options):
    q, s = (np.float16(column)[:, None] for column in (q_column, s_column))
    return tfl.run("gradw", {"q": q, "s": s, "mask": [[1]]}, tiles=2, **options)["outputs/grad"][
        0, 0, 0
    ]


def test_worked_example_of_the_float32_sum():
    assert one_block([2048, 0, 0, 0, 1, 1, 1, 1], [1] * 8, batch_split=2) == 2052
    assert one_block([2048, 1, 1, 1, 1], [1] * 5, batch_split=5) == 2048


def test_special_values():
    assert one_block([300, -300, 1], [300, 200, 1]) == 65504 - 60000  # the product saturates
    assert one_block([200, 200], [200, 200]) == 65504  # and so does the sum
    assert one_block([np.inf], [1]).values.view(np.uint16) == 0x7ECE
    assert one_block([2.0**-12] * 3, [2.0**-12] * 3) == 3 * 2.0**-24
    assert_bits(one_block([-0.0], [1]), np.float16(0))


TYPES = [("float16", "float16"), ("float16", "float32"), ("float32", "float32")]


@pytest.mark.parametrize("method", ["vector", "amp"])
@given(
    MODES, st.sampled_from([4, 8, 16]), st.sampled_from(TYPES), st.sampled_from(["gc2", "gc200"])
)
def test_simd_form_equals_numpy_form(method, modes, block, types, target):
    rng = np.random.default_rng(modes["seed"])
    batch, (rows, cols) = (
        rng.integers(1, 40 if method == "amp" else 8),
        rng.integers(1, 3 * block, 2),
    )
    inputs = layer(rows, cols, batch, 0.7, modes["seed"], block)
    inputs["mask"][0, 0] = True  # or else no codelet might run
    inputs |= {name: special_values(rng, inputs[name].shape, types[0]) for name in "qs"}
    options = {"block": block, "dtype": types[0], "partials": types[1], "target": target}
    if batch > (16 if method == "amp" else 1):
        options["batch_parallel" if modes["tiles"] > 2 else "batch_split"] = 2
    assert_forms_agree(tfl.build("gradw", inputs, method=method, **options, **modes))


@pytest.mark.parametrize("block", [4, 8, 16])
@pytest.mark.parametrize(("dtype", "partials"), TYPES)
def test_every_vector_variant(block, dtype, partials):
    inputs = layer(53, 70, 9, block=block, dtype=dtype)
    result = tfl.run(
        "gradw", inputs, block=block, dtype=dtype, partials=partials, tiles=5, batch_split=2
    )
    assert_run(result, grad=reference(**inputs, slices=2, block=block, partials=partials))
    assert result["profile/counted"][0]
    assert result["profile/flops"] == 2 * 9 * inputs["mask"].sum() * block**2


@pytest.mark.parametrize("block", [4, 8, 16])
@pytest.mark.parametrize(("dtype", "partials"), TYPES)
@pytest.mark.parametrize("options", [{"batch_split": 2}, {"batch_parallel": 3}])
def test_every_amp_variant_is_exact_on_small_integers(block, dtype, partials, options):
    inputs = layer(53, 70, 50, block=block, dtype=dtype)
    inputs |= {name: inputs[name].round() for name in "qs"}
    types = {"block": block, "dtype": dtype, "partials": partials}
    result = tfl.run("gradw", inputs, method="amp", tiles=7, **types, **options)
    assert_run(result, grad=reference(**inputs, block=block))
    assert result["profile/counted"][:3].all()


def test_amp_keeps_products_exact_and_rounds_half_partials_every_16_rows():
    q, s = [1 + 2.0**-10, -1], [1 + 2.0**-10, 1 + 2.0**-9]
    assert (one_block(q, s), one_block(q, s, method="amp")) == (0, 2.0**-20)
    q = np.zeros(48)
    q[[0, 16, 32]] = 2048, 1, 1
    assert one_block(q, np.ones(48), method="amp") == 2048
    assert one_block(q, np.ones(48), method="amp", partials="float32") == 2050


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [32 * (2 * 16 + 4), 0, 0, 0, 0, 0]),
        ({"method": "amp"}, [20, 20, 20, 20, 20, 12]),
        ({"method": "amp", "target": "gc2"}, [40, 40, 40, 40, 40, 24]),
        ({"method": "amp", "block": 8}, [16, 16, 16, 16, 0, 0]),
        ({"method": "amp", "block": 4}, [10, 10, 10, 10, 0, 0]),
    ],
)
def test_each_instruction_with_a_half_result_draws_once(options, expected):
    side = options.get("block", 16)
    g = tfl.build(
        "gradw",
        rows=side,
        cols=side,
        batch=16,
        density=1,
        tiles=1,
        rounding="stochastic",
        **options,
    )
    assert draws(g)[0].tolist() == expected


def test_batch_parallel_sums_the_shares():
    inputs = layer(40, 64, 11)
    result = tfl.run("gradw", inputs, tiles=20, batch_parallel=3, batch_split=2)
    shares = [
        reference(inputs["q"][rows], inputs["s"][rows], inputs["mask"], slices=2)
        for rows in np.array_split(np.arange(11), 3)
    ]
    assert_run(result, grad=sum(shares, np.float32(0)).astype(np.float16))
    assert result["outputs/grad"].tile.size == inputs["mask"].sum()


def test_idle_workers_get_advice():
    small = {"rows": 64, "cols": 64, "density": 0.5, "values": False}
    assert "batch_parallel=auto" in tfl.summary(tfl.run("gradw", tiles=2, **small))
    assert "advice" not in tfl.summary(tfl.run("gradw", tiles=1, **small))


@pytest.mark.parametrize("method", ["vector", "auto"])
@pytest.mark.parametrize(("size", "tiles"), [(32, 24), (128, 40), (256, 8)])
def test_auto_is_never_slower_than_any_choice(method, size, tiles):
    options = {"rows": size, "cols": size, "batch": 48, "density": 0.4, "tiles": tiles}
    fixed = [("vector", n) for n in range(1, min(tiles, 24) + 1)]
    fixed += [("amp", n) for n in (1, 2, 3) if method == "auto"]
    best = min(cycles("gradw", method=m, batch_parallel=n, **options) for m, n in fixed)
    assert cycles("gradw", method=method, batch_parallel="auto", **options) <= best


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((64, 64, 8, 0.0), {"tiles": 4}),
        ((160, 32, 1, 0.2), {"tiles": 3}),
        ((32, 32, 4, 1.0), {}),
        ((50, 21, 7, 0.8), {"tiles": 5, "batch_split": 3}),
        ((5, 3, 2, 1.0), {"tiles": 1}),
        ((400, 400, 3, 1.0), {"tiles": 1}),  # 625 blocks: three vertices
        ((330, 320, 2, 1.0), {"tiles": 1, "target": "gc2"}),  # more than one loop could clear
        ((256, 256, 33, 0.3), {"tiles": 16, "partition": "3x5", "placement": "linear"}),
        ((48, 48, 3000, 0.5), {"tiles": 9}),  # panels that are cut between homes
    ],
)
def test_shapes(shape, options):
    inputs = layer(*shape)
    result = tfl.run("gradw", inputs, **options)
    assert_run(result, grad=reference(**inputs, slices=options.get("batch_split", 1)))
    grad = result["outputs/grad"]
    np.testing.assert_array_equal([grad.block_row, grad.block_col], np.nonzero(inputs["mask"]))
    held = np.bincount(grad.tile, minlength=result["profile"].sizes["tile"])
    np.testing.assert_array_equal(result["profile/busy_workers"][0], np.minimum(held, 6))


def test_operands_may_be_views():
    inputs, g = layer(40, 48, 6), graph(3)
    both = g.input("both", np.hstack([inputs["q"], inputs["s"]]).T.copy()).T
    g.output("grad", tfl.kernels.sparse_gradw(g, both[:, :40], both[:, 40:], inputs["mask"]))
    assert_run(g.plan().run(), grad=reference(**inputs))


@pytest.mark.parametrize("kib", [48, 64, 100])
def test_the_default_is_the_fewest_slices_that_fit(kib):
    inputs, options = layer(256, 250, 200), {"tiles": 16, "target.tile_memory": f"{kib}KiB"}
    result = tfl.run("gradw", inputs, **options)
    slices = choices(result, "gradw")["batch_split"]
    assert_run(result, grad=reference(**inputs, slices=slices))
    if kib < 100:
        with pytest.raises(tfl.OutOfTileMemory, match="larger batch_split"):
            tfl.run("gradw", inputs, batch_split=slices - 1, **options)


def test_a_batch_longer_than_the_hardware_loop_is_sliced():
    options = {
        "rows": 16,
        "cols": 16,
        "batch": 4097,
        "density": 1,
        "target": "gc2",
        "values": False,
    }
    options["target.tile_memory"] = "4MiB"
    assert choices(tfl.run("gradw", **options), "gradw")["batch_split"] == 2
    with pytest.raises(tfl.TileflowError, match="4,096 rows"):
        tfl.run("gradw", **options, batch_split=1)


@pytest.mark.parametrize("structure", ["uniform", "banded", "powerlaw"])
def test_the_planner_is_within_2_percent_of_the_best_grid(structure):
    options = {"density": 0.2, "structure": structure, "tiles": 36}
    best = min(cycles("gradw", partition=(36 // b, b), **options) for b in range(1, 37))
    assert cycles("gradw", **options) <= 1.02 * best


def test_linear_placement_costs_more():
    kernel, linear = (
        tfl.run("gradw", tiles=256, placement=p, values=False)["profile/cycles"]
        .sel(phase="exchange")
        .max()
        for p in ("kernel", "linear")
    )
    assert linear > 1.1 * kernel


def test_random_masks():
    masks = {s: random_mask((40, 50), 0.1, s, 1) for s in ("uniform", "banded", "powerlaw")}
    assert {mask.sum() for mask in masks.values()} == {200}
    row, col = np.nonzero(masks["banded"])
    assert np.abs(row * 50 / 40 - col).max() < 4
    assert masks["powerlaw"].sum(axis=1).max() > 2 * masks["uniform"].sum(axis=1).max()


def test_random_data_follows_the_seed_and_not_the_machine():
    a, b, c = (
        tfl.run("gradw", rows=128, cols=128, **options)["outputs/grad"].values
        for options in ({"tiles": 3}, {"tiles": 100, "target": "gc2"}, {"tiles": 3, "seed": 1})
    )
    assert_bits(a, b)
    assert (a != c).mean() > 0.99 and a.astype("f4").std() == pytest.approx(8, rel=0.1)


@pytest.mark.parametrize("dtype", ["f4", "f8", ">f2"])
def test_wider_inputs_are_cast(dtype):
    inputs = layer(32, 32, 4, 1)
    wide = inputs | {name: inputs[name].astype(dtype) for name in "qs"}
    assert_run(tfl.run("gradw", wide, tiles=2), grad=reference(**inputs))


@pytest.mark.parametrize(
    ("value", "warning", "expected"), [(-1e6, "overflow", -65504), (1e-9, "vanish", 0)]
)
def test_a_lossy_cast_warns(value, warning, expected):
    with pytest.warns(tfl.TileflowWarning, match=f"1 of the 1 values of q {warning}"):
        result = tfl.run("gradw", {"q": [[value]], "s": [[1.0]], "mask": [[True]]}, tiles=1)
    assert result["outputs/grad"][0, 0, 0] == expected


@pytest.fixture(scope="module")
def distilgpt2_grad(distilgpt2):
    return reference(**distilgpt2)


@pytest.mark.parametrize("tiles", [32, 64, 1472])
def test_distilgpt2(shared, distilgpt2, distilgpt2_grad, tiles):
    result = tfl.run("gradw", distilgpt2, tiles=tiles, batch_split=1)
    assert_run(result, grad=distilgpt2_grad)
    autograd = np.load(shared / "data/distilgpt2-ffn-autograd.npz")["grad"]
    error = np.linalg.norm(result["outputs/grad"].values - autograd) / np.linalg.norm(autograd)
    assert f"{error:.2e}" == "3.26e-04"


def test_distilgpt2_in_slices_and_in_balance(distilgpt2):
    assert_run(
        tfl.run("gradw", distilgpt2, tiles=64, batch_split=3),
        grad=reference(**distilgpt2, slices=3),
    )
    profile = tfl.run("gradw", distilgpt2, tiles=64, values=False)["profile"]
    even = 6 * 1152 / (64 * 6) * (440 + 96 * 256)
    assert even < profile["cycles"].sel(phase="compute").sum("step").max() < 1.05 * even


def test_distilgpt2_stops_gaining_at_192_tiles_unless_the_batch_is_shared(distilgpt2):
    def slowest_worker(tiles):
        return tfl.run("gradw", distilgpt2, tiles=tiles, values=False)["profile/slots"].max().item()

    assert slowest_worker(191) > 1.9 * slowest_worker(192)
    assert slowest_worker(1472) > 0.99 * slowest_worker(192)
    auto = {"batch_parallel": "auto", "method": "auto"}
    assert cycles("gradw", distilgpt2, **auto) < cycles("gradw", distilgpt2, tiles=192, **auto) / 2


@pytest.mark.parametrize("spare", [0, 100_000])
def test_the_default_slices_are_the_fewest_that_fit_beside_other_inputs(spare):
    def plan(slices):
        g = graph(1)
        q, s = (g.input(name, np.ones((3000, n), "f2")) for name, n in [("q", 40), ("s", 16)])
        g.output("spare", g.input("spare", np.ones(spare, "f2")))
        mask = csr_array([[1], [0], [1]])
        g.output("grad", tfl.kernels.sparse_gradw(g, q, s, mask, batch_split=slices))
        return g.plan()

    chosen = choices(plan(None).run(values=False), "gradw")["batch_split"]
    assert chosen == next(n for n in range(1, 9) if plan(n).fits)


def test_the_early_refusal_counts_the_bytes_of_the_type():
    for dtype, size in ("float16", "20.0 GB"), ("float32", "40.0 GB"):
        with pytest.raises(tfl.OutOfTileMemory, match=size):
            tfl.build("gradw", rows=10**5, cols=10**5, batch=1, density=1, dtype=dtype)


def test_a_batch_that_needs_very_many_slices_is_refused_with_a_remedy():
    options = {"rows": 16, "cols": 16, "batch": 5_000_000, "density": 1}
    with pytest.raises(tfl.TileflowError, match="batch_parallel=auto, or ask for batch_split=850"):
        tfl.build("gradw", **options).plan()
    assert tfl.build("gradw", batch_parallel=1472, **options).plan().fits


def test_a_few_tiles_may_take_more_slices_unasked(monkeypatch):
    monkeypatch.setattr("tileflow.kernels.gradw.spreading.MAX_UNPINNED_SLICES", 1)
    target = tfl.target("gc200", tiles=4)
    plan = tfl.build("gradw", rows=16, cols=16, batch=30_000, density=1, target=target).plan()
    assert plan.fits
    assert plan.profile.sizes["step"] > 2


@pytest.mark.parametrize(
    "options",
    [
        {"rows": 16, "cols": 16, "batch": 2000, "density": 1},
        {"rows": 100, "cols": 200, "batch": 96, "block": 4, "ipus": 2},
        {"rows": 64, "cols": 64, "batch": 96, "density": 1, "dtype": "float32"},
    ],
)
@pytest.mark.parametrize("method", ["vector", "amp"])
@pytest.mark.parametrize("shares", [1, 5])
def test_a_variant_takes_no_less_than_its_bound(options, method, shares):
    g = tfl.build("gradw", tiles=10, method=method, batch_parallel=shares, **options)
    applied = g.operations[0].action
    (variant,) = applied.operation.variants(g, *applied.operands)
    assert 0 < variant.least_cycles <= g.plan().profile.total_cycles


@pytest.mark.parametrize(("batch", "chips_planned"), [(64, 1), (65, 2)])
def test_equal_replicas_are_planned_as_one_chip(monkeypatch, batch, chips_planned):
    planned, emit = [], SparseGradW.emit

    def noting_chips(self, draft, *rest):
        planned.append(draft.target.ipus)
        return emit(self, draft, *rest)

    monkeypatch.setattr(SparseGradW, "emit", noting_chips)
    inputs = layer(40, 48, batch)
    inputs |= {name: inputs[name].round() for name in "qs"}
    g = tfl.build("gradw", inputs, tiles=4, ipus=2, parallel="data")
    assert not planned
    assert_run(g.plan().run(), grad=reference(**inputs))
    assert planned == [chips_planned]
    np.testing.assert_array_equal(g.reference()["grad"], reference(**inputs))
