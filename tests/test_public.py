"""The public names and their signatures are a promise. They may grow, and never shrink."""

import ast
import json
import re
from importlib import import_module
from pathlib import Path

import pytest

from signatures import MODULES, signatures

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text("utf-8"))
DOCS = "".join(page.read_text("utf-8") for page in Path(__file__).parents[1].glob("docs/*.md"))


def arguments(signature):
    """Each parameter's position, whether it can be named, and its default, by name."""
    parsed = ast.parse(f"def function{signature}: pass").body[0].args
    positional = parsed.posonlyargs + parsed.args
    defaults = [None] * (len(positional) - len(parsed.defaults)) + parsed.defaults
    found = {}
    for position, (each, default) in enumerate(zip(positional, defaults, strict=True)):
        found[each.arg] = position, each in parsed.args, default and ast.unparse(default)
    for each, default in zip(parsed.kwonlyargs, parsed.kw_defaults, strict=True):
        found[each.arg] = None, True, default and ast.unparse(default)
    for stars, each in ("*", parsed.vararg), ("**", parsed.kwarg):
        if each:
            found[stars] = None, False, "empty"
    return found


def accepts_the_same_calls(old, new):
    if not old.startswith("("):
        return True
    if not new.startswith("("):
        return False
    old, new = arguments(old), arguments(new)
    for name, (position, can_be_named, default) in old.items():
        if name not in new:
            return False
        new_position, can_still_be_named, new_default = new[name]
        if position not in (None, new_position) or default not in (None, new_default):
            return False
        if can_be_named and not can_still_be_named:
            return False
    return all(default is not None for name, (*_, default) in new.items() if name not in old)


def test_every_released_call_still_works():
    current = signatures()
    assert sorted(RELEASED.keys() - current.keys()) == []
    broken = {
        name: (released, current[name])
        for name, released in RELEASED.items()
        if not accepts_the_same_calls(released, current[name])
    }
    assert broken == {}


@pytest.mark.parametrize(
    ("new", "is_compatible"),
    [
        ("(a, b=1, d=3, *, c=2, e=4, **more)", True),
        ("(a=0, b=1, c=2, **others)", True),
        ("(b, a=1, *, c=2, **more)", False),
        ("(a, d=3, b=1, *, c=2, **more)", False),
        ("(a, b=5, *, c=2, **more)", False),
        ("(a, *, b=1, c=2, **more)", False),
        ("(a, /, b=1, *, c=2, **more)", False),
        ("(a, b=1, *, c=2, d, **more)", False),
        ("(a, b=1, *, c=2)", False),
        ("attribute", False),
    ],
)
def test_what_counts_as_a_break(new, is_compatible):
    assert accepts_the_same_calls("(a, b=1, *, c=2, **more)", new) == is_compatible


@pytest.mark.parametrize("module", MODULES)
def test_names_are_documented(module):
    def is_documented(name):
        thing = getattr(import_module(module), name)
        # A constant has the docstring of its type, and a dataclass makes one of its signature.
        words = thing.__doc__ if thing.__doc__ != type(thing).__doc__ else None
        return (words and not words.startswith(f"{name}(")) or re.search(rf"[`.]{name}\b", DOCS)

    assert [name for name in import_module(module).__all__ if not is_documented(name)] == []
