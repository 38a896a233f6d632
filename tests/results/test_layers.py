"""Answers by layer: the Dataset, and the tables of a summary."""

import numpy as np
import pytest

import tileflow as tfl
from tileflow import kernels


def by_hand(ipus=1):
    """Each step is a sync of 100 cycles, 6 cycles for each slot, and 20 of the supervisor's."""
    target = tfl.target("gc200", ipus=ipus, tiles=2, sync_cycles=100, vertex_cycles=20)
    graph = tfl.Graph(target)

    def work(name, slots, counted, tile=0):
        x = graph.tensor(name, slots)
        graph.map(x, tile)
        cost = tfl.Cost(slots, flops=10 * slots, counted=counted)
        with graph.compute_set(name) as step:
            step.add(tfl.Codelet("idle", lambda _: None, lambda _: cost, writes=("x",)), tile, x=x)
        return x

    with graph.scope("<b>block"):
        with graph.scope("first"), graph.repeat(3):
            work("a", 100, counted=True)
        with graph.scope("second"):
            x = work("b", 1000, counted=False, tile=2 * ipus - 1)
    graph.map(y := graph.tensor("y", 1000), 2 * ipus - 2)
    graph.copy(x, y)
    return graph.plan()


def network(blocks, tiles=4):
    graph = tfl.Graph(tfl.target("gc200", tiles=tiles))
    x = graph.input("x", np.ones((8, 16), np.float16))
    for block in range(blocks):
        for name in "up", "down":
            with graph.scope("encoder"), graph.scope(f"block {block}"), graph.scope(name):
                w = graph.input(f"w{name}", np.eye(16, dtype=np.float16), resident=True)
                x = kernels.relu(graph, x @ w)
    graph.output("y", x)
    return graph.plan()


def test_layers_against_a_count_by_hand():
    profile = by_hand().profile
    layers = profile.tileflow.layers()
    assert layers.scope.values.tolist() == ["<b>block/first", "<b>block/second", ""]
    assert layers.operation.values.tolist() == ["compute set", "compute set", "copy"]
    assert layers.cycles.values[:2].tolist() == [3 * 720, 6120]
    assert layers.cycles.sum() == profile.total_cycles
    assert layers.seconds.sum().item() == pytest.approx(profile.seconds.item())
    assert layers.estimated_share.values.tolist() == [120 / 720, 1, 1]
    assert layers.exchange_bytes.values.tolist() == [0, 0, 2000]
    assert layers.exchange_cycles.values.tolist() == [0, 0, layers.cycles[2] - 100]
    assert layers.flops.values.tolist() == [3000, 10_000, 0]
    assert layers.flops_per_second[1] == pytest.approx(10_000 / 6120 * profile.clock)
    assert layers.peak_tile_bytes.values.tolist() == profile.tile_bytes.max("tile").values.tolist()


def test_a_layer_is_timed_on_the_chip_that_runs_it():
    layers = by_hand(ipus=2).profile.tileflow.layers()
    assert layers.cycles.values[:2].tolist() == [3 * 720, 6120]
    assert layers.estimated_cycles.values[:2].tolist() == [3 * 120, 6120]


def test_depth_and_by_merge_layers():
    profile = by_hand().profile
    each, merged = profile.tileflow.layers(), profile.tileflow.layers(depth=1)
    assert merged.scope.values.tolist() == ["<b>block", ""]
    assert merged.estimated_share[0] == (360 + 6120) / (2160 + 6120)
    assert merged.peak_tile_bytes[0] == each.peak_tile_bytes[:2].max()
    assert profile.tileflow.layers(by="operation").cycles.sel(operation="compute set") == 8280
    assert each.cycles.groupby("operation").sum().sel(operation="compute set") == 8280
    assert profile.tileflow.layers(0, by="scope").cycles.item() == profile.total_cycles


@pytest.mark.parametrize("arguments", [{"depth": -1}, {"by": "step"}])
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(tfl.TileflowError, match=next(iter(arguments))):
        by_hand().profile.tileflow.layers(**arguments)


def test_a_stored_run_has_the_same_layers_and_summary(tmp_path):
    run = network(2).run()
    tfl.save(run, tmp_path / "run.nc")
    stored = tfl.load(tmp_path / "run.nc")
    assert stored.tileflow.layers(2).identical(run.tileflow.layers(2))
    assert tfl.summary(stored) == tfl.summary(run)


def test_the_summary_says_what_share_is_estimated():
    plan = by_hand()
    share = 1 - 1800 / plan.profile.total_cycles.item()
    assert f"estimated     {share:.0%} of the time" in repr(plan)
    assert "&lt;b&gt;block/second" in plan._repr_html_() and "<b>block" not in plan._repr_html_()


def test_a_long_summary_is_a_screenful_at_the_depth_of_its_blocks():
    plan = network(250)
    text = repr(plan)
    assert plan.profile.sizes["step"] >= 1000 and len(text.splitlines()) < 30
    assert "By scope" in text and "encoder/block [0-249] (250 alike)" in text
    assert max(map(len, text.splitlines())) <= 100


def test_a_program_without_scopes_has_no_tables():
    run = tfl.run("matmul", tiles=4, values=False)
    assert "estimated" not in tfl.summary(run) and "By operation" not in tfl.summary(run)
    assert run.tileflow.layers().operation.values.tolist() == ["matmul"]
