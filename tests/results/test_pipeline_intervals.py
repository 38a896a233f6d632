"""A pipeline's turns, as they are played again from its profile."""

from itertools import pairwise

import pytest
from matplotlib import pyplot as plt

import tileflow as tfl
from tileflow.results.pipelines import ACTIVITIES, is_pipeline, pipeline
from tileflow.results.timing import chip_times

NETWORK = {"layers": 2, "width": 16, "heads": 1, "hidden": 16, "tokens": 4, "vocabulary": 16}
MACHINE = {"ipus": 4, "tiles": 2, "stages": 2, "batch": 8, "accumulate": 4}


def planned(**options):
    return tfl.build("transformer", **NETWORK | MACHINE | options).plan().profile


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def training():
    return planned(mode="train", recompute=True)


def passes(line, chip):
    """Such as "f0 f1 b0", for forward and backward passes and their micro-batches."""
    mine = (x for x in line.intervals if x.chip == chip and x.activity in ("forward", "backward"))
    return " ".join(dict.fromkeys(f"{x.activity[0]}{x.micro_batch}" for x in mine))


def assert_agrees_with_the_profile(line, profile):
    assert line.cycles == profile.total_cycles
    for chip in line.stages:
        mine = [each for each in line.intervals if each.chip == chip]
        assert (mine[0].begin, mine[-1].end) == (0, line.cycles)
        assert all(earlier.end == later.begin for earlier, later in pairwise(mine))
        waited = chip_times(profile).idle[:, chip].sum()
        assert line.share("waiting", chip) == pytest.approx(waited / line.cycles)


def test_training_fills_and_drains(training):
    line = pipeline(training)
    assert (line.stages, line.replicas, line.micro_batches) == ({0: [0], 1: [1]}, 2, 4)
    assert passes(line, 0) == "f0 f1 f2 b0 f3 b1 b2 b3"
    assert passes(line, 1) == "f0 b0 f1 b1 f2 b2 f3 b3"
    assert [x for x in ACTIVITIES if not line.share(x)] == ["other"]
    assert_agrees_with_the_profile(line, training)


@pytest.mark.parametrize("micro_batches", [1, 4])
def test_inference_has_forward_passes_only(micro_batches):
    profile = planned(accumulate=micro_batches)
    line = pipeline(profile)
    assert passes(line, 0) == passes(line, 1) == " ".join(f"f{k}" for k in range(micro_batches))
    assert_agrees_with_the_profile(line, profile)


def test_a_stage_may_have_several_chips():
    profile = planned(mode="train", parallel="model")
    line = pipeline(profile)
    assert (line.stages, line.replicas) == ({0: [0], 1: [0], 2: [1], 3: [1]}, 1)
    assert_agrees_with_the_profile(line, profile)


def test_the_first_of_several_batches_is_shown(training):
    line = pipeline(planned(mode="train", recompute=True, steps=3))
    assert (line.batches, line.micro_batches) == (3, 4)
    assert line.cycles == pytest.approx(training.total_cycles.item(), rel=0.01)


def test_one_stage_is_no_pipeline():
    assert not is_pipeline(planned(stages=1, ipus=1))


def test_the_view_has_a_row_for_each_stage_and_heads_the_overview(training):
    ax = training.tileflow.plot().get_axes()[0]
    assert ax.get_title("left") == "Pipeline of 4 micro-batches, 1 of 2 replicas"
    rows = [label.get_text().splitlines()[0] for label in ax.get_yticklabels()]
    assert rows == ["stage 0 on IPU 0", "stage 1 on IPU 1"]
    entries = dict(text.get_text().split(", ") for text in ax.get_legend().get_texts())
    assert [*entries] == ["forward", "recomputed", "backward", "handover", "update", "waiting"]
    waited = chip_times(training).idle[:, :2].sum() / (2 * training.total_cycles.item())
    assert entries["waiting"] == f"{waited:.0%}"
    assert {text.get_text() for text in ax.texts} == {"0", "1", "2", "3"}


def test_other_views_show_one_replica_and_keep_waiting_apart(training):
    plot = training.tileflow.plot
    assert plot.timeline().get_ylim() == (3.5, -0.5)
    assert plot.timeline(tiles=range(8)).get_ylim() == (7.5, -0.5)
    assert plot.phases().get_yticklabels()[-1].get_text() == "(waiting for other chips)"
