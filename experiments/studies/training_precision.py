"""Fine-tuning MiniLM at a usual learning rate: in float32, and in half under either rounding.

The model (sentence-transformers/all-MiniLM-L6-v2, Apache-2.0) comes from the Hugging Face Hub, so
this needs `pip install torch transformers`. The task is the made-up one of `fine_tune.py`.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import xarray as xr
from common import conclude, entitle, store
from matplotlib import pyplot as plt
from matplotlib.ticker import PercentFormatter

sys.path.append(str(Path(__file__).parents[1] / "real_models"))
import fine_tune

STEPS, LEARNING_RATE = 30, 2e-5
# Halves are evenly spaced between one power of two and the next.
MAGNITUDE_EDGES = 2.0 ** np.arange(-9, 0)
STYLES = {
    "float32": {"color": "#BBBBBB", "linewidth": 4},
    "half, nearest": {"color": "#D55E00", "marker": "s", "markersize": 4},
    "half, stochastic": {"color": "#0072B2", "marker": "o", "markersize": 4},
}


def linear_weights(module):
    """The matrices of the encoder's linear layers, by the names that they have in the ONNX file."""
    return {
        name: weight.detach().numpy()
        for name, weight in module.named_parameters()
        if ".layer." in name and weight.ndim == 2
    }


def movement(initial, outputs):
    """How far training moved each weight, from its first value in the type of the run."""
    moves = []
    for name, first in initial.items():
        last = outputs[f"trained.{name}"].values
        moves.append(last.astype(float) - first.astype(last.dtype))
    return np.concatenate(moves, axis=None)


def measure(module, data):
    initial = linear_weights(module)
    how = {"steps": STEPS, "learning_rate": LEARNING_RATE, "keep_weights": True}
    losses, moves = {}, {}
    for way, outputs in fine_tune.on_ipu(module, data, **how):
        losses[way], moves[way] = outputs["loss"].values, movement(initial, outputs)

    magnitudes = abs(np.concatenate([*initial.values()], axis=None))

    def summed_by_magnitude(values):
        return np.histogram(magnitudes, MAGNITUDE_EDGES, weights=values)[0]

    # Progress is the projection of a run's movement on float32's, so noise adds nothing to it.
    alignments = [move * moves["float32"] for move in moves.values()]
    binned = np.array([summed_by_magnitude(each) for each in alignments])
    overall = np.array([each.sum() for each in alignments])
    reference = list(moves).index("float32")
    variables = {
        "loss": (("way", "step"), [*losses.values()]),
        "progress": ("way", overall / overall[reference]),
        "progress_by_magnitude": (("way", "magnitude"), binned / binned[reference]),
        "unchanged": ("way", [np.mean(move == 0) for move in moves.values()]),
    }
    middles = np.sqrt(MAGNITUDE_EDGES[:-1] * MAGNITUDE_EDGES[1:])
    coords = {"way": list(moves), "step": np.arange(1, STEPS + 1), "magnitude": middles}
    return xr.Dataset(variables, coords)


def draw(study):
    _, (loss_ax, progress_ax) = plt.subplots(1, 2, figsize=(9.5, 3.6), layout="constrained")
    for way, style in STYLES.items():
        run = study.sel(way=way)
        loss_ax.plot(run.step, run.loss, label=way, **style)
        progress_ax.semilogx(run.magnitude, run.progress_by_magnitude, **style)
    entitle(loss_ax, "Training loss")
    loss_ax.set(xlabel="step", ylabel="cross-entropy", ylim=0)
    loss_ax.legend(loc="lower left", edgecolor="none", framealpha=1)
    entitle(progress_ax, "How far the linear layers' weights move")
    progress_ax.set(xlabel="magnitude of the weight", ylabel="share of float32's movement")
    ticks = MAGNITUDE_EDGES[1::2]
    progress_ax.set_xticks(ticks, [f"1/{1 / tick:.0f}" for tick in ticks])
    progress_ax.set_xticks([], minor=True)
    progress_ax.yaxis.set_major_formatter(PercentFormatter(1))


def finding(study):
    """The last pass over the samples is averaged, since the batches differ in their losses."""
    study = study.assign(last_loss=study.loss.tail(step=fine_tune.BATCHES).mean("step"))
    wide, nearest, stochastic = (study.sel(way=way) for way in STYLES)
    return (
        f"The loss starts at {wide.loss[0]:.3f}. Over the last {fine_tune.BATCHES} of {STEPS} "
        f"steps, it is {wide.last_loss:.3f} in float32, {nearest.last_loss:.3f} in half with "
        f"nearest rounding, and {stochastic.last_loss:.3f} with stochastic rounding. Nearest "
        f"rounding leaves {nearest.unchanged:.0%} of the linear layers' weights where they began, "
        f"and those layers make {nearest.progress:.0%} of float32's movement. With stochastic "
        f"rounding, the figures are {stochastic.unchanged:.0%} and {stochastic.progress:.0%}."
    )


def main():
    torch.manual_seed(0)
    study = measure(fine_tune.Classifier(), fine_tune.task())
    study.to_netcdf(store())
    draw(study)
    conclude(finding(study), dpi=150)


if __name__ == "__main__":
    main()
