import numpy as np
import pytest

import tileflow as tfl
from support import assert_run, choices, cycles, graph
from tileflow import kernels

rng = np.random.default_rng(0)


def small(*shape):
    """Integers whose sums and products are exact in half."""
    return rng.integers(-2, 3, shape).astype(np.float16)


@pytest.mark.parametrize("ipus", [1, 2, 3, 4, 6])
@pytest.mark.parametrize("size", [1, 7, 500])
def test_collectives(ipus, size):
    g, x = graph(3, ipus=ipus), small(ipus, size)
    g.output("scattered", scattered := kernels.reduce_scatter(g, g.input("x", x)))
    g.output("everywhere", everywhere := kernels.all_reduce(g, g.input("y", x), "float32"))
    g.output("gathered", kernels.all_gather(g, scattered))
    sums = np.tile(x.sum(axis=0), (ipus, 1)) + np.float16(0)
    assert_run(g.plan().run(), scattered=sums[0], everywhere=sums.astype("f4"), gathered=sums)
    for chip in range(ipus):
        assert {tile // 3 for tile, _ in everywhere[chip].regions()} == {chip}


@pytest.mark.parametrize("chips", [[2], [1, 3], [0, 2, 3]])
def test_collectives_work_among_the_chips_in_use(chips):
    g, x = graph(3, ipus=4), small(len(chips), 200)
    with g.on(chips):
        g.output("sums", sums := kernels.all_reduce(g, g.input("x", x)))
    expected = np.tile(x.sum(axis=0), (len(chips), 1)) + np.float16(0)
    assert_run(g.plan().run(), sums=expected)
    np.testing.assert_array_equal(g.reference()["sums"], expected)
    for place, chip in enumerate(chips):
        assert {tile // 3 for tile, _ in sums[place].regions()} == {chip}


def test_a_reduce_scatter_needs_a_term_for_each_chip_in_use():
    g = graph(3, ipus=4)
    with g.on([0, 1]), pytest.raises(tfl.TileflowError, match="must be the 2 chips"):
        kernels.reduce_scatter(g, g.input("x", small(4, 8)))


def test_an_all_reduce_sends_the_least_that_it_can():
    g = graph(4, ipus=8)
    g.output("y", kernels.all_reduce(g, g.input("x", small(8, 4096))))
    sent = g.plan().profile.interchip_bytes_sent.sum("step").groupby("ipu").sum()
    assert (sent == 2 * 7 / 8 * 4096 * 2).all()


@pytest.mark.parametrize("ipus", [2, 3, 8])
@pytest.mark.parametrize("parallel", ["model", "data", "auto"])
@pytest.mark.parametrize("options", [{}, {"method": "amp", "batch_parallel": 2}])
def test_gradw(ipus, parallel, options):
    q, s, mask = small(260, 70), small(260, 90), rng.random((5, 6)) < 0.6
    dense = np.pad(q.T.astype(int) @ s.astype(int), [(0, 10), (0, 6)])
    grad = dense.reshape(5, 16, 6, 16).swapaxes(1, 2)[mask].astype(np.float16)
    inputs = {"q": q, "s": s, "mask": mask}
    run = tfl.run("gradw", inputs, ipus=ipus, tiles=4, parallel=parallel, **options)
    assert_run(run, grad=grad)
    assert (run["profile/busy_workers"].max("step").groupby("ipu").sum() > 0).all()


@pytest.mark.parametrize("ipus", [2, 3, 4])
@pytest.mark.parametrize("parallel", ["model", "data"])
def test_conv(ipus, parallel):
    inputs = {"x": small(4, 6, 7, 14), "w": small(3, 3, 14), "grad_y": small(4, 6, 7, 14)}
    options = {"direction": "all", "padding": 1, "tiles": 3}
    one = tfl.run("conv", inputs, **options)["outputs"]
    run = tfl.run("conv", inputs, ipus=ipus, parallel=parallel, **options)
    assert_run(run, **{name: array.values for name, array in one.data_vars.items()})
    if (ipus, parallel) == (4, "model"):  # each chip has channels of its own
        assert run["profile/link_bytes"].sum() == 0


@pytest.mark.parametrize(
    ("workload", "options"),
    [("scaled-add", {}), ("transpose", {}), ("dropout", {"stream": "portable"})],
)
def test_local_work_stays_on_its_chips(workload, options):
    one, run = (tfl.run(workload, tiles=4, ipus=ipus, **options) for ipus in (1, 3))
    assert_run(run, out=one["outputs/out"].values)
    assert run["profile/link_bytes"].sum() == 0
    assert run["profile/total_cycles"] < 0.6 * one["profile/total_cycles"]


@pytest.mark.parametrize(
    ("layer", "best"),
    [({"batch": 8, "rows": 2048}, "model"), ({"batch": 2048, "rows": 64, "cols": 64}, "data")],
)
def test_auto_takes_the_faster_way_to_share(layer, best):
    layer |= {"ipus": 4, "tiles": 16, "density": 0.5}
    each = {way: cycles("gradw", **layer, parallel=way) for way in ("model", "data", "auto")}
    assert each["auto"] == each[best] < max(each.values())
    auto = tfl.run("gradw", **layer, parallel="auto", values=False)
    assert choices(auto, "chips") == {"parallel": best}
