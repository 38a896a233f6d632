"""Where a study keeps its Dataset and its figure: in the folder given, or experiments/results."""

import sys
from pathlib import Path

from matplotlib import pyplot as plt

FOLDER = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "results"
NAME = Path(sys.argv[0]).stem


def store(part=""):
    """A second run of a study computes only the points that are not here yet."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    return FOLDER / f"{NAME}{'_' * bool(part)}{part}.nc"


def panels(count, width=6.5):
    figure = plt.figure(figsize=(width * count, 4), layout="constrained")
    return [panel.subplots() for panel in figure.subfigures(1, count, squeeze=False).flat]


def entitle(ax, title):
    """Give the axes the look of tileflow's own plots."""
    ax.set_title(title, loc="left", fontsize="medium", fontweight="bold")
    ax.grid(axis="y", color="#E5E5E5")
    ax.set_axisbelow(True)


def conclude(finding, dpi=90):
    plt.savefig(picture := store().with_suffix(".png"), dpi=dpi)
    print(f"{finding}\nSee {picture}, and the Datasets beside it.")
