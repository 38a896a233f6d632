"""The counted cost tables and the kernels' bits, against recorded runs of PopLibs' assembly.

`python experiments/record_slots.py POPLIBS` records them anew.
"""

import ast
import importlib
import inspect
import pkgutil
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from pathlib import Path

import counted
import pytest

from tileflow import kernels
from tileflow.kernels.counted import Counted

CASES = counted.all_cases()
RECORDS = counted.read_records()
KINDS = sorted({type(case).__name__ for case in CASES})


def tables_in(value, name):
    """The counted records in a value, which may lie within dicts and other records."""
    if isinstance(value, Counted):
        yield name, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from tables_in(item, f"{name}[{key}]")
    elif is_dataclass(value) and not isinstance(value, type):
        for field in fields(value):
            yield from tables_in(getattr(value, field.name), f"{name}.{field.name}")


def all_tables():
    """Every counted record that a module of the kernels holds, each under one of its names."""
    tables = {}
    for module in pkgutil.walk_packages(kernels.__path__, f"{kernels.__name__}."):
        for name, value in vars(importlib.import_module(module.name)).items():
            if not name.startswith("__"):
                for place, table in tables_in(value, name):
                    tables.setdefault(id(table), pytest.param(table, id=place))
    return list(tables.values())


def changes(record, step):
    """Each way to add `step` to one number: the record that has it, its field and the new value."""
    for field in fields(record):
        value = getattr(record, field.name)
        if is_dataclass(value):
            yield from changes(value, step)
        elif isinstance(value, tuple):
            for k, item in enumerate(value):
                if is_dataclass(item):
                    yield from changes(item, step)
                else:
                    yield record, field.name, (*value[:k], item + step, *value[k + 1 :])
        elif field.name != "source":
            yield record, field.name, value + step


@contextmanager
def changed(record, name, value):
    old = getattr(record, name)
    object.__setattr__(record, name, value)
    try:
        yield
    finally:
        object.__setattr__(record, name, old)


@pytest.fixture(scope="module")
def runs():
    return [counted.run_kernel(case) for case in CASES]


def of_kind(runs, kind):
    return {run.case.name: run for run in runs if type(run.case).__name__ == kind}


def test_the_records_are_those_of_the_cases():
    recorded = [(record.case, record.files) for record in RECORDS.values()]
    assert recorded == [(case.name, " ".join(case.files)) for case in CASES]


def test_every_module_that_calls_a_cost_counted_has_runs(runs):
    claims = {
        path
        for path in Path(kernels.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.keyword) and node.arg == "counted"
    }
    assert claims == {Path(inspect.getfile(run.codelet.cost)) for run in runs}


@pytest.mark.parametrize("kind", KINDS)
def test_every_workers_slots_are_as_recorded(kind, runs):
    ours = {name: run.slots() for name, run in of_kind(runs, kind).items()}
    assert ours == {name: RECORDS[name].slots for name in ours}


@pytest.mark.parametrize("kind", KINDS)
def test_outputs_and_generators_are_as_recorded(kind, runs):
    ours = {name: run.bits for name, run in of_kind(runs, kind).items()}
    assert ours == {name: RECORDS[name].bits for name in ours}


def test_estimates_of_the_supervisors_bring_the_cycles_close_to_the_records(runs):
    supervised = [run for run in runs if run.case.cycles_tolerance is not None]
    assert supervised
    for run in supervised:
        recorded = int(RECORDS[run.case.name].cycles)
        assert run.cycles() == pytest.approx(recorded, rel=run.case.cycles_tolerance), run.case


@pytest.mark.parametrize("table", all_tables())
def test_changing_any_entry_contradicts_a_run_of_its_source(table, runs):
    witnesses = [run for run in runs if table.source in RECORDS[run.case.name].files.split()]
    witnesses = [run for run in witnesses if run.slots() == RECORDS[run.case.name].slots]
    unnoticed = []
    for change in (*changes(table, +1), *changes(table, -1)):
        with changed(*change):
            if all(run.slots() == RECORDS[run.case.name].slots for run in witnesses):
                unnoticed.append(change)
    assert witnesses
    assert unnoticed == []
