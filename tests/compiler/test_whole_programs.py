"""Programs of many operations are planned together, and what is alike is planned once."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import tileflow as tfl
from support import assert_run
from tileflow import kernels
from tileflow.compiler import drafts

EXAMPLE = Path(__file__).parents[2] / "experiments/conjugate_gradient.py"


def ones(*shape):
    return np.broadcast_to(np.float16(1), shape)


def layers(count, batch=4096, width=1024, resident=False, parallel="model", **machine):
    g = tfl.Graph(tfl.target(**machine), parallel=parallel)
    x = g.input("x", ones(batch, width))
    for k in range(count):
        with g.scope(f"layer {k}"):
            x = kernels.relu(g, x @ g.input("w", ones(width, width), resident=resident))
    g.output("x", x)
    return g


@pytest.fixture
def lowered(monkeypatch):
    """The count of tiles of each routine that is lowered."""
    tiles, lower = [], drafts.lower

    def counting(steps, target, *others):
        tiles.append(target.total_tiles)
        return lower(steps, target, *others)

    monkeypatch.setattr(drafts, "lower", counting)
    return tiles


@pytest.mark.parametrize("resident", [False, True])
def test_equal_layers_have_one_choice_and_one_price(resident, lowered):
    run = layers(64, resident=resident).plan().run(values=False)
    _, *inner = json.loads(run.attrs["choices"]).values()
    assert inner == [inner[0]] * 63
    by_layer = run["profile/cycles"].sum("phase").isel(tile=0).groupby("scope").sum()
    assert len(set(by_layer.drop_sel(scope="layer 0").values)) == 1
    assert len(lowered) <= 4


def test_equal_layers_stay_equal_when_resident_weights_leave_little_room():
    small = {"batch": 256, "width": 256, "tiles": 16, "resident": True}
    roomy = layers(12, **small).plan()
    tight = layers(12, **small, tile_memory=int(roomy.profile.tile_bytes.max()) - 20_000).plan()
    _, *inner = json.loads(tight.run(values=False).attrs["choices"]).values()
    assert inner == [inner[0]] * 11
    assert roomy.profile.total_cycles < tight.profile.total_cycles


def test_replicas_are_lowered_as_one_chip_and_take_its_time(lowered):
    one = layers(3, batch=64, width=64, tiles=8).plan().profile
    pod = layers(3, batch=64 * 64, width=64, tiles=8, ipus=64, parallel="data").plan().profile
    assert set(lowered) == {8}
    assert pod.total_cycles == one.total_cycles
    assert pod.flops == 64 * one.flops
    assert (pod.tile_bytes.values == np.tile(one.tile_bytes.values, 64)).all()


def test_each_replica_has_its_own_part_of_the_batch_and_any_new_weights():
    rng = np.random.default_rng(0)
    x, w, other, bias = (rng.integers(-2, 3, s).astype("f2") for s in [(12, 20), *[(20, 8)] * 2, 8])
    g = tfl.Graph(tfl.target(ipus=3, tiles=4), parallel="data")
    g.output("y", kernels.relu(g, g.input("x", x) @ g.input("w", w) + g.input("bias", bias)))
    plan = g.plan()
    assert plan.profile.link_bytes.sum() == 0
    assert_run(plan.run(), y=np.maximum(x @ w + bias, 0) + np.float16(0))
    assert_run(plan.run(inputs={"w": other}), y=np.maximum(x @ other + bias, 0) + np.float16(0))


def test_weights_too_large_to_copy_to_every_chip_stay_shared():
    small = {"batch": 16, "width": 128, "tiles": 2, "ipus": 4, "parallel": "data", "resident": True}
    assert layers(16, **small).plan().profile.link_bytes.sum() == 0
    tight = layers(16, **small, tile_memory="200KiB").plan()
    assert tight.fits
    assert tight.profile.link_bytes.sum() > 0


def test_two_chips_do_two_products_in_the_time_of_one():
    def total_cycles(ipus):
        g = tfl.Graph(tfl.target(ipus=ipus))
        for chip in range(ipus):
            with g.on(ipus=[chip]):
                g.output(f"y{chip}", g.input("x", ones(512, 512)) @ g.input("w", ones(512, 512)))
        return g.plan().profile.total_cycles

    assert total_cycles(2) == total_cycles(1)


def test_conjugate_gradient_stops_when_it_converges():
    noise = np.random.default_rng(0).normal(size=(48, 48))
    matrix, rhs = np.float32(noise @ noise.T / 48 + np.eye(48)), np.ones(48, np.float32)
    build = runpy.run_path(str(EXAMPLE))["conjugate_gradient"]
    graph = build(matrix, rhs, tiles=2)
    plan = graph.plan()
    assert_run(run := plan.run("sync", tiles_per_task=3))
    np.testing.assert_allclose(run["outputs/x"], np.linalg.solve(matrix, rhs), atol=1e-4)
    np.testing.assert_allclose(run["outputs/x"], graph.reference()["x"], atol=1e-4)

    turns = run["profile/count"].max().item()
    assert 5 < turns < 20
    assert plan.profile["count"].max() == 500
    planned_for_those = build(matrix, rhs, limit=turns, tiles=2).plan().profile
    assert run["profile/total_cycles"] == planned_for_those.total_cycles
    assert len(EXAMPLE.read_text("utf-8").splitlines()) < 40


def test_planners_outside_the_chooser_still_see_what_is_free():
    g = tfl.Graph(tfl.target(tiles=2, tile_memory=16384 + 6400))
    x = g.input("x", ones(256))
    y = kernels.relu(g, kernels.relu(g, x))
    assert g.free_bytes().tolist() == [6400 - 3 * 256] * 2
    g.keep_only(y)
    assert g.free_bytes().tolist() == [6400 - 2 * 256 - (16384 + 6400) // 64] * 2
    trial, (twin,) = g.trial(y)
    trial.output("z", kernels.add(trial, twin, 1))
    assert trial.plan().profile.step_name.values.tolist() == ["add"]
    assert g.plan().profile.sizes["step"] == 2
