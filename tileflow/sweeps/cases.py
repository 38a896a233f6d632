"""Named cases: parameters that vary together, from a dict or from a table as people keep one."""

import math
import os
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from tileflow import targets
from tileflow.errors import TileflowError, TileflowWarning, reading
from tileflow.sweeps.subjects import Cell, Function, Subject
from tileflow.sweeps.tables import Row, Table, number_readings, read_table

Cases = Mapping[str, Mapping[str, Any]] | str | os.PathLike[str] | None

MAX_POINTS = 100_000  # of a sweep

_NAME_HEADINGS = ("case", "name")
_NOTE_HEADINGS = ("note", "notes", "comment", "comments", "description", "remark", "remarks")
_TOTAL = re.compile(r"(grand |sub-?)?totals?( ?\(.*\))?:?", re.IGNORECASE)
_PROSE = re.compile(r": |(\s\S+){2}")  # unlike a name, it has a colon or three words
_MEAN = re.compile(r"(average|avg|mean):?", re.IGNORECASE)
_SUM = re.compile(r"(sum|all|overall):?", re.IGNORECASE)


def read_cases(cases: Cases, subject: Subject) -> Mapping[str, Mapping[str, Any]]:
    if isinstance(cases, str | os.PathLike):
        with reading(f"the cases {cases}"):
            table = read_table(Path(cases), lambda cell: _is_heading(subject, cell))
            if len(table.rows) > MAX_POINTS:
                raise ValueError(
                    f"it has {len(table.rows):,} rows, and the limit is {MAX_POINTS:,}"
                )
            return _CaseTable(table, subject).cases()
    sound = isinstance(cases, Mapping) and all(isinstance(x, Mapping) for x in cases.values())
    if cases is not None and not (sound and cases):
        raise TileflowError("cases must be a CSV file, or a dict of each case's dict of parameters")
    return cases or {}


def _is_heading(subject: Subject, cell: str) -> bool:
    return cell.lower() in _NAME_HEADINGS or _parameter(subject, cell) is not None


def _parameter(subject: Subject, heading: str) -> str | None:
    """The parameter that a heading names, if it names one."""
    if re.fullmatch(r"[^\W\d][\w.\s-]*", heading):
        for spelling in heading, "_".join(heading.split()):
            with suppress(TileflowError):
                return subject.spelling(spelling)
    return None


def _label(row: Row) -> str:
    return next(cell for cell in row.cells if cell)


def _says_total(label: str) -> bool:
    return bool(_TOTAL.fullmatch(label)) or label.lower().rstrip(":") == "sum"


def _warn(message: str) -> None:
    warnings.warn(message, TileflowWarning, stacklevel=3)


