"""The sparse workloads under each planner, and with single elements."""

import json

import numpy as np
import pytest
import scipy.io
import xarray as xr

import tileflow as tfl

PASSES = [
    ("tileflow", "forward"),
    ("tileflow", "grad_input"),
    ("tileflow", "gradw"),
    ("static", "forward"),
    ("dynamic", "forward"),
    ("dynamic", "grad_input"),
    ("dynamic", "gradw"),
]


def integers(seed, *shape):
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(np.float16)


def run_pass(name, w, q, s, inputs=None, **parameters):
    """The pass's result as a dense array."""
    inputs = inputs or {}
    if name == "gradw":
        return tfl.run("gradw", {"q": q, "s": s, **inputs}, **parameters).tileflow.to_dense()
    dense = {"s": s} if name == "forward" else {"q": q}
    return tfl.run("spmm", {"w": w, **dense, **inputs}, direction=name, **parameters)["outputs/out"]


def exact(name, w, q, s, kept):
    w, q, s = w * kept.astype(float), q.astype(float), s.astype(float)
    return {"forward": s @ w.T, "grad_input": q @ w, "gradw": q.T @ s * kept}[name]


@pytest.mark.parametrize("block", [1, 4, 8, 16])
@pytest.mark.parametrize(("planner", "name"), PASSES)
def test_every_pass_is_exact_on_small_integers(planner, name, block):
    rows, cols = 10 * block, 7 * block
    w, q, s = integers(0, rows, cols), integers(1, 12, rows), integers(2, 12, cols)
    scattered = np.random.default_rng(block).random((10, 7)) < 0.3
    clustered = np.zeros((10, 7), bool)
    clustered[:3] = clustered[:, 2] = True
    for mask, tiles_per_task in (scattered, 5), (clustered, 16):
        options = {"block": block, "tiles": 16, "tiles_per_task": tiles_per_task}
        out = run_pass(name, w, q, s, {"mask": mask}, planner=planner, scheduler="sync", **options)
        kept = np.kron(mask, np.ones((block, block)))
        np.testing.assert_array_equal(out, exact(name, w, q, s, kept))


@pytest.mark.parametrize(("planner", "name"), PASSES)
def test_a_pattern_of_elements_runs_as_it_is(planner, name, tmp_path):
    kept = np.random.default_rng(0).random((27, 51)) < 0.1
    w, q, s = integers(0, 27, 51), integers(1, 6, 27), integers(2, 6, 51)
    scipy.io.mmwrite(tmp_path / "pattern.mtx", scipy.sparse.coo_array(kept * 1))
    starts, columns = np.append(0, kept.sum(axis=1).cumsum()), np.nonzero(kept)[1]
    lines = f"27, 51, {kept.sum()}", " ".join(map(str, starts)), " ".join(map(str, columns))
    (tmp_path / "pattern.smtx").write_text("\n".join(lines))
    for path in tmp_path.iterdir():
        options = {"pattern": path, "block": 1, "tiles": 8, "tiles_per_task": 8}
        out = run_pass(name, w, q, s, planner=planner, **options)
        np.testing.assert_array_equal(out, exact(name, w, q, s, kept))


@pytest.mark.parametrize("planner", ["tileflow", "static", "dynamic"])
def test_a_pattern_of_elements_needs_no_level_and_no_sizes(planner, shared):
    path = shared / "data/jagmesh7.mtx"
    graph = tfl.build("spmm", pattern=path, block=1, planner=planner, batch=8, tiles=64)
    run = graph.plan().run(tiles_per_task=64)
    assert run["profile/flops"] == 2 * 8 * scipy.io.mmread(path).nnz
    assert run.tileflow.errors(graph.reference()).norm < 1e-3


def test_the_distilgpt2_layer_is_near_autograd_although_it_spills(shared):
    layer = shared / "data/distilgpt2-ffn.npz"
    run = tfl.run("gradw", layer, planner="dynamic", tiles=128, tiles_per_task=128)
    autograd = np.load(shared / "data/distilgpt2-ffn-autograd.npz")["grad"]
    assert run["profile/counters"].sel(counter="spilled_blocks").sum() > 0
    assert run.tileflow.errors(autograd).norm < 1e-3


@pytest.mark.parametrize(("planner", "block"), [("tileflow", 1), ("dynamic", 1), ("dynamic", 8)])
def test_training_follows_its_reference_and_its_parameters_repeat_it(planner, block):
    sizes = {"rows": 40, "cols": 24, "batch": 16, "density": 0.3, "tiles": 8, "steps": 4}
    graph = tfl.build("train-step", planner=planner, block=block, **sizes)
    run = graph.plan().run("sync", tiles_per_task=8)
    for name, reference in graph.reference().items():
        assert run.tileflow.errors(reference, name).norm < 3e-3
    parameters = json.loads(run.attrs["parameters"])
    again = tfl.run(parameters.pop("workload"), tiles_per_task=8, **parameters)
    xr.testing.assert_identical(again["outputs"].dataset, run["outputs"].dataset)


