"""Streams, copies and code, as summaries, diagnoses, plots and traces show them."""

import json

import numpy as np
from matplotlib import pyplot as plt

from support import graph


def streaming():
    """Three batches of 8,000 bytes, at a byte a cycle from the host."""
    g = graph(2, clock=10**9, host_bandwidth=10**9)
    with g.repeat(3):
        x = g.stream("x", np.ones((3, 4000), np.float16))
    g.output("x", x)
    return g.plan()


def moving(view, side=64, **fields):
    """A plain copy of a view of halves on tile 0, to tile 1."""
    g = graph(2, **fields)
    g.map(x := g.input("x", np.ones((side, side), np.float16)), 0)
    g.map(y := g.tensor("y", view(x).shape), 1)
    g.copy(view(x), y, "move", method="plain")
    g.output("y", y)
    return g.plan()


def events_of(profile, folder):
    profile.tileflow.trace(folder / "trace.json")
    return json.loads((folder / "trace.json").read_text("utf-8"))["traceEvents"]


def test_a_stream_is_named_where_it_dominates(tmp_path):
    plan = streaming()
    assert plan.profile.tileflow.diagnosis().startswith("Streaming from the host bounds this run")
    # Each tile then receives its 1,000 words, with the least slack.
    microseconds = 3 * (8000 + 147 + 1050) / 1000
    assert f"streams       {microseconds:.2f} µs from the host" in repr(plan)
    assert "from the host" in plan._repr_html_()
    steps = [event for event in events_of(plan.profile, tmp_path) if "stream" in event["name"]]
    assert [step["args"]["host_cycles"] for step in steps] == [3 * 8000]


def test_packing_is_named_where_it_dominates(tmp_path):
    plan = moving(lambda x: x[:, ::2])
    words = plan.profile.tileflow.diagnosis()
    assert words.startswith("Copying within tiles bounds this run") and "It packs" in words
    assert "streams" not in repr(plan)
    exchanges = [e["args"] for e in events_of(plan.profile, tmp_path) if e["name"] == "exchange"]
    assert [args["pack_cycles"] > 0 for args in exchanges] == [True, False]


def test_a_copy_within_one_tile_is_not_called_compute():
    g = graph(1)
    g.copy(g.input("x", np.ones((64, 64), "f2")).T, y := g.tensor("y", (64, 64)), method="plain")
    g.output("y", y)
    words = g.plan().profile.tileflow.diagnosis()
    assert words.startswith("Copying within tiles") and "rearranges a tile's own data" in words


def test_long_runs_are_just_exchange():
    assert moving(lambda x: x).profile.tileflow.diagnosis().startswith("Exchange on the chip")


def test_exchange_code_is_named_where_it_dominates():
    g = graph(2, reserved_memory=0)
    g.map(x := g.input("x", np.ones((64, 4), np.float32)), 0)
    g.map(y := g.tensor("y", (32, 2), "float32"), 1)
    for first in range(8):  # each copy differs, so none shares its code
        g.copy(x[first : first + 32, :2], y, method="plain")
    g.output("y", y)
    assert "of that is exchange code. Exchange code grows" in g.plan().profile.tileflow.diagnosis()


def test_each_category_of_memory_has_its_own_colour_in_the_plot_and_the_legend():
    profile = moving(lambda x: x.T).profile
    ax = profile.tileflow.plot.memory()
    legend = ax.get_legend()
    assert [text.get_text() for text in legend.get_texts()][1:] == profile.category.values.tolist()
    in_legend = [patch.get_facecolor() for patch in legend.get_patches()]
    from_the_top = [tuple(layer.get_facecolor()[0]) for layer in reversed(ax.collections)]
    assert in_legend == from_the_top and len(set(in_legend)) == profile.sizes["category"]
    plt.close(ax.figure)
