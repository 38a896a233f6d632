import numpy as np
import pytest

import tileflow as tfl
from tileflow.results import points


def pending(study, **place):
    """The sweep as it was before that point finished."""
    records = points.records_of(study)
    del records[study.key.sel(place).item()]
    return points.assemble(study, records)


@pytest.fixture(scope="module")
def study():
    return tfl.sweep("dropout", tiles=[4, 1, 2], keep=[0.5, 0.9])


def test_there_is_no_speed_up_until_the_baseline_is_known(study):
    early = pending(study, tiles=1, keep=0.5)
    for name in "speedup", "efficiency", "baseline_tiles":
        assert early[name].sel(keep=0.5).isnull().all()
        assert early[name].sel(keep=0.9).equals(study[name].sel(keep=0.9))


def test_a_larger_machine_is_not_waited_for(study):
    early = pending(study, tiles=2, keep=0.5).sel(keep=0.5)
    np.testing.assert_array_equal(early.speedup, [study.speedup[0, 0], 1, np.nan])


def test_only_a_chosen_baseline_is_waited_for():
    study = tfl.sweep("dropout", tiles=[1, 2, 4], baseline={"tiles": 2})
    assert pending(study, tiles=1).speedup[1:].equals(study.speedup[1:])
    assert pending(study, tiles=2).speedup.isnull().all()


def test_cases_that_are_machines():
    study = tfl.sweep("dropout", cases={"chip": {}, "part": {"tiles": 8}})
    assert pending(study, case="part").speedup.isnull().all()
    assert pending(study, case="chip").speedup.sel(case="part") == 1
