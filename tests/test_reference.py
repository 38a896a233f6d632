"""The reference and the tables of parameters are written from the source, and must follow it."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

import tileflow as tfl

SCRIPT = Path(__file__).parents[1] / "experiments/write_reference.py"


@pytest.fixture(scope="module")
def writer():
    return SimpleNamespace(**runpy.run_path(str(SCRIPT)))


def test_the_pages_are_fresh(writer):
    stale = [path.name for path, text in writer.pages().items() if path.read_text("utf-8") != text]
    assert stale == [], "run python experiments/write_reference.py"


def test_every_public_name_has_a_docstring(writer):
    assert writer.undocumented() == []


def test_a_missing_docstring_is_found(writer, monkeypatch):
    monkeypatch.setattr(tfl.Plan.run, "__doc__", None)
    monkeypatch.setattr(tfl.kernels.matmul, "__doc__", None)
    assert {"tileflow: Plan.run", "tileflow.kernels: matmul"} <= {*writer.undocumented()}


def test_signatures_are_those_that_a_user_calls_on_any_computer(writer):
    assert "`Plan.forecast(tiles_per_task='auto', threads=...)`" in writer.reference_page(
        "reference.md"
    )
    assert "`where(mask, a, b)`" in writer.reference_page("reference-tiles.md")
