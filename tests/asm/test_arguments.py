"""An argument of the wrong type is a `TileflowError` that names it."""

import pytest

from tileflow import TileflowError, asm

ENDLESS: list = []
ENDLESS.append(ENDLESS)


def state(x):
    return [x]


@pytest.fixture(scope="module")
def tile():
    return asm.Tile(asm.assemble(asm.EXAMPLE))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"files": None}, "files must be a path"),
        ({"files": b"a.S"}, "files must be a path"),
        ({"files": [asm.EXAMPLE, 3]}, "files must be a path"),
        ({"include": 3}, "include must be a path"),
        ({"target": 3}, "a target is"),
        ({"defines": ["A"]}, "defines must be a dict"),
        ({"defines": {3: 1}}, "3 is not a name"),
        ({"stack": "deep"}, "stack must be"),
    ],
)
def test_assemble(arguments, message):
    with pytest.raises(TileflowError, match=message):
        asm.assemble(**{"files": asm.EXAMPLE, **arguments})


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("put", [[[1], [2, 3]]], "arrays of numbers"),
        ("get", [0x50000, "halves", 1], "dtype must be"),
        ("get", [0x50000, object, 1], "dtype must be"),
        ("get", [0x50000, str, 1], "dtype must be"),
        ("get", [0x50000, "f2", [1, [2]]], "shape must be"),
        ("launch", [["leaky_relu"]], "unknown label"),
        ("launch", ["leaky_relu", "state"], "a list or bytes"),
        ("launch", ["leaky_relu", [None]], "holds numbers"),
        ("launch", ["leaky_relu", ENDLESS], "nested more than"),
    ],
)
def test_tile(tile, method, arguments, message):
    with pytest.raises(TileflowError, match=message):
        getattr(tile, method)(*arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"program": asm.EXAMPLE}, "needs a program"),
        ({"entry": {}}, "unknown label"),
        ({"vertex": [1, 2]}, "vertex must be a function"),
        ({"updates": 3}, "fields are named by"),
        ({"writes": [["x"]]}, "fields are named by"),
        ({"slots": "many"}, "slots must be a number"),
        ({"flops": None}, "flops must be a number"),
    ],
)
def test_codelet(tile, arguments, message):
    valid = {"program": tile.program, "entry": "leaky_relu", "vertex": state}
    with pytest.raises(TileflowError, match=message):
        asm.codelet(**valid | arguments)
