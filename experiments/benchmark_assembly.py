"""A layer's gradient through PopLibs' GradW assembly on 64 tiles, against NumPy in the same run.

    python experiments/benchmark_assembly.py GRADW.S LAYER.npz

GRADW.S is Block16x16SparseDenseMatMulGradW_half_half.S, and the layer has `q`, `s` and `mask`.
"""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from benchmark import float16_gradw, same_bits, timed

import tileflow as tfl
from tileflow import asm
from tileflow.kernels.gradw.operation import SparseGradW

HEADERS = Path(__file__).parents[1] / "tests/asm/headers"


def state(q, s, r, meta):
    """What the supervisor hands its workers. They read the meta-info from its seventh word."""
    return [s, q, r, meta + 12, q.shape[0], q.shape[1] // 4, s.shape[1] // 4]


@dataclass(frozen=True)
class AssemblyGradW(SparseGradW):
    """The kernel's own vertices, with the assembly as their codelet."""

    source: str

    def emit(self, graph, choice, q, s):
        grad = super().emit(graph, choice, q, s)
        (vertices,) = graph.statements.pop().action.batches()
        program = asm.assemble(self.source, HEADERS)
        entry = "Block16x16SparseDenseMultiplyGradWHH"
        codelet = asm.codelet(program, entry, state, updates="r", gathers=["q", "s"])
        tfl.kernels.fill(graph, grad, 0)  # which stands in for the supervisor's clearing
        with graph.compute_set("assembly") as step:
            fields = {name: vertices.fields[name] for name in ("q", "s", "r", "meta")}
            step.add(codelet, vertices.tile, **fields)
        return grad


def assembly_plan(source, layer):
    """The workload's graph, with its one operation replaced."""
    graph = tfl.build("gradw", layer, tiles=64, batch_split=1)
    (statement,) = graph.operations
    operation = AssemblyGradW(**vars(statement.action.operation), source=source)
    statement = replace(statement, action=replace(statement.action, operation=operation))
    graph.operations[:] = graph.statements[:] = [statement]
    return graph.plan()


def main(source, layer):
    arrays = dict(np.load(layer))
    fast = tfl.run("gradw", layer, tiles=64, batch_split=1)
    plan = assembly_plan(source, layer)
    run = plan.run(progress=False)

    slots = run["profile/slots"].values[1]
    vectors = 64 * np.bincount(fast["outputs/grad"].tile)[:, None]
    clearing = 12 + (vectors + 5 - np.arange(6)) // 6
    if not same_bits(run["outputs/grad"].values, fast["outputs/grad"].values):
        sys.exit("the assembly and the kernel disagree in their bits")
    if (slots + clearing != fast["profile/slots"].values[0]).any():
        sys.exit("the assembly and the kernel disagree in their slots")
    print(f"the assembly has the kernel's bits, and its {slots.sum():,} slots, worker by worker")
    q, s = (arrays[name].astype(np.float16) for name in "qs")
    numpy = timed(lambda: float16_gradw(q, s, arrays["mask"]), 3)
    simulated = timed(lambda: plan.run(progress=False), 3)
    print(f"  NumPy float16  {numpy:5.2f} s")
    print(f"  simulator      {simulated:5.2f} s  {simulated / numpy:.2f} times as long")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
