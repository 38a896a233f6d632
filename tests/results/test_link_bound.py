import numpy as np
import pytest
import xarray as xr
from matplotlib import pyplot as plt

import tileflow as tfl
from support import graph
from tileflow.results import migrations

BANDWIDTH = 10**9


def copies(ipus, *routes, turns=1):
    """A plan that copies 4,000 bytes along each route, which is a pair of chips."""
    g = graph(2, ipus=ipus, link_bandwidth=BANDWIDTH)
    for number, (source, destination) in enumerate(routes):
        g.map(x := g.input("x", np.ones(1000, np.float32)), 2 * source)
        g.map(y := g.tensor("y", 1000, "float32"), 2 * destination)
        with g.repeat(turns):
            g.copy(x, y)
        g.output(f"y{number}", y)
    return g.plan()


@pytest.mark.parametrize(
    ("ipus", "routes", "bytes_on_a_link"),
    [
        (1, [(0, 0)], 0),
        (2, [(0, 1)], 1000),  # a card has four links
        (2, [(0, 1), (1, 0)], 1000),  # each direction has its own
        (6, [(0, 2)], 2000),  # a rail has two
        (6, [(0, 4), (2, 4), (1, 3)], 4000),  # two of these cross from chip 2 to chip 4
    ],
)
def test_the_bound_is_the_time_of_the_busiest_link(ipus, routes, bytes_on_a_link):
    profile = copies(ipus, *routes, turns=3).profile
    assert profile.link_bound_seconds == pytest.approx(3 * bytes_on_a_link / BANDWIDTH)
    assert profile.link_bound_seconds < profile.seconds


def test_the_summary_gives_it():
    assert "link bound 2.00 µs" in repr(copies(4, (0, 2)))


def test_a_run_of_schema_1_gets_it_from_its_bytes():
    run = copies(6, (0, 4), (2, 4)).run(values=False)
    run["profile"] = xr.DataTree(run["profile"].to_dataset().drop_vars("link_bound_seconds"))
    upgraded = migrations._add_link_bound(run)
    assert upgraded["profile/link_bound_seconds"] == pytest.approx(4000 / BANDWIDTH)


@pytest.fixture(scope="module")
def study():
    layer = {"rows": 256, "cols": 256, "tiles": 4, "target.link_bandwidth": BANDWIDTH}
    return tfl.sweep("gradw", batch=[32, 64], ipus=[1, 2, 4], **layer)


def test_a_sweep_keeps_it_for_each_point(study):
    run = tfl.rerun(point := study.sel(batch=64, ipus=4))
    assert point.link_bound_seconds == run["profile/link_bound_seconds"] > 0
    assert (study.link_bound_seconds.sel(ipus=1) == 0).all()


@pytest.mark.parametrize("y", ["total_cycles", "speedup", "efficiency"])
def test_a_scaling_plot_draws_it_for_each_curve(study, y):
    bound, on_one = study.link_bound_seconds.values[:, 1:], study.seconds.values[:, :1]
    expected = {
        "total_cycles": bound * tfl.target("gc200").clock,
        "speedup": on_one / bound,
        "efficiency": on_one / bound / [2, 4],
    }
    ax = study.tileflow.plot.scaling(y)
    drawn = np.array([line.get_ydata() for line in ax.lines if line.get_label() == "link bound"])
    np.testing.assert_allclose(drawn[:, 1:], expected[y])
    assert np.isnan(drawn[:, 0]).all()
    assert ax.get_legend().get_texts()[-1].get_text().startswith("link bound")
    plt.close(ax.figure)


def test_a_far_bound_does_not_squash_the_curve():
    fast_links = {"rows": 256, "cols": 256, "tiles": 4, "target.link_bandwidth": 10**14}
    ax = tfl.sweep("gradw", ipus=[1, 2], **fast_links).tileflow.plot.scaling()
    assert ax.get_ylim()[1] < 3
    assert ax.get_legend().get_texts()[-1].get_text() == "link bound (off the axes)"
    plt.close(ax.figure)


def test_a_plot_of_one_chip_has_no_bound():
    ax = tfl.sweep("dropout", tiles=[1, 2]).tileflow.plot.scaling()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["ideal"]
    plt.close(ax.figure)
