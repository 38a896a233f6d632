from pathlib import Path

import dask
import matplotlib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from hypothesis import settings
from matplotlib import pyplot

matplotlib.use("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that are marked slow")
    add = parser.getgroup("reference codelets").addoption
    add("--poplibs", type=Path, metavar="DIR", help="a PopLibs checkout, for the real headers")
    add("--cases", type=int, default=48, metavar="N", help="how many to generate for each codelet")
    add("--record", action="store_true", help="rewrite tests/asm/recorded.npz; needs --poplibs")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("slow; add --slow")


@pytest.fixture(autouse=True)
def no_figure_outlives_its_test():
    """Matplotlib warns of more than 20 open figures, which would fail whichever test came next."""
    yield
    pyplot.close("all")


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the reference data is not beside the checkout")
    return folder


@pytest.fixture(scope="session")
def distilgpt2(shared):
    return dict(np.load(shared / "data/distilgpt2-ffn.npz"))


@pytest.fixture(scope="session")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def fragile():
    """A cluster of its own, for tests that kill its Dask workers."""
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        LocalCluster(n_workers=2, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
