"""Accumulation, recomputation, replicas and pipelines change the time, and not the meaning."""

import json
import os
import signal

import numpy as np
import pytest

import tileflow as tfl
from support import assert_bits
from tileflow.compiler.pipelines import balancing

SMALL = {"layers": 3, "width": 16, "heads": 2, "tokens": 4, "vocabulary": 20, "tiles": 2}
TRAINING = {"mode": "train", "steps": 3, "batch": 12, "dtype": "float32", "momentum": 0.5, **SMALL}
RETURNING = {"ipus": 2, "stages": 2, "split": "layer.1+head"}

RNG = np.random.default_rng(0)
CHAIN = """(float[batch, 8] x) => (float[batch, 8] y) {
    a = MatMul(x, w1)
    b = Tanh(a)
    c = MatMul(b, w2)
    d = Tanh(c)
    e = MatMul(d, w3)
    skip = Add(e, x)
    y = Mul(skip, b)
}"""
CHAIN_WEIGHTS = {f"w{k}": RNG.normal(size=(8, 8)) / 3 for k in (1, 2, 3)}
DATA = {"x": RNG.normal(size=(16, 8)), "labels": RNG.integers(8, size=16)}


def chosen(result):
    return json.loads(result.attrs["choices"])["pipeline"]


def planned(**parameters):
    return tfl.run("transformer", values=False, **parameters)


@pytest.fixture(scope="module")
def plain():
    return tfl.run("transformer", keep_weights=True, **TRAINING)["outputs"]


@pytest.mark.parametrize(
    "how",
    [
        {"accumulate": 3},
        {"recompute": True},
        {"ipus": 2},
        {"ipus": 6, "accumulate": 2},
        {"ipus": 2, "stages": 2},
        {"ipus": 3, "stages": 3, "accumulate": 6},
        {"ipus": 6, "stages": 3, "accumulate": 2, "recompute": True},
        {"ipus": 4, "stages": 2, "accumulate": 2, "parallel": "model"},
        {**RETURNING, "accumulate": 6, "recompute": True},
    ],
    ids=str,
)
@pytest.mark.slow
def test_each_way_gives_the_plain_losses_and_weights(plain, how):
    outputs = tfl.run("transformer", keep_weights=True, **TRAINING, **how)["outputs"]
    np.testing.assert_allclose(outputs["loss"], plain["loss"], rtol=1e-5)
    for name in filter(lambda name: name.startswith("trained."), plain.data_vars):
        np.testing.assert_allclose(outputs[name], plain[name], atol=1e-5)
    samples = outputs.sizes["batch"]  # of the last micro-batch of each replica
    np.testing.assert_allclose(outputs["logits"], plain["logits"][-samples:], atol=1e-4)


def test_tensors_that_skip_stages_and_the_reference(saved):
    path, how = saved(CHAIN, **CHAIN_WEIGHTS), {"mode": "train", "steps": 3, "tiles": 2}
    how |= {"dtype": "float32", "optimizer": "adam"}
    expected = tfl.run(path, DATA, **how)["outputs/loss"]
    graph = tfl.build(path, DATA, ipus=8, stages=4, accumulate=8, **how)
    run = graph.plan().run(errors=True)
    np.testing.assert_allclose(run["outputs/loss"], expected, rtol=1e-5)
    np.testing.assert_allclose(graph.reference()["loss"], expected, rtol=1e-5)
    assert run["errors/relative_error"].max() < 1e-4


@pytest.mark.parametrize("how", [{}, {"ipus": 2, "stages": 2, "split": "layer.1"}])
@pytest.mark.slow
def test_a_recomputed_dropout_has_its_first_mask(how):
    dropping = TRAINING | {"dropout": 0.3, "attention_dropout": 0.3, "accumulate": 3}
    dropping |= {"layers": 2, "steps": 2, **how}
    kept, again = (tfl.run("transformer", recompute=each, **dropping) for each in (False, True))
    assert min(chosen(again)["recomputed segments"]) > 0
    np.testing.assert_allclose(again["outputs/loss"], kept["outputs/loss"], rtol=1e-6)


def test_replicas_draw_their_own_masks_as_the_reference_does():
    same = {"input_ids": np.ones((2, 4), int), "labels": np.zeros((2, 4), int)}
    graph = tfl.build("transformer", same, **TRAINING | {"batch": 2}, dropout=0.3, ipus=2)
    logits = graph.plan().run()["outputs/logits"].values
    assert not np.allclose(logits[0], logits[1])
    np.testing.assert_allclose(logits, graph.reference()["logits"], atol=1e-4)


@pytest.mark.slow
def test_a_tied_table_brings_the_pipeline_back_to_its_first_chip():
    tied = TRAINING | {"predict": "next-token"}
    run = tfl.run("transformer", ipus=2, stages=2, accumulate=6, **tied)
    assert len(chosen(run)["stages begin at"]) == 2
    expected = tfl.run("transformer", **tied)["outputs/loss"]
    np.testing.assert_allclose(run["outputs/loss"], expected, rtol=1e-5)
    with pytest.raises(tfl.TileflowError, match=r"stages 0 and 1 both use 'embeddings/words"):
        planned(ipus=2, stages=2, split="layer.1", **tied)


