"""Summaries fold what repeats, and say how a network is divided and how its training went."""

import re

import pytest

import tileflow as tfl

SMALL = {"layers": 2, "width": 16, "heads": 2, "tokens": 4, "vocabulary": 20, "tiles": 2}


def planned(**parameters):
    return tfl.summary(tfl.run("transformer", values=False, **SMALL | parameters))


def row(summary, label):
    return next((x[16:] for x in summary.splitlines() if x[:16].strip() == label), None)


def test_a_pipeline_has_its_own_row_and_its_tables_a_note():
    text = planned(mode="train", ipus=4, stages=2, accumulate=4, batch=24, split="layer.1")
    expected = "2 stages, 2 replicas, micro-batch 3 x accumulate 4, nothing recomputed"
    assert row(text, "pipeline") == expected
    assert row(text, "") == "later stages begin at layer.1/attention/query"
    assert "times are summed over stages" in text


def test_replicas_and_recomputation_are_in_that_row():
    assert row(planned(ipus=2, batch=6), "pipeline") == (
        "1 stage, 2 replicas, micro-batch 3 x accumulate 1"
    )
    assert re.search(
        r"\d segments? recomputed$", row(planned(mode="train", recompute=True), "pipeline")
    )


@pytest.mark.parametrize("parameters", [{}, {"mode": "train"}, {"ipus": 2, "parallel": "model"}])
def test_an_undivided_batch_has_neither(parameters):
    text = planned(**parameters)
    assert row(text, "pipeline") is None and "summed" not in text


def test_training_shows_the_first_and_the_last_loss(tmp_path):
    run = tfl.run("train-step", rows=16, cols=16, batch=4, density=1, steps=3, tiles=2)
    first, _, last = run["outputs/loss"].values
    assert row(tfl.summary(run), "loss") == f"{first:.4g} at first, {last:.4g} at last"
    for name in "run.nc", "run.zarr":
        tfl.save(run, tmp_path / name)
        assert row(tfl.summary(tfl.load(tmp_path / name)), "loss") == row(tfl.summary(run), "loss")


def test_a_large_rate_has_no_exponent():
    run = tfl.run("matmul", tiles=4, values=False, **{"target.clock": "1000GHz"})
    run["profile/flops"] = run["profile/seconds"] * 1623.4e12
    assert row(tfl.summary(run), "throughput").startswith("1,620 TFLOP/s")


def test_repeated_scopes_and_outputs_share_a_row():
    graph = tfl.Graph(tfl.target("gc200", tiles=2))
    for number, size in enumerate([64] * 9 + [640]):
        with graph.scope(f"block.{number}"):
            x = graph.zeros("x", [size], "float32").labelled([f"axis{size}"])
            graph.output(f"y{number}", (x * 2).labelled_as(x))
    run = graph.plan().run()
    seconds = run.tileflow.layers(by="scope").seconds.values
    text = tfl.summary(run)
    assert re.search(
        rf"block\.\[0-8\] \(9 alike\) .* {seconds[:9].sum() / seconds.sum():.0%} ", text
    )
    assert "  block.9 " in text
    assert "y0 and 8 like it (axis64: 64)" in text and "y9 (axis640: 640)" in text


def test_the_diagnosis_names_operations_and_scopes_as_the_tables_do():
    graph = tfl.Graph(tfl.target("gc200", tiles=2))
    for scope, rows in ("small", 8), ("large", 64):
        with graph.scope(scope):
            x, w = (graph.zeros("x", x, "float16") for x in [(1, rows, 8, 16), (1, 1, 16, 16)])
            graph.output(scope, tfl.kernels.convolution(graph, x, w))
    words = graph.plan().profile.tileflow.diagnosis()
    assert "in 'convolution'" in words and "in 'large: convolution'" in words
