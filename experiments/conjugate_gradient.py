"""Conjugate gradient on four chips, until it converges: python experiments/conjugate_gradient.py"""

import numpy as np

import tileflow as tfl


def conjugate_gradient(matrix, rhs, tolerance=1e-5, limit=500, tiles=64):
    """The graph that solves `matrix @ x = rhs`, for a positive definite float32 matrix."""
    graph = tfl.Graph(tfl.target("gc200", ipus=4, tiles=tiles))
    a = graph.input("a", matrix, resident=True)
    r = graph.input("b", rhs)  # the residual, which is b while x is zero
    x, p = r * 0, r * 1
    squared = r @ r
    enough = squared * tolerance**2
    unconverged = squared > enough
    with graph.repeat_while(unconverged, limit=limit):
        ap = a @ p
        step = squared / (p @ ap)
        x += step * p
        r -= step * ap
        new_squared = r @ r
        p[...] = r + (new_squared / squared) * p
        squared[...] = new_squared
        unconverged[...] = squared > enough
    graph.output("x", x)
    return graph


if __name__ == "__main__":
    noise = np.random.default_rng(0).normal(size=(512, 512))
    matrix = np.float32(noise @ noise.T / 512 + np.eye(512))
    run = conjugate_gradient(matrix, np.ones(512, np.float32)).plan().run()
    print(tfl.summary(run))
    print(f"It took {run['profile/count'].max().item()} turns.")
