"""Run ONNX's own tests of the operators that tileflow imports, and count how they end.

    python experiments/onnx_node_tests.py

It takes the tests of one node whose tensors are all float32, integers or booleans.
"""

import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import tileflow as tfl
from tileflow.models.expansion import SPELT_OUT
from tileflow.models.operators import OPERATORS

IMPORTED = {*OPERATORS, *SPELT_OUT, "Constant", "Shape", "Size"}
TYPES = "float32", "int32", "int64", "bool"
LEAST_TOLERANCE = 1e-6  # absolute; ONNX's 1e-7 is under one rounding of a sum near 1


def arrays_of(values):
    is_proto = [isinstance(each, onnx.TensorProto) for each in values]
    pairs = zip(values, is_proto, strict=True)
    return [onnx.numpy_helper.to_array(each) if proto else each for each, proto in pairs]


def is_taken(case):
    nodes = case.model.graph.node
    if len(nodes) != 1 or nodes[0].op_type not in IMPORTED or "_expanded" in case.name:
        return False
    arrays = arrays_of([each for values in case.data_sets[0] for each in values])
    return all(isinstance(x, np.ndarray | np.generic) and x.dtype.name in TYPES for x in arrays)


def cases():
    with warnings.catch_warnings(action="ignore"):
        return sorted(filter(is_taken, collect_testcases(None)), key=lambda case: case.name)


def outcome(case, folder):
    """Whether a test is passed, wrong or refused, and in the last case why."""
    graph, path = case.model.graph, Path(folder, f"{case.name}.onnx")
    given, expected = map(arrays_of, case.data_sets[0])
    onnx.save(case.model, path)
    inputs = {port.name: np.asarray(x) for port, x in zip(graph.input, given, strict=True)}
    try:
        result = tfl.run(path, inputs, dtype="float32", tiles=4, scheduler="sync", progress=False)
    except tfl.TileflowError as error:
        return "refused", str(error)
    tolerances = {"rtol": case.rtol, "atol": max(case.atol, LEAST_TOLERANCE), "equal_nan": True}
    for port, wanted in zip(graph.output, expected, strict=True):
        found = result["outputs"][port.name].values
        if found.shape != wanted.shape or not np.allclose(found, wanted, **tolerances):
            return "wrong", f"{port.name} differs"
    return "passed", ""


def main():
    counts = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for case in cases():
            verdict, reason = outcome(case, folder)
            counts[verdict] += 1
            if reason:
                print(f"{case.name} is {verdict}: {reason}")
    print(f"onnx {onnx.__version__}: {dict(counts)} of {counts.total()}")


if __name__ == "__main__":
    main()