def test_the_planners_get_the_same_random_layer():
    def product(planner):
        options = {"rows": 64, "cols": 48, "batch": 8, "density": 0.5, "dtype": "float32"}
        return tfl.run("spmm", planner=planner, tiles=8, **options)["outputs/out"]

    for planner in "static", "dynamic":
        xr.testing.assert_allclose(product(planner), product("tileflow"), atol=1e-4)


@pytest.mark.parametrize("planner", ["static", "dynamic"])
def test_popsparses_planners_keep_to_one_chip(planner):
    options = {"rows": 64, "cols": 64, "tiles": 8, "ipus": 2, "planner": planner, "values": False}
    with pytest.raises(tfl.TileflowError, match=r"for one (chip|IPU), not 2"):
        tfl.run("spmm", **options)
    assert tfl.run("spmm", parallel="auto", **options)["profile/total_cycles"] > 0


def test_a_sweep_has_the_counters_of_the_points_that_have_any():
    options = {"rows": 256, "cols": 256, "structure": "powerlaw", "tiles": 16}
    study = tfl.sweep("spmm", planner=["tileflow", "static", "dynamic"], **options)
    assert study.fits.all()
    assert study.spilled_blocks.notnull().values.tolist() == [False, False, True]
    assert study.propagation_steps[-1] > 0


@pytest.mark.parametrize(
    ("workload", "parameters", "words"),
    [
        ("gradw", {"planner": "static"}, "only a forward product"),
        ("train-step", {"planner": "static"}, "only a forward product"),
        ("spmm", {"planner": "static", "direction": "grad_input"}, "only a forward product"),
        ("spmm", {"oversize": 1}, "for the buckets of planner=dynamic"),
        ("spmm", {"partition": "2x2x2"}, "planner=tileflow, partition is AxB,"),
        ("spmm", {"planner": "dynamic", "partition": "2x2"}, "planner=dynamic, partition is AxBxC"),
        (
            "gradw",
            {"planner": "dynamic", "partition": "2x2"},
            "planner=dynamic, partition is AxBxC",
        ),
        ("gradw", {"planner": "dynamic", "batch_split": 2}, "neither batch_split"),
        ("gradw", {"planner": "dynamic", "batch_parallel": 2}, "nor batch_parallel"),
        ("train-step", {"regrow": "rigl"}, "needs planner=dynamic"),
        ("train-step", {"planner": "dynamic", "method": "dense"}, "not for dense"),
        ("spmm", {"block": 2}, "block"),
    ],
)
def test_parameters_of_another_planner_are_refused(workload, parameters, words):
    with pytest.raises(tfl.TileflowError, match=words):
        tfl.build(workload, tiles=16, **parameters)


@pytest.mark.parametrize(
    ("side", "oversize", "limit"),
    [(256, 1000, "16-bit"), (4096, 1000, "holds at least"), (256, 14, "Remedy")],
)
def test_buckets_that_are_too_large_are_blamed_on_oversize(side, oversize, limit):
    options = {"rows": side, "cols": side, "batch": 8, "density": 0.25, "partition": "1x1x4"}
    with pytest.raises(tfl.TileflowError, match=limit) as refusal:
        tfl.run("spmm", planner="dynamic", oversize=oversize, tiles=4, values=False, **options)
    assert f"oversize={oversize}" in str(refusal.value)


@pytest.mark.parametrize("planner", ["tileflow", "dynamic"])
def test_a_mask_whose_labels_lie_the_other_way_is_warned_of(planner):
    w = xr.DataArray(integers(0, 8, 8), dims=["out", "in"])
    mask = xr.DataArray(np.tri(2), dims=w.dims)
    q, s = (xr.DataArray(integers(1, 4, 8), dims=["batch", dim]) for dim in w.dims)
    for workload, inputs in ("spmm", {"w": w}), ("gradw", {"q": q, "s": s}):
        options = {"planner": planner, "block": 4, "tiles": 4}
        tfl.build(workload, {"mask": mask, **inputs}, **options)
        with pytest.warns(tfl.TileflowWarning, match="read as the weights' .'out', 'in'."):
            tfl.build(workload, {"mask": mask.T, **inputs}, **options)


@pytest.mark.parametrize("planner", ["static", "dynamic"])
def test_a_batch_that_would_need_slices_does_not_fit(planner):
    options = {"rows": 512, "cols": 512, "batch": 3072, "tiles": 16, "values": False}
    assert tfl.run("spmm", **options)["profile/total_cycles"] > 0
    with pytest.raises(tfl.OutOfTileMemory, match="slice"):
        tfl.run("spmm", planner=planner, **options)
