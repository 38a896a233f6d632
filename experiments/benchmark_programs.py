"""How the time to plan grows with equal layers and with equal chips, and that of large copies.

python experiments/benchmark_programs.py [layers] [replicas] [transpose] [all-to-all] [nhwc]
"""

import tempfile
from pathlib import Path

import matplotlib
import numpy as np
from benchmark import main, peak_megabytes, timed

import tileflow as tfl


def network(layers, batch, width, ipus=1):
    """The graph of equal layers of relu(x @ w), with `batch` rows on each chip."""
    graph = tfl.Graph(tfl.target("gc200", ipus=ipus), parallel="data" if ipus > 1 else "model")
    x = graph.input("x", np.broadcast_to(np.float16(1), (batch * ipus, width)))
    for _ in range(layers):
        w = graph.input("w", np.broadcast_to(np.float16(1), (width, width)), resident=True)
        x = tfl.kernels.relu(graph, x @ w)
    graph.output("x", x)
    return graph


def seconds_to_plan(*sizes):
    """Building the graph counts too."""
    network(*sizes).plan()
    return timed(lambda: network(*sizes).plan(), 5)


def layers():
    few, many = (seconds_to_plan(count, 4096, 1024) for count in (4, 64))
    print("layers of relu(x @ w), 4096 x 1024 x 1024, on one chip")
    print(f"  4 plan in {few:.3f} s and 64 in {many:.3f} s, or {many / few:.2f} times as long")


def replicas():
    one, pod = (seconds_to_plan(1000, 1024, 256, ipus) for ipus in (1, 64))
    plan = network(1000, 1024, 256, 64).plan()
    print(f"{plan.profile.sizes['step']:,} steps of 1024 x 256 x 256 on each chip")
    print(f"  1 chip plans in {one:.2f} s and 64 in {pod:.2f} s, or {pod / one:.2f} times as long")
    print(f"  peak memory {peak_megabytes():.0f} MB")

    matplotlib.use("agg")
    run = plan.run(values=False)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.nc")
        uses = {
            "summary": lambda: tfl.summary(run),
            "plots": lambda: run.tileflow.plot().savefig(path.with_suffix(".png")),
            "save": lambda: tfl.save(run, path),
            "load and summary": lambda: tfl.summary(tfl.load(path)),
        }
        for name, use in uses.items():
            print(f"  {name:17}{timed(use, 1):5.1f} s")
        print(
            f"  stored in {path.stat().st_size / 1e6:.0f} MB, peak memory {peak_megabytes():.0f} MB"
        )


def copy(shape, axes, grids=None):
    """Plan one copy of halves on a GC200. Both sides are linear unless they have grids."""

    def plan():
        graph = tfl.Graph("gc200")
        x = graph.input("x", np.broadcast_to(np.float16(1), shape))
        y = graph.tensor("y", x.transpose(*axes).shape)
        for tensor, grid in zip((x, y), grids or (), strict=False):
            graph.map_blocked(tensor, grid)
        graph.copy(x.transpose(*axes), y)
        return graph.plan()

    first, again = timed(plan, 1), timed(plan, 3)
    profile = plan().profile
    print(f"a copy of {list(shape)} halves, with its axes in the order {list(axes)}")
    print(
        f"  plans in {first:.2f} s, and then {again:.2f} s, peak memory {peak_megabytes():.0f} MB"
    )
    print(f"  takes {profile.total_cycles.item():,} cycles in {profile.sizes['step']} steps")


def sparse_planners():
    """Build and plan one sparse product under each planner, with blocks and with elements."""
    layer = {"rows": 4096, "cols": 4096, "batch": 1024, "density": 0.1}
    baseline = None
    print("spmm, 4096 x 4096 at batch 1,024 and 10%")
    for block in 16, 1:
        for planner in "tileflow", "static", "dynamic":

            def plan(block=block, planner=planner):
                return tfl.build("spmm", **layer, block=block, planner=planner).plan()

            plan()
            seconds = timed(plan, 3)
            baseline = baseline or seconds
            ratio = f"{seconds / baseline:.1f} times the first"
            print(f"  block={block:<2} planner={planner:8} plans in {seconds:.2f} s, {ratio}")
    print(f"  peak memory {peak_megabytes():.0f} MB")


if __name__ == "__main__":
    main(
        {
            "layers": layers,
            "replicas": replicas,
            "sparse": sparse_planners,
            "transpose": lambda: copy((3162, 3162), (1, 0)),
            "all-to-all": lambda: copy((3162, 3162), (0, 1), [(1, 1472), (1472, 1)]),
            "nhwc": lambda: copy((32, 96, 56, 56), (0, 2, 3, 1)),
        }
    )
