"""The built-in transformer as BERT and as GPT-2, against the same network written in NumPy."""

import numpy as np
import pytest
from scipy.special import erf, log_softmax, softmax

import tileflow as tfl
from support import assert_bits

LAYERS, WIDTH, HEADS, TOKENS, VOCABULARY, BATCH = 2, 16, 2, 8, 40, 2
SIZES = {"layers": LAYERS, "width": WIDTH, "heads": HEADS, "vocabulary": VOCABULARY, "tiles": 4}
BERT = {"predict": "masked-token", "predicted_tokens": 3}
GPT2 = {"predict": "next-token", "causal": True, "norm_first": True, "fuse_qkv": True}
SQUAD = {"fuse_qkv": True}
DROPOUT = {"dropout": 0.1, "attention_dropout": 0.2}

RNG = np.random.default_rng(0)
IDS = RNG.integers(VOCABULARY, size=(BATCH, TOKENS))
SEEN = np.arange(TOKENS) < np.array([[TOKENS], [TOKENS - 2]])
INPUTS = {"input_ids": IDS, "attention_mask": SEEN}


def run(inputs=INPUTS, **parameters):
    return tfl.run("transformer", inputs, scheduler="sync", **SIZES | parameters)["outputs"]


def labelled(design):
    labels = IDS[:, : design.get("predicted_tokens")] % (VOCABULARY if "predict" in design else 2)
    return INPUTS | {"labels": labels}


def trained(outputs):
    names = [name for name in outputs if name.startswith("trained.")]
    return {name.removeprefix("trained."): outputs[name].values.astype(float) for name in names}


def in_numpy(
    w, predict="class", predicted_tokens=None, causal=False, norm_first=False, fuse_qkv=False
):
    def dense(x, name):
        return x @ w[f"{name}.weights"] + w[f"{name}.bias"]

    def norm(x, name):
        white = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return white * w[f"{name}.norm.gamma"] + w[f"{name}.norm.beta"]

    def gelu(x):
        return x * (1 + erf(x / np.sqrt(2))) / 2

    def attention(x, name):
        parts = ["qkv"] if fuse_qkv else ["query", "key", "value"]
        joined = np.concatenate([dense(x, f"{name}.{part}") for part in parts], axis=-1)
        query, key, value = np.moveaxis(joined.reshape(BATCH, TOKENS, 3, HEADS, -1), 2, 0)
        scores = np.einsum("bqhd,bkhd->bhqk", query, key) / np.sqrt(WIDTH / HEADS)
        is_seen = SEEN[:, None, None] & (np.tri(TOKENS, dtype=bool) if causal else True)
        shares = softmax(np.where(is_seen, scores, -np.inf), axis=-1)
        return dense(np.einsum("bhqk,bkhd->bqhd", shares, value).reshape(x.shape), f"{name}.output")

    def feed_forward(x, name):
        return dense(gelu(dense(x, f"{name}.up")), f"{name}.down")

    x = w["embeddings.words"][IDS] + w["embeddings.positions"]
    x = x if norm_first else norm(x, "embeddings")
    for number in range(LAYERS):
        for block in attention, feed_forward:
            name = f"layer.{number}.{block.__name__}"
            x = x + block(norm(x, name), name) if norm_first else norm(x + block(x, name), name)
    x = (norm(x, "head") if norm_first else x)[:, :predicted_tokens]
    if predict == "class":
        return dense(x, "head")
    if predict == "next-token":
        return x @ w["embeddings.words"].T
    x = norm(gelu(dense(x, "head.transform.dense")), "head.transform")
    return x @ w["embeddings.words"].T + w["head.words.bias"]