@pytest.mark.filterwarnings("ignore:waiting for:tileflow.TileflowWarning")
@pytest.mark.parametrize(
    "how",
    [
        {"accumulate": 2, "recompute": True},
        {"ipus": 4, "stages": 2, "accumulate": 2, "recompute": True},
    ],
    ids=str,
)
@pytest.mark.slow
def test_the_bits_do_not_depend_on_dask_or_on_a_killed_worker(saved, fragile, how):
    halves = {"mode": "train", "steps": 2, "tiles": 2, "rounding": "stochastic", "momentum": 0.9}
    plan = tfl.build(saved(CHAIN, **CHAIN_WEIGHTS), DATA, keep_weights=True, **halves, **how).plan()
    fragile.wait_for_workers(2)
    victims = list(fragile.run(os.getpid).values())[:1]

    def kill_one_half_way(fraction):
        if fraction > 0.5 and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    expected = plan.run("sync")["outputs"]
    runs = plan.run("threads"), plan.run(fragile, progress=kill_one_half_way, tiles_per_task=2)
    assert not victims
    for run in runs:
        for name, values in expected.data_vars.items():
            assert_bits(run["outputs"][name], values)


@pytest.mark.parametrize(
    "how",
    [
        {"accumulate": 3},
        {"ipus": 2},
        {"ipus": 3, "stages": 3},
        {"ipus": 4, "stages": 2, "accumulate": 3},
        RETURNING,
    ],
    ids=str,
)
def test_inference_gives_every_sample_its_own_output(how):
    first, second = ({"input_ids": RNG.integers(20, size=(6, 4))} for _ in range(2))
    plain, plan = (
        tfl.build("transformer", first, dtype="float32", **SMALL, **each).plan()
        for each in ({}, how)
    )
    for inputs in None, second:
        found, expected = (each.run(inputs=inputs)["outputs/logits"] for each in (plan, plain))
        assert found.dims == expected.dims
        np.testing.assert_allclose(found, expected, atol=1e-5)


WIDE = {"layers": 8, "width": 64, "heads": 2, "tokens": 32, "vocabulary": 20, "tiles": 8}


def rate(**parameters):
    return planned(**WIDE, **parameters)["profile/samples_per_second"].item()


def test_an_inference_pipeline_keeps_its_chips_busy():
    assert 3.5 < rate(ipus=4, stages=4) / rate() <= 4


@pytest.mark.parametrize("micro_batches", [4, 16, 512])
def test_a_training_pipeline_pays_for_filling_and_draining(micro_batches):
    """Four even stages take as long as so many micro-batches on one, and six turns more at most."""
    how = {"mode": "train", "recompute": False, "accumulate": micro_batches}
    speed_up = rate(ipus=4, stages=4, **how) / rate(**how)
    assert 0.85 * 4 * micro_batches / (micro_batches + 6) < speed_up
    assert speed_up < 4 * micro_batches / (micro_batches + 2)


def test_each_stage_stashes_the_micro_batches_that_are_under_way():
    how = {"ipus": 3, "stages": 3, "split": "layer.3+layer.6", "accumulate": 16}
    profile = planned(mode="train", recompute=False, **how, **WIDE)["profile"]
    sizes = profile["live_bytes"].max("step").to_series()
    one_activation = 32 * 64 * 2
    depths = sizes[sizes.index.str.contains("^layer.norm.* stash$")] // one_activation
    assert set(depths) == {5, 3}
    assert set(profile["count"].values[profile["operation"] == "handover"]) == {16 + 4}


@pytest.mark.slow
def test_recomputation_trades_time_for_memory_and_auto_takes_it_only_when_needed():
    def activations(result):
        return result["profile/tile_bytes"].max().item()

    kept, again, auto = (
        planned(mode="train", batch=2, recompute=each, **WIDE) for each in (False, True, "auto")
    )
    assert activations(again) < activations(kept)
    assert 1.1 < again["profile/seconds"] / kept["profile/seconds"] < 1.5
    with pytest.raises(tfl.OutOfTileMemory):
        planned(mode="train", batch=8, recompute=False, **WIDE)
    assert chosen(planned(mode="train", batch=8, **WIDE))["recomputed segments"] != [0]
    assert chosen(planned(mode="train", **WIDE | {"tiles": 16}))["recomputed segments"] == [0]
    assert auto["profile/seconds"] <= again["profile/seconds"]


def test_auto_recomputes_everything_if_its_estimate_was_too_hopeful(monkeypatch):
    monkeypatch.setattr(balancing, "USABLE_SHARE", 100)
    result = planned(mode="train", batch=8, **WIDE)
    assert chosen(result) == chosen(planned(mode="train", batch=8, recompute=True, **WIDE))
    assert json.loads(result.attrs["parameters"])["recompute"] == "auto"


def test_an_overfull_replica_is_not_told_to_add_chips():
    plan = tfl.build("transformer", ipus=4, **WIDE | {"tiles": 1, "layers": 24}).plan()
    assert "which more replicas would not change" in repr(plan)


