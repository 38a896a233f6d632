"""Masks that change during `train-step`."""

from functools import cache

import numpy as np
import pytest
import xarray as xr

import tileflow as tfl

ROWS, COLS, BATCH, BLOCK = 32, 48, 128, 4
STEPS, EVERY, RATE, MOMENTUM = 70, 8, 0.1, 0.5
OPTIONS = {
    "planner": "dynamic",
    "block": BLOCK,
    "tiles": 4,
    "keep": 1,
    "learning_rate": RATE,
    "momentum": MOMENTUM,
    "scheduler": "sync",
    "tiles_per_task": 4,
}


def elements(mask):
    return np.kron(mask, np.ones((BLOCK, BLOCK)))


@cache
def task():
    """A teacher with a quarter of the blocks, and a student's mask of as many others."""
    rng = np.random.default_rng(0)
    teacher, student = (rng.permutation(96).reshape(8, 12) < 24 for _ in range(2))
    x = rng.normal(size=(BATCH, COLS)).astype(np.float16)
    y = x @ (0.3 * rng.normal(size=(ROWS, COLS)) * elements(teacher)).T
    return {"x": x, "y": y.astype(np.float16), "mask": student}


@cache
def trained(regrow):
    regrowth = {} if regrow == "none" else {"regrow": regrow, "regrow_every": EVERY}
    return tfl.run("train-step", task(), steps=STEPS, **regrowth, **OPTIONS)


def in_float64(changes):
    """The losses, the weights and the mask of a model that is given the same changes of mask."""
    x, y, mask = task()["x"].astype(float), task()["y"].astype(float), task()["mask"].copy()
    w, velocity, losses = np.zeros((ROWS, COLS)), np.zeros((ROWS, COLS)), []
    for step in range(STEPS):
        now = changes[changes.change_step == step]
        mask[now.change_row.values, now.change_col.values] = now.values
        w, velocity = w * elements(mask), velocity * elements(mask)
        error = x @ w.T - y
        losses.append(np.square(error).sum() / 2 / BATCH)
        velocity = MOMENTUM * velocity + error.T @ x / BATCH * elements(mask)
        w = w - RATE * velocity
    return np.array(losses), w, mask


def test_rigl_reaches_a_lower_loss_than_a_fixed_mask_or_random_regrowth():
    fixed, random, rigl = (trained(each)["outputs/loss"][-1] for each in ("none", "set", "rigl"))
    assert rigl < 0.5 * fixed
    assert rigl < random < fixed


@pytest.mark.parametrize("regrow", ["set", "rigl"])
def test_the_losses_follow_a_float64_model_with_the_same_masks(regrow):
    run = trained(regrow)
    losses, w, mask = in_float64(run["outputs/regrown"])
    np.testing.assert_allclose(run["outputs/loss"], losses, rtol=5e-3)
    np.testing.assert_allclose(run.tileflow.to_dense("w"), w, atol=5e-3)
    blocks = run["outputs/w"]
    np.testing.assert_array_equal([blocks.block_row, blocks.block_col], np.nonzero(mask))
    assert mask.sum() == 24


def test_the_share_that_changes_falls_along_a_cosine():
    changes = trained("rigl")["outputs/regrown"]
    regrown = [
        int(changes[changes.change_step == step].sum()) for step in range(EVERY, STEPS, EVERY)
    ]
    assert regrown == [7, 6, 5, 4, 3, 2, 1, 0]  # 24 * 0.15 * (1 + cos(pi * step / 70))


def test_the_profile_counts_the_dense_gradient_and_the_hosts_part():
    def regrowing(regrow, **more):
        options = {"steps": STEPS, "regrow": regrow, "regrow_every": EVERY, "values": False}
        profile = tfl.run("train-step", task(), **options, **OPTIONS, **more)["profile"].dataset
        return profile.isel(step=profile.scope == "regrow")

    random, rigl, slow = regrowing("set"), regrowing("rigl"), regrowing("set", regrow_seconds=0.5)
    target = tfl.target("gc200")
    assert random.step_name.values.tolist() == ["new mask"]
    assert (rigl["count"] == 8).all()
    assert rigl.step_flops.sum() == 8 * 2 * BATCH * ROWS * COLS
    gradient_cycles = ROWS * COLS * 2 / target.host_bandwidth * target.clock
    assert (rigl.host_cycles.sum() - random.host_cycles.sum()) / 8 == pytest.approx(
        gradient_cycles, abs=1
    )
    assert (slow.host_cycles - random.host_cycles).item() == pytest.approx(8 * 0.5 * target.clock)


@pytest.mark.parametrize("name", ["regrow_every", "regrow_fraction", "regrow_seconds"])
def test_parameters_of_regrowth_without_any_are_warned_of(name):
    with pytest.warns(tfl.TileflowWarning, match=f"regrow=none ignores {name}=1;"):
        tfl.build("train-step", task(), block=BLOCK, tiles=4, **{name: 1})


def test_a_regrown_mask_that_does_not_fit_is_named_by_its_step():
    sizes = {"rows": 64, "cols": 64, "batch": 8, "block": 1, "density": 0.02, "tiles": 4}
    regrowth = {"regrow": "rigl", "regrow_every": 1, "regrow_fraction": 1, "steps": 4}
    with pytest.raises(tfl.TileflowError, match=r"after step \d of 4: .* no denser than"):
        tfl.run("train-step", planner="dynamic", oversize=0.05, seed=3, **sizes, **regrowth)


def test_a_cluster_gives_the_same_masks_and_bits(client):
    options = {"steps": 5, "regrow": "rigl", "regrow_every": 2, **OPTIONS}
    here = tfl.run("train-step", task(), **options)
    there = tfl.run("train-step", task(), **options | {"scheduler": client, "tiles_per_task": 1})
    xr.testing.assert_identical(there["outputs"].dataset, here["outputs"].dataset)
    assert there["profile/total_cycles"] == here["profile/total_cycles"]


@pytest.mark.parametrize("suffix", ["nc", "zarr"])
@pytest.mark.parametrize("steps", [2, 5], ids=["no update", "two updates"])
def test_a_run_is_stored_whole(steps, suffix, tmp_path):
    run = tfl.run("train-step", task(), steps=steps, regrow="set", regrow_every=2, **OPTIONS)
    tfl.save(run, tmp_path / f"run.{suffix}")
    loaded = tfl.load(tmp_path / f"run.{suffix}")
    xr.testing.assert_equal(loaded["outputs"].dataset, run["outputs"].dataset)
    xr.testing.assert_equal(loaded["profile/counters"], run["profile/counters"])
    assert "padding blocks" in tfl.summary(loaded)
