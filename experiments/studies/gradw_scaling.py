"""GradW's strong and weak scaling to 64 chips, against the least time that the links allow.

The reference codelet and the best method use every chip. With `parallel=auto`, the best method may
also divide the batch, and leaves idle the chips that would slow it.
"""

from common import conclude, panels, store

import tileflow as tfl

BEST = {"method": "auto", "batch_parallel": "auto"}
METHODS = {"reference": {}, "best": BEST}
AUTO = "best, parallel=auto"
LAYER = {"rows": 8192, "cols": 8192, "batch": 256, "density": 0.1}
CHIPS = [1, 2, 4, 8, 16, 64]

cases = METHODS | {AUTO: BEST | {"parallel": "auto"}}
strong = tfl.sweep("gradw", cases=cases, ipus=CHIPS, **LAYER, store=store("strong"))
narrow = LAYER | {"rows": 2048}
weak = tfl.sweep("gradw", cases=METHODS, ipus=CHIPS, **narrow, weak="rows", store=store("weak"))

left, right = panels(2)
strong.tileflow.plot.scaling("seconds", ax=left)
weak.tileflow.plot.efficiency(ax=right)

reference, best = strong.sel(case="reference"), strong.sel(case="best")
auto_on_64 = strong.sel(case=AUTO, ipus=64)
gain = reference.seconds / best.seconds
bound_share = (best.link_bound_seconds / best.seconds).sel(ipus=64)
kept = weak.efficiency.sel(ipus=64)


def peak(curve):
    return f"{curve.speedup.max():.1f} on {curve.speedup.idxmax():.0f}"


conclude(
    f"The best method is {gain.sel(ipus=1):.1f} times as fast as the reference codelet on one "
    f"chip, and {gain.sel(ipus=64):.1f} times on 64. The reference's speed-up peaks at "
    f"{peak(reference)} IPUs, and the best method's at {peak(best)}. On 64, its speed-up is "
    f"{best.speedup.sel(ipus=64):.1f}, and the link bound is {bound_share:.0%} of its time. There "
    f"`parallel=auto` uses {auto_on_64.busy_ipus:.0f} of the chips, for a speed-up of "
    f"{auto_on_64.speedup:.1f}. Scaled weakly to 64 chips, the two methods keep "
    f"{kept.sel(case='reference'):.0%} and {kept.sel(case='best'):.0%} of their efficiency."
)
