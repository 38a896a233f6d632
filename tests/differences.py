"""Gradients against finite differences of the float64 reference."""

import numpy as np

import tileflow as tfl
from tileflow.compiler.reference import Interpreter

STEP = 1e-6
RUN_TOLERANCES = {"float32": 1e-4, "float16": 2e-2}  # in the relative Frobenius norm


def assert_gradients(function, *arrays, target=None, **settings):
    """Check `function(graph, *tensors)` for each float array, and return the gradients' run.

    The gradients' reference must give the slope along random directions, and the run be near it.
    """
    rng = np.random.default_rng(0)
    graph = tfl.Graph(target or tfl.target("gc200", tiles=4), **settings)
    tensors = [graph.input(f"x{k}", array) for k, array in enumerate(arrays)]
    floats = {x.name: np.float64(a) for x, a in zip(tensors, arrays, strict=True) if is_float(x)}
    y = function(graph, *tensors)
    forward, weights = list(graph.statements), rng.normal(size=y.shape).astype(y.dtype)
    graph.output("y", y)
    found = graph.gradients(y, list(filter(is_float, tensors)), graph.input("grad", weights))
    for name, gradient in zip(floats, found, strict=True):
        graph.output(f"d{name}", gradient)

    def weighted_sum(name, values):
        interpreter = Interpreter(graph, {name: values})
        interpreter.run(forward)
        return (interpreter.array(y) * weights).sum()

    meaning, run = graph.reference(), graph.plan().run("sync")
    for name, values in floats.items():
        expected = meaning[f"d{name}"]
        for direction in rng.normal(size=(3, *values.shape)):
            ahead, behind = (weighted_sum(name, values + h * direction) for h in (STEP, -STEP))
            slope = (expected * direction).sum()
            np.testing.assert_allclose(slope, (ahead - behind) / (2 * STEP), rtol=1e-5, atol=1e-6)
        computed = run["outputs"][f"d{name}"].values
        tolerance = max(RUN_TOLERANCES[each.dtype.name] for each in (computed, y))
        assert np.linalg.norm(computed - expected) <= tolerance * np.linalg.norm(expected) + 1e-6
    return run


def is_float(tensor):
    return tensor.dtype.kind == "f"
