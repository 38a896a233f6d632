"""Whatever is given in place of any argument of a kernel, it works or raises a TileflowError."""

from contextlib import suppress

import numpy as np
import pytest

import tileflow as tfl
from support import ASSIGN, graph
from tileflow import kernels

MASK = np.ones((1, 1), bool)
MATRIX, IMAGE = (16, 16), (1, 4, 4, 4)
CONV = {"stride": 1, "padding": 1, "dilation": 1, "partials": "float16", "partition": None}
SPARSE = {"partials": None, "batch_split": None, "batch_parallel": 1, "partition": None}
# A good call of each kernel. A list stands for a tensor of that shape.
CALLS = {
    "add": {"x": [*MATRIX], "y": [*MATRIX], "in_place": False},
    "all_gather": {"x": [8], "grain": 4, "method": "ring"},
    "all_reduce": {"x": [1, 8], "dtype": None, "grain": 4, "method": "ring"},
    "block_transpose": {"x": [*MATRIX], "block": 16, "partition": None, "pad_to": 1},
    "cast": {"x": [8], "dtype": "float32"},
    "conv": {"x": [*IMAGE], "w": [3, 3, 4], **CONV},
    "conv_grad_input": {"grad_y": [*IMAGE], "w": [3, 3, 4], "size": (4, 4), **CONV},
    "conv_grad_weight": {"x": [*IMAGE], "grad_y": [*IMAGE], "kernel": 3, **CONV},
    "divide": {"x": [*MATRIX], "y": [16], "in_place": True},
    "dropout": {"x": [8], "keep": 0.5, "scale": 2, "modifier": 0, "stream": "hardware"}
    | {"reference": None},
    "fill": {"x": [8], "value": 1},
    "greater": {"x": 1, "y": [8]},
    "matmul": {"a": [*MATRIX], "b": [*MATRIX], "partials": None, "partition": None}
    | {"sharded": False},
    "multiply": {"x": [8], "y": 2},
    "reduce_scatter": {"x": [1, 8], "dtype": None, "grain": 4, "method": "ring"},
    "relu": {"x": [8]},
    "scaled_add": {"x": [8], "y": [8], "a": 1, "b": 1, "form": "ax+by", "path": "fast"},
    "sparse_gradw": {"q": [*MATRIX], "s": [*MATRIX], "mask": MASK, "block": 16, **SPARSE}
    | {"method": "vector", "sharded": False},
    "sparse_matmul": {"w": [1, *MATRIX], "s": [*MATRIX], "mask": MASK, **SPARSE}
    | {"transposed": False, "width": None},
    "spread": {"codelet": ASSIGN, "whole_rows": False, "x": [8], "y": [8]},
    "subtract": {"x": [1], "y": [8]},
    "sum": {"x": [*MATRIX], "axis": 0, "dtype": None, "grain": 4},
}
WRONG = [None, "text", -1, 0, 2.5, {}, np.ones((3, 3)), [3, 3], [], "another graph's"]


def call(name, arguments):
    g = graph(2)

    def value(given):
        if isinstance(given, str) and given == "another graph's":
            return graph(2).input("x", np.ones(MATRIX, "f2"))
        return g.input("x", np.ones(given, "f2")) if isinstance(given, list) else given

    getattr(kernels, name)(g, **{key: value(given) for key, given in arguments.items()})
    return g.plan()


@pytest.mark.parametrize("name", CALLS)
def test_a_wrong_argument_is_never_a_raw_error(name):
    assert call(name, CALLS[name]).fits
    raw = []
    for argument in CALLS[name]:
        for wrong in WRONG:
            try:
                with suppress(tfl.TileflowError):
                    call(name, CALLS[name] | {argument: wrong})
            except Exception as error:
                raw.append(f"{argument}={wrong!r}: {error!r}")
    assert raw == []


def test_a_tensor_is_no_mask():
    with pytest.raises(tfl.TileflowError, match="mask must be an array of values, not the tensor"):
        call("sparse_gradw", CALLS["sparse_gradw"] | {"mask": [1, 1]})
    with pytest.raises(tfl.TileflowError, match="not the tensor"):
        kernels.block_mask(graph(1).tensor("w", MATRIX))


def test_an_unknown_option_of_a_convolution_is_named():
    with pytest.raises(tfl.TileflowError, match="Did you mean 'stride'"):
        call("conv", CALLS["conv"] | {"strides": 1})
