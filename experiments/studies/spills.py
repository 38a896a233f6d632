"""What a real mask costs a dynamic layer in spills, against a uniform one of the same density.

The mask keeps the strongest eighth of the blocks of one of DistilGPT-2's feed-forward layers
(distilbert/distilgpt2, Apache-2.0). The model comes from the Hugging Face Hub, so this needs
`pip install huggingface_hub`.
"""

import xarray as xr
from common import conclude, panels, store
from huggingface_hub import hf_hub_download
from safetensors import safe_open

import tileflow as tfl

with safe_open(hf_hub_download("distilbert/distilgpt2", "model.safetensors"), "np") as model:
    weights = model.get_tensor("transformer.h.2.mlp.c_fc.weight").T  # it is stored as [in, out]

LAYER = {"block": [1, 4, 16], "density": 1 / 8, "batch": 256, "method": "auto"}
MASKS = {
    "real": {"inputs": {"w": weights}},
    "uniform": {"rows": weights.shape[0], "cols": weights.shape[1]},
}


def for_both_masks(name, **parameters):
    sweeps = [
        tfl.sweep("train-step", **LAYER, **mask, **parameters, store=store(f"{name}_{kind}"))
        for kind, mask in MASKS.items()
    ]
    return xr.concat(sweeps, xr.Variable("mask", list(MASKS)))


dynamic = for_both_masks("dynamic", planner="dynamic", oversize=[0.3, 0.4, 0.6, 1, 2, 4])
ours = for_both_masks("tileflow", batch_parallel="auto")

time_ax, steps_ax = panels(2)
for number, block in enumerate(dynamic.block.values):
    for kind, line in ("real", "o-"), ("uniform", "x:"):
        curve, style = dynamic.sel(block=block, mask=kind), {"color": f"C{number}"}
        label = f"block={block}, {kind} mask"
        time_ax.loglog(curve.oversize, 1e6 * curve.seconds, line, label=label, **style)
        steps_ax.semilogx(curve.oversize, curve.propagation_steps, line, **style)
time_ax.set(xlabel="oversize", ylabel="time of a training step (µs)")
steps_ax.set(xlabel="oversize", ylabel="steps of propagation in each pass")
time_ax.legend(fontsize="small")
for ax in time_ax, steps_ax:
    ax.set_xticks(dynamic.oversize, [f"{each:g}" for each in dynamic.oversize.values])
    ax.set_xticks([], minor=True)


def listed(values, style):
    first, second, third = (format(value, style) for value in values.values)
    return f"{first}, {second} and {third}"


real, uniform = (dynamic.sel(mask=kind, oversize=0.3) for kind in MASKS)
roomiest = dynamic.seconds.sel(mask="real").min("oversize")
conclude(
    f"With blocks of 1, 4 and 16 in PopSparse's default buckets, the real mask spills "
    f"{listed(real.spilled_blocks * real.block**2 / weights.size * 8, '.1%')} of its blocks, and "
    f"each pass takes {listed(real.propagation_steps, ',.0f')} steps of propagation. A training "
    f"step then takes {listed(real.seconds / uniform.seconds, '.1f')} times as long as with the "
    f"uniform mask, which takes {listed(uniform.propagation_steps, ',.0f')} such steps. The best "
    f"oversize makes the real mask's step {listed(real.seconds / roomiest, '.1f')} times as "
    f"fast. Under tileflow's own planner, the real mask takes "
    f"{listed(ours.seconds.sel(mask='real') / ours.seconds.sel(mask='uniform'), '.2f')} times as "
    f"long as the uniform one."
)
