"""Training a transformer on 1 to 64 chips, dense and block-sparse, and where a step's time goes.

Each chip is a replica of the model, and the replicas share out Adam's state. The micro-batch is the
same at every size. In strong scaling the global batch is fixed, so more chips accumulate fewer
micro-batches each. In weak scaling every chip keeps the batch that one chip had.
"""

from functools import partial

import numpy as np
from common import conclude, entitle, store
from matplotlib import pyplot as plt
from matplotlib.ticker import LogLocator

import tileflow as tfl

BERT_SMALL = {"layers": 4, "width": 512, "heads": 8, "tokens": 128}
TRAINING = {"mode": "train", "optimizer": "adam", "recompute": False, "keep_outputs": False}
WEIGHTS = {"dense": {"density": 1.0}, "sparse": {"density": 0.1}}
BLOCK = 16
CHIPS = [1, 2, 4, 8, 16, 32, 64]
MICRO_BATCH = 8

COLLECTIVES = ["reduce scatter", "all gather"]
PART_COLOURS = {
    "compute": "#0072B2",
    "on-chip exchange": "#E69F00",
    "optimiser update": "#009E73",
    "collectives": "#CC79A7",
}
CURVE_STYLES = {
    "dense": {"color": "#222222", "marker": "o"},
    "sparse": {"color": "#D55E00", "marker": "s"},
}
LEGEND = {"loc": "upper left", "edgecolor": "none", "framealpha": 1}


def training_step(model, target, batch, density):
    accumulate = batch // (MICRO_BATCH * target.ipus)
    how = {"batch": batch, "accumulate": accumulate, "density": density, "block": BLOCK}
    return tfl.build("transformer", target=target, **model, **TRAINING, **how)


def seconds_by_part(run):
    """Divide a step's time. The host's streams are left out, as they are from the sample rate."""
    profile = run["profile"].to_dataset()
    layers = profile.tileflow.layers()
    is_collective = layers.operation.isin(COLLECTIVES)
    in_update = layers.scope == "update"
    in_passes = ~in_update & (layers.operation != "stream")
    cycles = {
        "compute": (layers.cycles - layers.exchange_cycles)[in_passes],
        "on-chip exchange": layers.exchange_cycles[in_passes],
        "optimiser update": layers.cycles[in_update & ~is_collective],
        "collectives": layers.cycles[is_collective],
    }
    return {part: each.sum().item() / profile.attrs["clock"] for part, each in cycles.items()}


def sweep(model, chips, **machine):
    """Both studies start from the batch that gives the most chips one micro-batch each."""
    step, batch = partial(training_step, model), MICRO_BATCH * max(chips)
    grid = {"cases": WEIGHTS, "ipus": chips, "batch": batch, "measure": seconds_by_part, **machine}
    strong = tfl.sweep(step, **grid, store=store("strong"))
    weak = tfl.sweep(step, **grid, weak="batch", store=store("weak"))
    return strong, weak


def parts(study):
    """The seconds of a step, along the dimension `part`."""
    return study[list(PART_COLOURS)].to_dataarray("part")


def draw_rates(ax, study):
    chips = study.ipus.values
    for case, style in CURVE_STYLES.items():
        curve = study.sel(case=case)
        rates = curve.samples_per_second.values
        label = f"{case} (speed-up {curve.speedup.values[-1]:.1f} on {chips[-1]})"
        ax.loglog(chips, rates, label=label, **style)
        ax.loglog(chips, rates[0] * chips, ":", color=style["color"], linewidth=1)
    ax.plot([], [], ":", color="grey", label="ideal")
    ax.set_xticks(chips, chips)
    ax.minorticks_off()
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.yaxis.set_major_formatter("{x:,.0f}")
    ax.set_xlabel("chips")
    ax.legend(**LEGEND)


def draw_parts(ax, study, batch):
    """Chip time for each sample would be the same at every size if scaling were ideal."""
    microseconds = 1e6 * parts(study) * study.ipus / batch
    places = np.arange(study.sizes["ipus"])
    for case, shift in ("dense", -0.2), ("sparse", 0.2):
        bottom = np.zeros(len(places))
        for part, colour in PART_COLOURS.items():
            height = microseconds.sel(case=case, part=part).values
            label = part if case == "dense" else None
            bars = ax.bar(places + shift, height, 0.36, bottom, color=colour, label=label)
            bottom = bottom + height
        initials = [case[0].upper()] * len(places)
        ax.bar_label(bars, initials, color=CURVE_STYLES[case]["color"], fontsize="small")
    ax.set_xticks(places, study.ipus.values)
    ax.set_xlabel("chips (D: dense, S: sparse)")


def draw(strong, weak):
    figure, (rate_axes, part_axes) = plt.subplots(
        2, 2, figsize=(9.5, 6.6), sharey="row", layout="constrained"
    )
    batch = weak.weak_size.min().item()
    for ax, study in zip(rate_axes, (strong, weak), strict=True):
        draw_rates(ax, study)
    draw_parts(part_axes[0], strong, batch)
    draw_parts(part_axes[1], weak, weak.weak_size)
    entitle(rate_axes[0], f"Strong scaling: a global batch of {batch}")
    entitle(rate_axes[1], f"Weak scaling: a batch of {batch} for each chip")
    entitle(part_axes[0], "Strong scaling: where the time goes")
    entitle(part_axes[1], "Weak scaling: where the time goes")
    rate_axes[0].set_ylabel("samples per second")
    part_axes[0].set_ylabel("chip time per sample (µs)")
    part_axes[0].set_ymargin(0.08)
    part_axes[1].legend(**LEGEND, reverse=True)
    figure.align_ylabels()


def largest_part(point):
    shares = parts(point) / parts(point).sum()
    return f"{shares.idxmax('part').item()} ({shares.max():.0%})"


def finding(strong, weak):
    most = strong.ipus.max().item()
    rates = strong.samples_per_second
    gain = rates.sel(case="sparse") / rates.sel(case="dense")
    dense, sparse = (strong.sel(case=case, ipus=most) for case in WEIGHTS)
    weak_dense, weak_sparse = (weak.sel(case=case, ipus=most) for case in WEIGHTS)
    return (
        f"One chip trains {rates.sel(case='dense', ipus=1):,.0f} samples a second dense, and the "
        f"largest part of its step is {largest_part(strong.sel(case='dense', ipus=1))}. Scaled "
        f"strongly to {most} chips, the dense model is {dense.speedup:.1f} times as fast and the "
        f"sparse one {sparse.speedup:.1f} times. There the largest part is {largest_part(dense)} "
        f"when dense, and {largest_part(sparse)} when sparse. The link bound is "
        f"{dense.link_bound_seconds / dense.collectives:.0%} of the dense model's time in "
        f"collectives. Sparsity makes training "
        f"{gain.sel(ipus=1):.2f} times as fast on one chip, and {gain.sel(ipus=most):.2f} times on "
        f"{most}. Scaled weakly, the two keep {weak_dense.efficiency:.0%} and "
        f"{weak_sparse.efficiency:.0%} of their efficiency, and the largest parts are "
        f"{largest_part(weak_dense)} and {largest_part(weak_sparse)}."
    )


def main(model=BERT_SMALL, chips=CHIPS, **machine):
    strong, weak = sweep(model, chips, **machine)
    draw(strong, weak)
    conclude(finding(strong, weak), dpi=150)


if __name__ == "__main__":
    main()
