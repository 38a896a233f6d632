"""`samples`, `memory_proportion` and `remedy`: what a graph can be told about its program."""

import pickle

import numpy as np
import pytest

import tileflow as tfl

WEIGHTS = np.ones((64, 64), np.float16)


def product(tiles=4, samples=32):
    graph = tfl.Graph(tfl.target("gc200", tiles=tiles))
    x = graph.input("x", np.ones((32, 64), np.float16))
    graph.output("y", x @ graph.input("w", WEIGHTS))
    graph.samples = samples
    return graph


def test_the_rate_is_the_samples_over_the_time(tmp_path):
    tfl.save(product().plan().run(), tmp_path / "run.nc")
    run = tfl.load(tmp_path / "run.nc")
    rate = 32 / run["profile/seconds"].item()
    assert run["profile/samples_per_second"].item() == pytest.approx(rate)
    assert f"samples       {rate:,.0f} a second" in tfl.summary(run)
    assert "samples_per_second" not in product(samples=None).plan().profile


def test_streams_take_no_time_from_the_rate():
    graph = tfl.Graph(tfl.target("gc200", tiles=4))
    w = graph.input("w", WEIGHTS)
    with graph.repeat(5):
        graph.output("y", graph.stream("x", np.ones((5, 32, 64), np.float16)) @ w)
    graph.samples = 160
    profile = graph.plan().profile
    working = profile.cycles.isel(tile=0).where(profile.operation != "stream").sum().item()
    assert working < profile.total_cycles
    assert profile.samples_per_second.item() == pytest.approx(160 * profile.clock / working)


def test_a_pipeline_goes_at_the_pace_of_its_slowest_stage():
    graph = tfl.Graph(tfl.target("gc200", ipus=2, tiles=4))
    x = graph.input("x", np.ones((32, 64), np.float16))
    for chip, layers in enumerate([2, 5]):
        with graph.on(ipus=[chip]):
            for _ in range(layers):
                x = x @ graph.input("w", WEIGHTS)
    graph.output("y", x)
    graph.samples = 32
    profile = graph.plan().profile
    first_on_second_chip = (profile.link_cycles > 0).values.argmax()
    stage = profile.cycles.isel(tile=4, step=slice(first_on_second_chip, None)).sum().item()
    assert stage < 0.8 * profile.total_cycles
    assert profile.samples_per_second.item() == pytest.approx(32 * profile.clock / stage)


def test_a_sweep_has_the_rate():
    study = tfl.sweep(product, tiles=[2, 4])
    np.testing.assert_allclose(study.samples_per_second, 32 / study.seconds)
    assert study.samples_per_second.units == "1/s" and "samples/s" in tfl.summary(study)


def large_product(share):
    graph = tfl.Graph(tfl.target("gc200", tiles=16))
    graph.memory_proportion = share
    a, b = (graph.input(name, np.ones((512, 512), np.float16)) for name in "ab")
    graph.output("c", a @ b)
    return graph.plan()


def test_a_memory_proportion_buys_memory_with_time():
    def temporaries(plan):
        return plan.profile.memory_bytes.sel(category=["landing", "scratch"]).sum("category").max()

    free, capped, impossible = large_product(None), large_product(0.1), large_product(0)
    assert temporaries(impossible) <= temporaries(capped) <= 0.1 * 624 * 1024 < temporaries(free)
    assert free.profile.total_cycles < capped.profile.total_cycles
    assert (impossible.run()["outputs/c"] == 512).all()


@pytest.mark.parametrize(("name", "value"), [("samples", 0), ("memory_proportion", 1.5)])
def test_bad_values_are_refused(name, value):
    with pytest.raises(tfl.TileflowError, match=name):
        setattr(product(), name, value)


def test_a_remedy_is_asked_only_when_a_run_is_refused():
    asked = []

    def planned(size):
        graph = tfl.Graph(tfl.target("gc200", tiles=1))
        graph.output("y", graph.input("x", np.ones(size, np.float16)) * 2)
        graph.remedy = lambda: asked.append(size) or "A batch of 3 fits."
        return graph.plan()

    planned(8).run()
    misfit = planned(2**19)
    assert "does not fit" in repr(misfit) and not asked
    with pytest.raises(tfl.OutOfTileMemory, match=r"(?s)does not fit.*\nA batch of 3 fits\.$"):
        misfit.run(values=False)
    assert asked == [2**19]
    assert b"A batch of 3" not in pickle.dumps(misfit)