class _CaseTable:
    """A table's columns as parameters, and its rows as cases. An empty cell sets nothing."""

    def __init__(self, table: Table, subject: Subject) -> None:
        self._table, self._subject = table, subject
        self._doubts: dict[str, str] = {}  # the first cell that may be misread, by parameter
        self._name_column = self._find_name_column()
        self._parameters = self._find_parameters()  # by column

    def cases(self) -> dict[str, dict[str, Cell]]:
        cases: dict[str, dict[str, Cell]] = {}
        earlier: list[Row] = []
        is_past_total = False
        for row in self._table.rows:
            if self._is_summary(row, earlier):
                is_past_total |= _says_total(_label(row))
                if not is_past_total:  # "low, high, average" may just as well be three cases
                    _warn(
                        f"line {row.line} is left out, since it totals or averages the rows "
                        "above; if it is a case, give it another name"
                    )
                continue
            earlier.append(row)
            name = self._name(row) or str(len(earlier))
            if name in cases:
                raise ValueError(f"line {row.line}: it has two cases named {name!r}")
            cases[name] = self._settings(row)
            if not cases[name] and _PROSE.search(name):
                _warn(f"line {row.line} is read as a case; if it is a note, start it with '# '")
        for name in self._parameters.values():
            if name in self._doubts:
                _warn(self._doubts[name])
        return cases

    def _name(self, row: Row) -> str:
        return "" if self._name_column is None else row.cells[self._name_column]

    def _find_name_column(self) -> int | None:
        """It is headed `case` or `name`, or else it comes first and names no parameter."""
        headings = self._table.header.cells
        named = [k for k, heading in enumerate(headings) if heading.lower() in _NAME_HEADINGS]
        if len(named) > 1:
            raise ValueError(f"line {self._table.header.line}: it has two columns for case")
        if named:
            return named[0]
        if _parameter(self._subject, headings[0]) or headings[0].lower() in _NOTE_HEADINGS:
            return None
        if self._is_misspelt_parameter(0):
            return None
        names = self._table.column(0)
        if headings[0] and all(map(number_readings, names)) and not self._counts_the_rows(0):
            _warn(f"{headings[0]!r} is no parameter, so its numbers only name the cases")
        return 0

    def _is_misspelt_parameter(self, column: int) -> bool:
        """Whether the heading is close to a parameter's name, and the cells would suit that."""
        heading = self._table.header.cells[column].lower()
        if heading in targets.FIELDS or heading.startswith("target."):
            return True
        for name in get_close_matches(heading, self._subject.names, cutoff=0.75):
            with suppress(ValueError, TileflowError):
                for cell in filter(None, self._table.column(column)):
                    self._value(name, cell)
                return True
        return False

    def _counts_the_rows(self, column: int) -> bool:
        cells = self._table.column(column)
        return any(cells == [str(first + k) for k in range(len(cells))] for first in (0, 1))

    def _find_parameters(self) -> dict[int, str]:
        header = self._table.header
        parameters: dict[int, str] = {}
        for column, heading in enumerate(header.cells):
            if column == self._name_column or not any(self._table.column(column)):
                continue
            if name := _parameter(self._subject, heading):
                if name in parameters.values():
                    raise ValueError(f"line {header.line}: it has two columns for {name}")
                parameters[column] = name
            elif not self._is_for_people(column):
                raise self._unknown_column(column)
        return parameters

    def _is_for_people(self, column: int) -> bool:
        """Whether it holds notes, or the rows' numbers as pandas writes them."""
        is_index = column == 0 and self._counts_the_rows(column)
        return is_index or self._table.header.cells[column].lower() in _NOTE_HEADINGS

    def _unknown_column(self, column: int) -> ValueError:
        header = self._table.header
        reason = "it has no parameter's name"
        try:
            self._subject.spelling(header.cells[column])
        except TileflowError as error:
            reason = str(error).rstrip(".") if header.cells[column] else reason
        return ValueError(
            f"line {header.line}, column {column + 1}: {reason}. If this column names the "
            "cases, head it `case`, and if it is to be ignored, `notes`"
        )

    def _settings(self, row: Row) -> dict[str, Cell]:
        settings = {}
        for column, name in self._parameters.items():
            if cell := row.cells[column]:
                try:
                    settings[name] = self._value(name, cell)
                except (ValueError, TileflowError) as error:
                    raise ValueError(f"line {row.line}, column {column + 1}: {error}") from None
        return settings

    def _value(self, name: str, cell: str) -> Cell:
        """A number may have a decimal comma or grouped digits, if only one reading suits `name`."""
        if self._table.separator == "," and self._suits(name, cell):
            return Cell(cell)
        readings = [text for text in self._readings(name, cell) if self._suits(name, text)]
        if len(readings) > 1:
            first, second = (f"{float(text):g}" for text in readings)
            doubt = f"{name} is {cell!r}, which could be {first} or {second}"
            is_real = isinstance(self._subject.value(name, Cell(readings[0])), float)
            if not is_real or self._table.has_decimal_commas or "," in cell:
                raise ValueError(f"{doubt}; write one of those")
            self._doubts.setdefault(name, f"{doubt}; its point is read as a decimal point")
        value = Cell(readings[0] if readings else cell)
        self._subject.value(name, value)
        return value

    def _readings(self, name: str, cell: str) -> list[str]:
        """The numbers that a cell could stand for here. With none, it is taken as it is."""
        readings = number_readings(cell)
        if "." in cell and "," not in cell:
            return [] if self._table.has_decimal_points else readings
        if isinstance(self._subject, Function) and readings and readings != [cell]:
            # A user's function may want text such as "64,128", and split it by itself.
            declared = self._subject.declared_type(name)
            if declared is None:
                self._doubts.setdefault(
                    name,
                    f"{name} gets {cell!r} as text; if that is a number, annotate the parameter "
                    "as float or int",
                )
            return readings if declared in (int, float) else []
        return readings

    def _suits(self, name: str, text: str) -> bool:
        try:
            self._subject.value(name, Cell(text))
        except TileflowError:
            return False
        return True

    def _is_summary(self, row: Row, earlier: list[Row]) -> bool:
        """Whether the row totals or averages the earlier ones, as a spreadsheet's last row may."""
        if not earlier:
            return False
        label = _label(row)
        is_unnamed = not self._name(row) and len(earlier) > 1 and all(map(self._name, earlier))
        if _MEAN.fullmatch(label):
            return self._adds_up(row, earlier, divisor=len(earlier))
        if _TOTAL.fullmatch(label) and not self._adds_up(row, earlier):
            raise ValueError(
                f"line {row.line}: {label!r} looks like a row of totals, but is not the sum of the "
                "rows above; remove it, or if it is a case, rename it"
            )
        may_be_total = _TOTAL.fullmatch(label) or _SUM.fullmatch(label) or is_unnamed
        return bool(may_be_total) and self._adds_up(row, earlier)

    def _adds_up(self, row: Row, earlier: list[Row], divisor: int = 1) -> bool:
        """Whether the row has numbers, and each is its column's sum over `divisor`."""
        columns = [column for column in self._parameters if number_readings(row.cells[column])]
        for column in columns:
            # A cell with two readings may be either, and the column keeps to one way.
            above = [number_readings(each.cells[column]) or ["0"] for each in earlier]
            sums = [sum(float(readings[way]) for readings in above) / divisor for way in (0, -1)]
            stated = [float(text) for text in number_readings(row.cells[column])]
            if not any(math.isclose(a, b, rel_tol=1e-3) for a in sums for b in stated):
                return False
        return bool(columns)
