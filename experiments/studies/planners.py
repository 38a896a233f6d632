"""Where does sparsity pay? A 4096 x 4096 product on a Bow, by block size and planner.

Each point is at the better of two batches. The hardware's points are those of the validation.
"""

import sys
from pathlib import Path

import numpy as np
from common import conclude, panels, store

import tileflow as tfl

sys.path.append(str(Path(__file__).parents[1] / "validation"))
from figures import figures

SIDE, BATCHES, ONE_IN = 4096, [256, 1024], [2, 4, 8, 16, 32, 64]
PLANNERS = {"tileflow": "C0", "static": "C1", "dynamic": "C2"}

dense = tfl.sweep("matmul", m=BATCHES, k=SIDE, n=SIDE, target="bow", store=store("dense"))
study = tfl.sweep(
    "spmm",
    planner=list(PLANNERS),
    block=[1, 4, 16],
    density=[1 / each for each in ONE_IN],
    batch=BATCHES,
    rows=SIDE,
    cols=SIDE,
    target="bow",
    store=store(),
)
# A gain is the samples a second, over those of the dense product.
gain = (study.batch / study.seconds).max("batch") / (dense.m / dense.seconds).max()


def measured_gain(planner, block, one_in):
    """The same for the hardware, or NaN where nothing is published."""
    table = {name: figure.value for name, figure in figures().items()}
    dense_rates = {batch: table[f"popsparse-dense-fp16-m{SIDE}-n{batch}"] for batch in BATCHES}
    rates = [one_in * table.get(f"popsparse-plot-{planner}-b{block}-d{one_in}", np.nan)]
    if planner == "static":
        name = f"popsparse-grid-b{block}-d{one_in}-m{SIDE}"
        rates.append(table.get(f"{name}-n{BATCHES[-1]}", np.nan) * dense_rates[BATCHES[-1]])
    return np.fmax.reduce(rates) / max(dense_rates.values())


for block, ax in zip(study.block.values, axes := panels(3, width=4.4), strict=True):
    for planner, colour in PLANNERS.items():
        curve = gain.sel(block=block, planner=planner)
        ax.loglog(curve.density, curve, color=colour, label=f"planner={planner}")
        measured = [measured_gain(planner, block, each) for each in ONE_IN]
        if not np.isnan(measured).all():
            ax.plot(curve.density, measured, "o", color=colour, label=f"{planner}, on hardware")
    ax.axhline(1, color="0.5", linewidth=1)
    ax.set(xlabel="density", ylabel="speed against dense", title=f"block={block}", ylim=(0.1, 20))
    ax.set_xticks(curve.density, [f"1/{each}" for each in ONE_IN])
    ax.set_xticks([], minor=True)
    ax.legend(fontsize="small")


def break_even(planner, block):
    curve = gain.sel(block=block, planner=planner).dropna("density").sortby("density")
    if curve[0] < 1 or curve[-1] > 1:  # it never crosses
        return f"under {curve.density[0]:.0%}" if curve[0] < 1 else f"over {curve.density[-1]:.0%}"
    return f"{np.exp(np.interp(0, -np.log(curve), np.log(curve.density))):.0%}"


def listed(planner):
    first, second, third = (break_even(planner, block) for block in study.block.values)
    return f"{first}, {second} and {third}"


conclude(
    f"With blocks of 1, 4 and 16, the product beats the dense one up to densities of "
    f"{listed('tileflow')} under tileflow's planner, {listed('static')} under the static one, and "
    f"{listed('dynamic')} under the dynamic one."
)
