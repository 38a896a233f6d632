import numpy as np
import pytest

import tileflow as tfl
from support import assert_run, choices, cycles

rng = np.random.default_rng(0)


def small(*shape):
    """Integers whose sums and products are exact in half."""
    return rng.integers(-2, 3, shape).astype(np.float16)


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
    has_work = run["profile/busy_workers"].max("step").groupby("ipu").sum() > 0
    assert has_work.sum() == (choices(run, "chips in use")["used"] if parallel == "auto" else ipus)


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
