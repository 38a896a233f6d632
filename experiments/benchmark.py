"""The emulator's speed on a whole GC200, as ratios to NumPy in the same run.

    python experiments/benchmark.py [gradw] [conv] [scaled-add] [dropout] [matmul] [spmm] [grouping]

Each case runs in a process of its own, so that its peak memory is its own.
"""

import gc
import resource
import subprocess
import sys
import time
from functools import partial
from statistics import median

import numpy as np
from conjugate_gradient import conjugate_gradient

import tileflow as tfl

rng = np.random.default_rng(0)


def halves(*shape):
    values = np.empty(shape, np.float16)
    for part in np.array_split(values.reshape(-1), 64):
        part[:] = rng.standard_normal(len(part), np.float32)
    return values


def timed(function, repeats):
    """The median seconds of some calls."""
    seconds = []
    for _ in range(repeats):
        gc.collect()  # a graph and its tensors are a cycle, so earlier ones would still be there
        began = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - began)
    return median(seconds)


def peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def compare(workload, inputs, baseline, agree, **parameters):
    """Time a workload and its NumPy baseline, and check with `agree` that they do the same job."""

    def run(**how):
        return tfl.run(workload, inputs, progress=False, **parameters, **how)

    run()
    whole, plan = timed(run, 9), timed(lambda: run(values=False), 9)
    peak = peak_megabytes()
    literal = timed(lambda: run(tiles_per_task=1), 3)
    (output,), expected = run()["outputs"].data_vars.values(), []
    numpy = timed(lambda: expected.append(baseline()), 3)
    if not agree(output.values, expected[0]):
        sys.exit(f"{workload}: tileflow and NumPy disagree")
    tensors = sum(array.nbytes for array in [*inputs.values(), output]) / 1e6
    print(f"{workload}: {baseline.__doc__}")
    print(f"  NumPy                  {numpy:7.3f} s")
    print(f"  graph, plan and run    {whole:7.3f} s  {numpy / whole:.2f} times as fast")
    print(f"  graph and plan alone   {plan:7.3f} s  {plan / whole:.0%} of that")
    print(f"  with tiles_per_task=1  {literal:7.3f} s  {numpy / literal:.2f} times as fast")
    print(f"  peak memory            {peak:7.0f} MB, for {tensors:.0f} MB of inputs and outputs")
    return whole


def same_bits(a, b):
    return a.tobytes() == b.tobytes()


def float16_gradw(q, s, mask):
    grads, panels = [], [x.reshape(len(x), -1, 16) for x in (q, s)]
    # Vectorised over as many blocks as stay in cache.
    parts = -(-np.count_nonzero(mask) // 200)
    for row, col in zip(*(np.array_split(x, parts) for x in np.nonzero(mask)), strict=True):
        total = np.zeros((len(row), 16, 16), np.float32)
        for q_row, s_row in zip(*panels, strict=True):
            total += q_row[row, :, None] * s_row[col, None, :]
        grads.append(total.astype(np.float16))
    return np.concatenate(grads)


def gradw():
    q, s = halves(2, 512, 4096)
    mask = rng.permutation(256 * 256).reshape(256, 256) < 0.1 * 256 * 256

    def baseline():
        """4096 x 4096, batch 512, 10% of blocks, against float16 products with the same bits"""
        return float16_gradw(q, s, mask)

    whole = compare("gradw", {"q": q, "s": s, "mask": mask}, baseline, same_bits)
    wide_q, wide_s = q.astype(np.float32), s.astype(np.float32)
    blas = timed(lambda: wide_q.T @ wide_s, 9)
    print(f"  dense float32 BLAS     {blas:7.3f} s  tileflow takes {whole / blas:.2f} of that")


def conv():
    x, w = halves(32, 112, 112, 32), halves(3, 3, 32)

    def baseline():
        """32 x 112 x 112 x 32, 3 x 3, against shifted float16 multiply-adds"""
        padded, y = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), np.zeros_like(x)
        for i, j in np.ndindex(3, 3):
            y += padded[:, i : i + 112, j : j + 112] * w[i, j]
        return y

    compare("conv", {"x": x, "w": w}, baseline, lambda a, b: np.abs(a - b).max() < 0.05, padding=1)


def scaled_add():
    x, y = halves(2, 2**26)

    def baseline():
        """2^26 halves, against the float32 expression with casts"""
        wide = x.astype(np.float32)
        return (-0.25 * wide + 0.5 * y.astype(np.float32) + wide).astype(np.float16)

    compare("scaled-add", {"x": x, "y": y}, baseline, same_bits, a=0.25, b=0.5)


def dropout():
    x = halves(2**26)

    def baseline():
        """2^26 halves, against the float32 expression with casts"""
        mask = rng.random(len(x), np.float32) < 0.8
        return (x.astype(np.float32) * mask * 1.25).astype(np.float16)

    def agree(a, b):  # the masks differ, so compare what both kept
        both = (a != 0) & (b != 0)
        return abs(both.mean() - 0.8**2) < 0.001 and same_bits(a[both], b[both])

    compare("dropout", {"x": x}, baseline, agree, keep=0.8)


def close(a, b):
    return np.linalg.norm(a - b) < 0.005 * np.linalg.norm(b)


def matmul():
    a, b = halves(4096, 4096), halves(4096, 1024)
    wide_a, wide_b = a.astype(np.float32), b.astype(np.float32)

    def baseline():
        """4096 x 4096 x 1024, against float32 BLAS"""
        return wide_a @ wide_b

    compare("matmul", {"a": a, "b": b}, baseline, close)


def spmm():
    mask, s = rng.random((256, 256)) < 0.1, halves(1024, 4096)
    w = halves(4096, 4096) * mask.repeat(16, 0).repeat(16, 1)
    wide_w, wide_s = w.astype(np.float32), s.astype(np.float32)

    def baseline():
        """4096 x 4096, batch 1024, 10% of blocks, against dense float32 BLAS"""
        return wide_s @ wide_w.T

    compare("spmm", {"w": w, "mask": mask, "s": s}, baseline, close)


def grouping():
    noise = rng.normal(size=(512, 512))
    matrix = np.float32(noise @ noise.T / 512 + np.eye(512))
    graph = partial(conjugate_gradient, matrix, np.ones(512, np.float32), tiles=16)

    def seconds(tiles_per_task):
        return timed(lambda: graph().plan().run(tiles_per_task=tiles_per_task, progress=False), 5)

    seconds("auto")
    by_width = {width: seconds(width) for width in ("auto", 4, 8, 16, 32, 64)}
    print("grouping: conjugate gradient on 4 chips of 16 tiles, with planning")
    for width, taken in by_width.items():
        ratio = taken / min(by_width.values())
        print(f"  tiles_per_task={width!s:8}{taken:7.3f} s  {ratio:.2f} times the best")


def main(cases):
    names = sys.argv[1:] or list(cases)
    if names[0] not in cases:
        sys.exit(f"choose from: {', '.join(cases)}")
    elif len(names) == 1:
        cases[names[0]]()
    else:
        for name in names:
            subprocess.run([sys.executable, sys.argv[0], name], check=True)


if __name__ == "__main__":
    cases = gradw, conv, scaled_add, dropout, matmul, spmm, grouping
    main({case.__name__.replace("_", "-"): case for case in cases})
