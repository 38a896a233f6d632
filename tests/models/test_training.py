"""Training follows a perceptron that is written out in NumPy, and PyTorch where that is there."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from scipy.special import log_softmax

import tileflow as tfl

RNG = np.random.default_rng(0)
X, LABELS = RNG.normal(size=(20, 16)).astype(np.float32), RNG.integers(8, size=20)
DATA = {"x": X, "labels": LABELS}
WEIGHTS = {
    "w1": RNG.normal(size=(16, 32)) / 4,
    "bias": RNG.normal(size=32) / 4,
    "w2": RNG.normal(size=(8, 32)) / 4,
}
PERCEPTRON = """(float[batch, 16] x) => (float[batch, 8] y) {
    a = Gemm(x, w1, bias)
    h = Relu(a)
    y = Gemm<transB = 1>(h, w2)
}"""
STEPS, BATCH = 6, 8


def train(path, inputs=DATA, **parameters):
    defaults = {"steps": STEPS, "batch": BATCH, "dtype": "float32", "tiles": 4, "scheduler": "sync"}
    return tfl.run(path, inputs, mode="train", **defaults | parameters)


def by_hand(labels=LABELS, loss="cross-entropy", optimizer="sgd", learning_rate=0.01, momentum=0):
    """The losses and the last weights."""
    w, losses = {name: x.astype(np.float32).astype(float) for name, x in WEIGHTS.items()}, []
    first, second = dict.fromkeys(w, 0), dict.fromkeys(w, 0)
    for step in range(1, STEPS + 1):
        samples = np.arange((step - 1) * BATCH, step * BATCH) % len(X)
        h = np.maximum(X[samples] @ w["w1"] + w["bias"], 0)
        y = h @ w["w2"].T
        if loss == "mse":
            losses.append(np.mean((y - labels[samples]) ** 2))
            dy = 2 * (y - labels[samples]) / y.size
        else:
            logs, is_label = log_softmax(y, axis=1), np.eye(8)[labels[samples]]
            losses.append(-(logs * is_label).sum() / BATCH)
            dy = (np.exp(logs) - is_label) / BATCH
        da = dy @ w["w2"] * (h > 0)
        for name, g in {"w1": X[samples].T @ da, "bias": da.sum(axis=0), "w2": dy.T @ h}.items():
            if optimizer == "sgd":
                direction = first[name] = momentum * first[name] + g
            else:
                first[name] = 0.9 * first[name] + 0.1 * g
                second[name] = 0.999 * second[name] + 0.001 * g**2
                spread = np.sqrt(second[name] / (1 - 0.999**step)) + 1e-8
                direction = first[name] / (1 - 0.9**step) / spread
            w[name] = w[name] - learning_rate * direction
    return losses, w


METHODS = [{"learning_rate": 0.2}, {"learning_rate": 0.1, "momentum": 0.9}, {"optimizer": "adam"}]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "how", [{}, {"accumulate": 4, "loss_scale": 128}, {"ipus": 2}, {"ipus": 2, "parallel": "model"}]
)
def test_a_perceptron_trains_as_it_does_by_hand(saved, method, how):
    outputs = train(saved(PERCEPTRON, **WEIGHTS), keep_weights=True, **method, **how)["outputs"]
    losses, weights = by_hand(**method)
    np.testing.assert_allclose(outputs["loss"], losses, rtol=1e-5)
    for name, expected in weights.items():
        np.testing.assert_allclose(outputs[f"trained.{name}"], expected, atol=1e-5)


def test_mean_squared_error(saved):
    targets = X[:, :8] * 2
    run = train(saved(PERCEPTRON, **WEIGHTS), {"x": X, "labels": targets}, loss="mse")
    np.testing.assert_allclose(run["outputs/loss"], by_hand(targets, "mse")[0], rtol=1e-5)
    assert run["profile/samples_per_second"] >= STEPS * BATCH / run["profile/seconds"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "how",
    [
        {"loss_scale": 4096},
        {"accumulate": 2, "accumulators": "float32", "state": "float16", "rounding": "stochastic"},
    ],
)
def test_halves_stay_near(saved, method, how):
    run = train(saved(PERCEPTRON, **WEIGHTS), dtype="float16", **method, **how)
    np.testing.assert_allclose(run["outputs/loss"], by_hand(**method)[0], rtol=0.01)


def test_only_stochastic_rounding_keeps_steps_that_are_too_small_for_a_half(saved):
    path = saved("(float[n, 512] x) => (float[n, 512] y) { y = Add(x, w) }", w=np.full(512, 1.5))
    data = {"x": np.zeros((1, 512)), "labels": np.full((1, 512), 0.5)}
    step = 2**-13  # an eighth of the weights' spacing, for a gradient of 2 / 512
    how = {"loss": "mse", "learning_rate": 256 * step, "steps": 40, "batch": 1, "dtype": "float16"}
    runs = [
        train(path, data, keep_weights=True, rounding=x, **how) for x in ("nearest", "stochastic")
    ]
    nearest, stochastic = (1.5 - run["outputs/trained.w"].astype(float).mean() for run in runs)
    assert nearest == 0
    assert stochastic == pytest.approx(40 * step, rel=0.1)


@pytest.mark.parametrize("sparsity", [{}, {"density": 0.5, "block": 4}])
def test_a_saved_model_has_the_loss_of_the_next_step(saved, tmp_path, sparsity):
    path, how = saved(PERCEPTRON, **WEIGHTS), {"batch": len(X), "learning_rate": 0.2, **sparsity}
    run = train(path, steps=3, keep_weights=True, **how)
    tfl.save_model(run, path, tmp_path / "trained.onnx")
    onnx.checker.check_model(tmp_path / "trained.onnx")
    (y,) = onnxruntime.InferenceSession(tmp_path / "trained.onnx").run(None, {"x": X})
    loss = -log_softmax(y, axis=1)[np.arange(len(X)), LABELS].mean()
    losses = train(path, steps=4, **how)["outputs/loss"].values
    assert loss == pytest.approx(losses[3], rel=1e-5)
    assert losses[3] < 0.9 * losses[0]
    with pytest.raises(tfl.TileflowError, match="the run is of another model"):
        tfl.save_model(run, saved(PERCEPTRON.replace("w1", "w0"), w0=X, bias=X, w2=X), path)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("transformer", {"layers": 1, "width": 32, "heads": 2, "tokens": 8, "vocabulary": 50}),
        ("resnet", {"depth": 18, "width": 4, "size": 32, "classes": 4}),
        ("mobilenet", {"width": 2, "size": 32, "classes": 4}),
    ],
)
def test_a_built_in_network_learns_its_random_batch(name, sizes):
    run = train(name, None, steps=4, batch=4, dtype="float16", learning_rate=0.02, **sizes)
    assert run["outputs/loss"][-1] < 0.9 * run["outputs/loss"][0]


@pytest.mark.parametrize("method", ["vector", "amp"])
def test_a_pruned_network_with_a_depthwise_layer_and_dropout_follows_float64(saved, method):
    rng = np.random.default_rng(1)
    path = saved(
        """(float[n, 8, 4, 4] x) => (float[n, 16] y) {
            c = Conv<group = 8, pads = [1, 1, 1, 1]>(x, taps)
            flat = Flatten(c)
            kept = Dropout(flat, ratio, yes)
            y = MatMul(kept, w)
        }""",
        taps=rng.normal(size=(8, 1, 3, 3)) / 3,
        w=rng.normal(size=(128, 16)) / 8,
        ratio=0.1,
        yes=True,
    )
    how = {"density": 0.5, "gradw_method": method, "batch": 16, "steps": 8, "learning_rate": 0.1}
    graph = tfl.build(path, mode="train", tiles=4, **how)
    run = graph.plan().run("sync")
    np.testing.assert_allclose(run["outputs/loss"], graph.reference()["loss"], rtol=0.01)
    assert run["outputs/loss"][-1] < run["outputs/loss"][0] / 2
    operations = {"gradw", "conv grad weight", "dropout", "scaled add"}
    assert operations <= set(run["profile/operation"].values)
    assert json.loads(run.attrs["choices"])["gradw"]["method"] == method


@pytest.mark.parametrize(
    ("parameters", "inputs", "message"),
    [
        ({"accumulate": 3}, DATA, "a batch of 8 cannot be cut into accumulate=3 micro"),
        ({"optimizer": "adam", "momentum": 0.5}, DATA, "momentum is for optimizer=sgd"),
        ({}, {"x": X, "labels": LABELS + 1}, "labels must be 0 to 7, or -100 for none, not 8"),
        ({}, {"x": X, "labels": X}, r"labels must be \['samples'\], not \[20, 16\]"),
        ({}, {"x": X, "labels": LABELS[:12]}, "x has 20 samples, but labels has 12"),
    ],
)
def test_bad_training_is_refused(saved, parameters, inputs, message):
    with pytest.raises(tfl.TileflowError, match=message):
        train(saved(PERCEPTRON, **WEIGHTS), inputs, **parameters)


def test_a_parameter_of_training_needs_its_mode():
    with pytest.raises(tfl.TileflowError, match="steps is a parameter of training"):
        tfl.build("resnet", steps=5)
