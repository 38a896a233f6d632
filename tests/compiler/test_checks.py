"""The mistakes that the author of an operation can make, and what each is told."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import tileflow as tfl
from support import graph

OFFER = tfl.Candidates({"tiles": np.array([1, 2])}, tfl.Estimate(compute_cycles=np.array([9, 5])))


@dataclass(frozen=True)
class Twin(tfl.Operation):
    def result(self, x):
        return tfl.Result("twin", x.shape, x.dtype)

    def candidates(self, graph, x):
        return OFFER

    def emit(self, graph, choice, x):
        out = graph.tensor("twin", x.shape, x.dtype)
        graph.map_blocked(out, (choice["tiles"],))
        graph.copy(x, out)
        graph.record("twin", **choice.options)
        return out


def twin(**methods):
    return type("Faulty", (Twin,), methods)()


def plan(operation):
    g = graph(2)
    g.output("y", g.apply(operation, g.input("x", np.ones(4, "f4"))))
    return g.plan()


def test_a_column_can_be_a_list_or_one_value():
    main = tfl.Estimate(compute_cycles=[9, 5], messages=[1, 1])
    offer = tfl.Candidates({"order": "rows", "tiles": [1, 2]}, main)
    assert "twin: order=rows tiles=2" in repr(plan(twin(candidates=lambda *_: offer)))


@pytest.mark.parametrize(
    ("offer", "message"),
    [
        ([OFFER], "Faulty.candidates must return one tileflow.Candidates"),
        (None, "the option 'tiles', but its candidates have: none"),
        (replace(OFFER, options={"tile": [1, 2]}), "'tiles', but its candidates have: tile"),
        (replace(OFFER, options={}), "at least one column"),
        (replace(OFFER, options={"tiles": []}), "offers no spreading"),
        (replace(OFFER, options={"tiles": [1, 2], "more": [1, 2, 3]}), "differ in length"),
        (replace(OFFER, held_bytes=np.ones(3)), r"held_bytes has the shape \[3\].* 2 rows"),
        (replace(OFFER, slicing=tfl.Slicing([1, 2, 3], 4)), "slicing.grains has the shape"),
        (replace(OFFER, main=tfl.Estimate([np.nan, 1])), "main.compute_cycles must hold numbers"),
        (replace(OFFER, main={}), "main takes a tileflow.Estimate, not dict"),
        (replace(OFFER, others=OFFER.main), "others must be a list"),
    ],
)
def test_faulty_candidates_are_named(offer, message):
    with pytest.raises(tfl.TileflowError, match=message):
        plan(twin(candidates=lambda *_: offer))


@pytest.mark.parametrize("variants", [[], [Twin()], tfl.Variant(Twin())])
def test_variants_must_be_a_list_of_them(variants):
    with pytest.raises(tfl.TileflowError, match="variants must return a list"):
        plan(twin(variants=lambda *_: variants))


def test_a_faulty_variant_is_not_passed_over_as_a_refusal_is():
    variants = [tfl.Variant(twin(emit=tfl.Operation.emit)), tfl.Variant(Twin())]
    with pytest.raises(tfl.TileflowError, match="Faulty has no emit method"):
        plan(twin(variants=lambda *_: variants))


def test_a_write_to_an_operand_must_be_declared():
    def emit(self, graph, choice, x):
        graph.copy(x[:2], x[2:])
        return Twin.emit(self, graph, choice, x)

    with pytest.raises(tfl.TileflowError, match=r"its operand 0, so Faulty\.updated must list"):
        plan(twin(emit=emit))
    assert plan(twin(emit=emit, updated=(0,))).fits


def test_updated_is_no_method():
    with pytest.raises(tfl.TileflowError, match="updated must be a property"):
        twin(updated=lambda self: (0,))
