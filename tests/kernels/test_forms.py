"""Every built-in codelet has a NumPy reference, and the comparison with it can fail."""

import ast
from pathlib import Path

import numpy as np
import pytest

import tileflow as tfl
from support import assert_forms_agree, graph
from tileflow import kernels


def write_ones(vertices):
    vertices["out"].data[:] = 1


def write_twos(vertices):
    vertices["out"].data[:] = 2


def graph_with(reference):
    codelet = tfl.Codelet("ones", write_ones, lambda v: tfl.Cost(1), "out", reference=reference)
    g = graph(1)
    out = g.tensor("out", (4,), np.float32)
    with g.compute_set("write") as step:
        step.add(codelet, 0, out=out)
    g.output("out", out)
    return g


@pytest.mark.parametrize(
    ("reference", "message"),
    [(None, "ones has no reference"), (write_ones, "differs from"), (write_twos, "not equal")],
)
def test_a_missing_identical_or_different_reference_fails(reference, message):
    with pytest.raises(AssertionError, match=message):
        assert_forms_agree(graph_with(reference))


def test_every_built_in_codelet_names_a_reference():
    """It reads the source, since some codelets are only made when an operation needs them."""
    keywords = {
        f"{path.name}:{node.lineno}": [keyword.arg for keyword in node.keywords]
        for path in Path(kernels.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "Codelet"
    }
    assert keywords
    assert [place for place, names in keywords.items() if "reference" not in names] == []