def test_replicas_share_out_the_optimisers_state():
    def state_bytes(ipus):
        profile = planned(mode="train", optimizer="adam", ipus=ipus, **WIDE | {"layers": 2})[
            "profile"
        ]
        sizes = profile["live_bytes"].max("step").to_series()
        return sizes[sizes.index.str.contains("moment")].sum()

    assert state_bytes(4) == pytest.approx(state_bytes(1), rel=0.05)


def test_micro_batches_and_replicas_add_no_steps():
    def steps(**parameters):
        scopes = planned(mode="train", stages=2, **WIDE, **parameters)["profile/scope"].values
        return sum(not scope.startswith("update") for scope in scopes)

    assert steps(ipus=2, accumulate=8) == steps(ipus=16, accumulate=1000)


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"ipus": 3, "stages": 2}, "ipus=3 cannot be divided among stages=2"),
        ({"ipus": 5}, "a batch of 12 cannot be cut into .* on each of 5 replicas"),
        ({"ipus": 3, "stages": 3, "split": "head"}, "split names 1 scopes, but stages=3 needs 2"),
        ({"ipus": 2, "stages": 2, "split": "layer.7"}, "unknown scope 'layer.7'"),
        (RETURNING | {"split": "head+layer.1"}, "the stage before 'layer.1' would be empty"),
        ({"ipus": 64, "stages": 64, "layers": 1}, "cannot be cut into stages=64"),
    ],
)
def test_a_bad_division_is_refused(how, message):
    with pytest.raises(tfl.TileflowError, match=message):
        planned(**TRAINING | how)


@pytest.mark.parametrize("how", [{"ipus": 2}, {"ipus": 2, "stages": 2, "accumulate": 2}], ids=str)
def test_ignored_labels_count_as_in_the_plain_run(saved, how):
    path = saved(CHAIN, **CHAIN_WEIGHTS)
    sizes = {"mode": "train", "steps": 4, "batch": 4, "tiles": 2, "dtype": "float32"}
    data = {"x": DATA["x"][:6], "labels": np.array([1, 2, -100, -100, 3, -100])}
    expected = tfl.run(path, data, **sizes)["outputs/loss"]
    given = tfl.run(path, data, **sizes, **how)["outputs/loss"]
    later = tfl.build(path, **sizes, **how).plan().run(inputs=data)["outputs/loss"]
    np.testing.assert_allclose([given, later], [expected, expected], rtol=1e-5)


@pytest.mark.parametrize(
    ("body", "operator"),
    [
        ("m = ReduceMean(x, axes) y = Sub(x, m)", "ReduceMean"),
        ("y = Softmax<axis = 0>(x)", "Softmax"),
        ("t = Transpose(x) g = MatMul(x, t) y = MatMul(g, x)", "MatMul"),
    ],
)
def test_a_model_that_combines_samples_is_warned_when_its_batch_is_cut(saved, body, operator):
    path = saved(f"(float[n, 8] x) => (float[n, 8] y) {{ {body} }}", axes=np.array([0]))
    with pytest.warns(tfl.TileflowWarning, match=f"the {operator} that .* combines samples"):
        tfl.build(path, ipus=2, tiles=2, batch=4)
    tfl.build(path, ipus=2, tiles=2, batch=4, parallel="model")


def test_samples_without_labels_are_warned(saved):
    with pytest.warns(tfl.TileflowWarning, match="trained on random ones"):
        tfl.build(saved(CHAIN, **CHAIN_WEIGHTS), {"x": DATA["x"]}, mode="train", tiles=2)


def test_training_takes_a_fixed_batch_as_its_micro_batch(saved):
    fixed, free = (saved(CHAIN.replace("batch", x), **CHAIN_WEIGHTS) for x in ("2", "n"))
    how = {"mode": "train", "steps": 3, "tiles": 2, "ipus": 2, "accumulate": 2}
    expected = tfl.run(free, DATA, batch=8, **how)["outputs/loss"]
    assert_bits(tfl.run(fixed, DATA, **how)["outputs/loss"].values, expected.values)
    with pytest.raises(tfl.TileflowError, match=r"fixed at 2, .* so batch must be 8 and not 16"):
        tfl.build(fixed, DATA, batch=16, **how)


def test_a_tied_weight_that_is_pruned_apart_cannot_be_kept(saved):
    tied = (
        "(float[n, 8] x) => (float[n, 8] y) { a = MatMul(x, w) t = Transpose(w) y = MatMul(a, t) }"
    )
    how = {"mode": "train", "density": 0.5, "block": 4, "keep_weights": True, "tiles": 2}
    with pytest.raises(tfl.TileflowError, match="trained as several weights"):
        tfl.build(saved(tied, w=CHAIN_WEIGHTS["w1"]), **how)


def test_a_fixed_batch_can_have_stages_but_no_replicas(saved):
    path = saved(CHAIN.replace("batch", "2"), **CHAIN_WEIGHTS)
    assert tfl.run(path, ipus=2, stages=2, tiles=2)["outputs/y"].shape == (2, 8)
    with pytest.raises(tfl.TileflowError, match="no symbolic first dimension"):
        tfl.build(path, ipus=2, tiles=2)
