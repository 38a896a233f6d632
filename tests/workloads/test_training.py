import numpy as np
import pytest
import xarray as xr

import tileflow as tfl
from support import assert_run

rng = np.random.default_rng(0)
MASK = np.array([[1, 0, 1], [0, 1, 1]], bool)
KEPT = MASK.repeat(16, 0).repeat(16, 1)
X = rng.normal(size=(64, 48)).astype("f2")
Y = (X @ (rng.normal(size=(32, 48)) * KEPT).T / 6).astype("f2")
PROBLEM = {"x": X, "y": Y, "mask": MASK}


def model(steps, kept=KEPT, keep=1.0, rate=0.02, momentum=0.9, decay=0.0):
    """The losses, the weights and the last input gradient, in float64."""
    w, velocity, losses = np.zeros((32, 48)), 0, []
    for step in range(steps):
        options = {"keep": keep, "modifier": step, "stream": "portable", "tiles": 1}
        mask = tfl.run("dropout", {"x": np.ones((64, 32))}, **options)["outputs/out"].values
        error = X @ w.T * mask - Y
        losses.append((error**2).sum() / 128)
        grad_x, grad = (error * mask) @ w, (error * mask).T @ X * kept
        velocity = momentum * velocity + grad / 64
        w = (1 - decay) * w - rate * velocity
    return np.array(losses), w, grad_x


def distance(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.slow
def test_200_steps_follow_float64_with_the_same_bits_on_every_scheduler(client):
    plan = tfl.build("train-step", PROBLEM, steps=200, stream="portable", tiles=2).plan()
    run, (losses, w, _) = plan.run("threads"), model(200, keep=0.9)
    assert losses[-1] < losses[0] / 8
    np.testing.assert_allclose(run["outputs/loss"], losses, rtol=0.002)
    assert distance(run.tileflow.to_dense("w").values, w) < 0.005
    for scheduler in "sync", client:
        other = plan.run(scheduler, tiles_per_task=2)
        assert_run(other, **{name: x.values for name, x in run["outputs"].data_vars.items()})
        xr.testing.assert_identical(other["profile"], run["profile"])


@pytest.mark.parametrize("method", ["vector", "amp", "dense"])
@pytest.mark.parametrize(
    "options",
    [
        {"tiles": 5, "dtype": "float32"},
        {"tiles": 3, "ipus": 2, "partials": "float32"},
        {"tiles": 3, "ipus": 4, "parallel": "data", "rounding": "stochastic"},
    ],
)
def test_every_method_learns_on_any_machine(method, options):
    options = options | {"keep": 0.8, "stream": "portable", "decay": 0.01, "momentum": 0.5}
    run = tfl.run("train-step", PROBLEM, method=method, steps=6, learning_rate=0.1, **options)
    losses, w, grad_x = model(6, KEPT | (method == "dense"), 0.8, 0.1, 0.5, 0.01)
    assert_run(run)
    tolerance = 1e-5 if "dtype" in options else 0.005
    learnt = run["outputs/w"] if method == "dense" else run.tileflow.to_dense("w")
    np.testing.assert_allclose(run["outputs/loss"], losses, rtol=tolerance)
    assert distance(learnt.values, w) < tolerance
    assert distance(run["outputs/grad_x"].values, grad_x) < tolerance


@pytest.mark.parametrize("method", ["vector", "dense"])
@pytest.mark.parametrize("machine", [{}, {"ipus": 2, "parallel": "data"}])
def test_the_reference_of_the_whole_program_is_the_float64_model(method, machine):
    options = {"keep": 1, "steps": 4, "tiles": 3, "dtype": "float32"} | machine
    reference = tfl.build("train-step", PROBLEM, method=method, **options).reference()
    losses, _, grad_x = model(4, KEPT | (method == "dense"))
    np.testing.assert_allclose(reference["loss"], losses, rtol=1e-6)
    assert distance(reference["grad_x"], grad_x) < 1e-6


def test_the_backward_pass_has_the_hardware_mask_of_the_forward_one():
    """With x the identity, w = 1 and y = -1, a kept output moves its weight by (2 + 1) * 2."""
    inputs = {"x": np.eye(32), "y": -np.ones((32, 32)), "w": np.ones((32, 32))}
    run = tfl.run("train-step", inputs, keep=0.5, learning_rate=32, tiles=5)
    assert np.unique(run["outputs/w"]).tolist() == [-5, 1]


def test_small_updates_survive_only_stochastic_rounding():
    inputs = {"x": np.eye(16), "y": np.full((16, 16), 2), "w": np.ones((16, 16))}
    options = {"keep": 1, "momentum": 0, "learning_rate": 2**-9, "steps": 50, "tiles": 1}
    nearest, stochastic = (
        tfl.run("train-step", inputs, rounding=mode, **options)["outputs/w"].astype(float) - 1
        for mode in ("nearest", "stochastic")
    )
    assert (nearest == 0).all()
    assert stochastic.mean() == pytest.approx(50 * 2**-13, rel=0.1)


def test_a_plan_of_many_steps_is_one_step_repeated():
    few, many = (tfl.build("train-step", steps=n, tiles=16).plan().profile for n in (1000, 10**7))
    looped = few["count"] > 1
    assert (many.cycles[looped] == 10**4 * few.cycles[looped]).all()
    assert many.tile_bytes.max() == few.tile_bytes.max()


@pytest.mark.parametrize(("method", "batch"), [("amp", 2048), ("dense", 1536)])
def test_tensors_that_are_spent_leave_their_room_to_the_gradients(method, batch):
    assert tfl.build("train-step", tiles=46, method=method, batch=batch).plan().fits
