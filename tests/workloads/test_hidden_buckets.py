"""What a dynamic layer has within it, as a plan's errors speak of it."""

import numpy as np
import pytest

import tileflow as tfl


@pytest.fixture(scope="module")
def plan():
    sizes = {"rows": 32, "cols": 32, "batch": 8, "density": 0.25, "block": 4, "tiles": 4}
    return tfl.build("spmm", planner="dynamic", partition="2x2x1", **sizes).plan()


@pytest.mark.parametrize("name", ["mask overflow", "mask meta-info", "w buckets"])
def test_what_the_host_makes_cannot_be_given(plan, name):
    with pytest.raises(tfl.TileflowError, match=f"host makes '{name}'.*give mask or w instead"):
        plan.run(inputs={name: np.full(4, 9, np.uint16)})


def test_what_the_host_makes_is_not_offered(plan):
    with pytest.raises(tfl.TileflowError, match=r"Choose from: mask, w, s\.$"):
        plan.run(inputs={"weights": 0})


def test_the_refusal_of_one_dask_graph_names_the_layer(plan):
    with pytest.raises(tfl.TileflowError, match="dynamic sparse layer"):
        plan.delayed()
