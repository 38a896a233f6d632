"""A dynamic layer's plan, run again with another mask or other weights."""

import numpy as np
import pytest
import xarray as xr

import tileflow as tfl

OPTIONS = {"block": 4, "tiles": 4, "planner": "dynamic"}
RANDOM_LAYER = {"rows": 32, "cols": 32, "batch": 8, "density": 0.25}


def labelled(seed, *dims):
    values = np.random.default_rng(seed).integers(-2, 3, (32, 32)).astype(np.float16)
    return xr.DataArray(values, dims=dims)


def inputs_of(workload):
    """All are square, so that only their labels tell which way they lie."""
    w, q, s = labelled(0, "out", "in"), labelled(1, "sample", "out"), labelled(2, "sample", "in")
    mask = xr.DataArray(np.tri(8, dtype=bool), dims=["out_block", "in_block"])
    others = {
        "spmm": {"w": w, "s": s},
        "gradw": {"q": q, "s": s},
        "train-step": {"w": w, "x": s, "y": q},
    }
    return {"mask": mask, **others[workload]}


def outputs(plan, **inputs):
    return plan.run("sync", inputs=inputs, tiles_per_task=4)["outputs"].dataset


@pytest.mark.parametrize("workload", ["spmm", "gradw", "train-step"])
def test_every_input_is_turned_back_by_its_labels(workload):
    inputs = inputs_of(workload)
    plan = tfl.build(workload, inputs, **OPTIONS).plan()
    planned = outputs(plan)
    for name, values in inputs.items():
        xr.testing.assert_identical(outputs(plan, **{name: values.T}), planned)


def test_a_mask_that_had_no_labels_has_those_of_the_weights():
    w, s = (inputs_of("spmm")[name] for name in "ws")
    plan = tfl.build("spmm", {"w": w, "s": s}, **OPTIONS).plan()
    mask = xr.DataArray(np.tri(8), dims=w.dims)
    kept = w.values * np.kron(mask, np.ones((4, 4)))
    np.testing.assert_array_equal(outputs(plan, mask=mask.T)["out"], s.values @ kept.T)


@pytest.mark.parametrize("workload", ["spmm", "train-step"])
@pytest.mark.parametrize("is_labelled", [False, True])
def test_what_the_caller_does_to_the_mask_and_the_weights_later_is_not_seen(workload, is_labelled):
    def given():
        return {name: x if is_labelled else x.values for name, x in inputs_of(workload).items()}

    inputs = given()
    plan = tfl.build(workload, inputs, **OPTIONS).plan()
    planned = outputs(plan)
    inputs["mask"][:] = inputs["w"][:] = 0
    for name in "mask", "w":
        xr.testing.assert_identical(outputs(plan, **{name: given()[name]}), planned)


@pytest.mark.parametrize(("block", "dtype"), [(1, "float16"), (4, "float16"), (16, "float32")])
def test_random_weights_keep_their_values_under_another_mask(block, dtype):
    first = np.tri(4, dtype=bool)
    second = first.copy()
    second[0, 0], second[0, 3] = False, True
    second[2, 1] = False
    identity = np.eye(4 * block, dtype=dtype)
    options = OPTIONS | {"block": block, "dtype": dtype}
    plan = tfl.build("spmm", {"mask": first, "s": identity}, **options).plan()

    def blocks(**inputs):
        matrix = outputs(plan, **inputs)["out"].values.T
        return matrix.reshape(4, block, 4, block).swapaxes(1, 2)

    before, after = blocks(), blocks(mask=second)
    np.testing.assert_array_equal(after[first & second], before[first & second])
    np.testing.assert_array_equal(after.any(axis=(2, 3)), second)
    assert not any((after[0, 3] == each).all() for each in before[first])


@pytest.mark.parametrize("name", ["w", "mask"])
def test_none_is_not_an_array(name):
    plan = tfl.build("spmm", **RANDOM_LAYER, **OPTIONS).plan()
    with pytest.raises(tfl.TileflowError, match=f"{name} must hold real numbers"):
        outputs(plan, **{name: None})


def test_a_lazy_run_fetches_only_the_outputs_that_lie_in_buckets():
    run = tfl.run("train-step", lazy=True, **RANDOM_LAYER, **OPTIONS)
    assert isinstance(run["outputs/w"].data, np.ndarray)
    assert run["outputs/grad_x"].chunks
