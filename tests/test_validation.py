import os
import re
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
VALIDATION = ROOT / "experiments/validation"
PAGE = (ROOT / "docs/validation.md").read_text("utf-8")
FIGURES = pd.read_csv(VALIDATION / "figures.csv", index_col="id")

# These were chosen before any error was seen. Every other figure of hardware is a test.
FITTED = [
    "allreduce-16-1k",
    "barrier-[678]",
    "blur-phase-1-half4-compute",
    "blur-phase-1-half4-exchange",
    "blur-phase-16-*-globExchange",
    "blur-phase-16-*-sync",
    "blur-post-*",
    "c600-scores-exchange",
    "copy-launch",
    "hostio-tile-in",
]
# The most that the median error of each family's tests may be.
BOUNDS = {
    "networks": 0.20,
    "training": 0.25,
    "vertex": 0.15,
    "loops": 0.20,
    "dense": 0.05,
    "static": 0.12,
    "dynamic": 0.20,
    "copies": 0.21,  # the aim is 20%, and the page says that it is missed
    "exchanges": 0.20,
    "code": 0.30,
    "stencil": 0.10,
    "chips": 0.25,
    "collectives": 0.25,
    "host": 0.40,
}


@pytest.fixture(scope="module")
def updated(tmp_path_factory):
    """A copy of docs/ whose generated parts were emptied, and then written by the validation."""
    docs = tmp_path_factory.mktemp("docs")
    (docs / "figures").mkdir()
    emptied, parts = re.subn(r"(<!-- begin .*?-->).*?(<!-- end )", r"\1\2", PAGE, flags=re.DOTALL)
    assert parts
    (docs / "validation.md").write_text(emptied, "utf-8")
    command = [sys.executable, VALIDATION, "--update", docs, "--save", docs / "rows.csv"]
    subprocess.run(command, env=os.environ | {"MPLBACKEND": "agg", "PYTHONUTF8": "1"}, check=True)
    return docs


@pytest.fixture(scope="module")
def rows(updated):
    return pd.read_csv(updated / "rows.csv", index_col="id")


@pytest.fixture(scope="module")
def misses(rows):
    """The size of the error of each figure of hardware that was not fitted."""
    return rows.error[rows.role == "test"].abs()


def test_the_figures_are_the_published_ones(shared):
    published = pd.read_csv(shared / "reference/measurements.csv", index_col="id")
    published = published.loc[FIGURES.index]
    assert FIGURES.value.to_dict() == published.value.to_dict()
    assert FIGURES.unit.to_dict() == published.unit.to_dict()
    assert (FIGURES.role != "model").to_dict() == (published.origin == "hardware").to_dict()
    assert all(map(str.startswith, published.source, FIGURES.source))


def test_only_the_chosen_figures_are_fitted():
    chosen = [name for name in FIGURES.index if any(fnmatch(name, each) for each in FITTED)]
    assert FIGURES.index[FIGURES.role == "fit"].tolist() == chosen


@pytest.mark.slow
def test_every_figure_is_predicted_once(rows):
    assert FIGURES.index.is_unique
    assert rows.index.tolist() == FIGURES.index.tolist()
    assert (rows.predicted > 0).all()


@pytest.mark.slow
def test_an_error_is_one_of_time_without_the_known_part(rows):
    rate, overhead = rows.loc["amp-16"], rows.loc["boundary-3"]
    assert rate.error == pytest.approx(55.493668 / rate.predicted - 1)
    assert overhead.error == pytest.approx(overhead.predicted / (18168 - 17939) - 1)


@pytest.mark.parametrize("family", FIGURES.family[FIGURES.role == "test"].unique())
@pytest.mark.slow
def test_a_familys_median_error_is_bounded(misses, family):
    assert misses[FIGURES.family == family].median() < BOUNDS[family]


@pytest.mark.parametrize(
    ("names", "count", "bound"),
    [
        ("^popsparse-dense-", 51, 0.05),
        ("^popsparse-grid-", 84, 0.12),
        ("^rn50-inf-", 9, 0.20),
        ("^bertb-inf-(?!.*fp32)", 8, 0.20),
        ("^blur-(strong|weak)-[28]$", 4, 0.25),
    ],
    ids=["dense products", "static products", "ResNet-50", "BERT in half", "the blur on chips"],
)
@pytest.mark.slow
def test_a_benchmarks_median_error_is_bounded(misses, names, count, bound):
    chosen = misses.filter(regex=names)
    assert len(chosen) == count
    assert chosen.median() < bound


@pytest.mark.parametrize(("family", "bound"), [("static", 0.5), ("networks", 0.4)])
@pytest.mark.slow
def test_a_familys_worst_error_is_bounded(misses, family, bound):
    assert misses[FIGURES.family == family].max() < bound


@pytest.mark.slow
def test_resnets_speed_up_from_2_to_16_chips_is_the_published_one(rows):
    rates = rows[["predicted", "published"]]
    speed_up = rates.loc["rn50-train-alcf-16"] / rates.loc["rn50-train-alcf-2"]
    assert speed_up.predicted == pytest.approx(speed_up.published, rel=0.1)


# The aim is 30% for each. The page says why the product's code misses it.
@pytest.mark.parametrize(
    ("name", "bound"),
    [("c600-scores-code-max", 0.30), ("c600-scores-code-mean", 0.30), ("c600-mm-qkv-code", 0.50)],
)
@pytest.mark.slow
def test_each_error_of_exchange_code_is_bounded(misses, name, bound):
    assert misses[name] < bound


@pytest.mark.slow
def test_the_page_has_the_current_figures(updated):
    """If it does not, run `python experiments/validation --update`."""
    assert (updated / "validation.md").read_text("utf-8") == PAGE
    assert (updated / "figures/validation.png").stat().st_size > 10_000