@pytest.mark.parametrize("design", [{}, SQUAD, BERT, GPT2], ids=["plain", "squad", "bert", "gpt2"])
def test_the_logits_and_a_step_of_training_are_as_in_numpy(design):
    inputs = labelled(design)
    how = {"mode": "train", "dtype": "float32", "keep_weights": True, **design}
    before, after = (run(inputs, learning_rate=x, **how) for x in (0, 1))
    weights, updated = trained(before), trained(after)
    np.testing.assert_allclose(before["logits"], in_numpy(weights, **design), atol=1e-4)
    np.testing.assert_allclose(
        run(dtype="float32", **design)["logits"], before["logits"], atol=1e-4
    )

    def loss(changed):
        logs = log_softmax(in_numpy(weights | changed, **design), axis=-1)
        return -np.take_along_axis(logs, inputs["labels"][..., None], axis=-1).mean()

    for name, w in weights.items():  # each gradient, along one random direction
        step = 1e-6 * np.random.default_rng(1).normal(size=w.shape)
        slope = (loss({name: w + step}) - loss({name: w - step})) / 2e-6
        assert ((w - updated[name]) * step).sum() / 1e-6 == pytest.approx(slope, 1e-3, 1e-4), name


@pytest.mark.parametrize("padding", [0, 2])
def test_a_causal_token_does_not_see_later_ones(padding):
    seen = np.broadcast_to(np.arange(TOKENS) >= padding, IDS.shape)
    changed = np.where(np.arange(TOKENS) == 5, (IDS + 1) % VOCABULARY, IDS)
    first, second = (
        run({"input_ids": ids, "attention_mask": seen}, **GPT2)["logits"].values
        for ids in (IDS, changed)
    )
    assert (first != second).any(axis=(0, 2)).tolist() == [False] * 5 + [True] * 3


def test_the_tied_table_is_held_once_and_is_not_pruned():
    how = {"mode": "train", "keep_weights": True, "density": 0.25, "block": 4}
    weights = trained(run(labelled(BERT), **BERT, **how))
    tables = [w for w in weights.values() if w.size == VOCABULARY * WIDTH]
    assert len(tables) == 1 and tables[0].all()
    assert (weights["head.transform.dense.weights"] != 0).mean() <= 0.25


@pytest.mark.parametrize("mode", ["infer", "train"])
def test_the_tied_head_can_stay_in_float32(mode):
    inputs = labelled(BERT) if mode == "train" else INPUTS
    found = run(inputs, mode=mode, float32="head", **BERT)["logits"]
    np.testing.assert_allclose(found, run(dtype="float32", **BERT)["logits"], atol=0.05)


def test_dropout_is_only_in_training():
    assert_bits(run(**DROPOUT)["logits"], run()["logits"])


def test_each_dropout_has_its_place_and_its_gradient():
    profile = tfl.build("transformer", mode="train", tokens=8, **SIZES, **DROPOUT).plan().profile
    scopes = set(profile.scope.values[profile.codelet.values == "Dropout"])
    blocks = "attention", "attention/context", "feed_forward"
    places = ["embeddings", *(f"layer.{n}/{block}" for n in range(LAYERS) for block in blocks)]
    assert scopes == {f"{place}/dropout{end}" for place in places for end in ("", "/gradient")}


@pytest.mark.parametrize("design", [BERT, GPT2], ids=["bert", "gpt2"])
def test_halves_with_dropout_learn_as_float64_does(design):
    how = {"mode": "train", "steps": 5, "learning_rate": 0.05, **design, **DROPOUT}
    graph = tfl.build("transformer", labelled(design), **SIZES, **how)
    result = graph.plan().run("sync")
    losses = result["outputs/loss"].values
    np.testing.assert_allclose(losses, graph.reference()["loss"], rtol=0.02)
    assert losses[-1] < 0.9 * losses[0]
    outermost = {scope.split("/")[0] for scope in result["profile/scope"].values}
    assert {"embeddings", "layer.0", "layer.1", "head"} <= outermost


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"predicted_tokens": 9}, "predicted_tokens=9 is more than tokens=8"),
        ({"dropout": 1}, "dropout"),
        ({"predict": "words"}, "masked-token"),
    ],
)
def test_a_bad_design_is_refused(parameters, message):
    with pytest.raises(tfl.TileflowError, match=message):
        run(**parameters)
