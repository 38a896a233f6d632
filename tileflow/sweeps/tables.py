"""A CSV file as people and spreadsheets save one: its header, its rows and its numbers."""

import csv
import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tileflow.parameters import read_text

_SEPARATORS = ",;\t|"
_DECIMAL = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,'\s])\d{3}(\1\d{3})*")


@dataclass(frozen=True)
class Row:
    line: int  # in the file, from 1
    cells: list[str]


@dataclass(frozen=True)
class Table:
    separator: str
    header: Row
    rows: list[Row]  # each has as many cells as the header

    def column(self, index: int) -> list[str]:
        return [row.cells[index] for row in self.rows]

    @cached_property
    def has_decimal_points(self) -> bool:
        """Whether the file shows that a point in a number is no separator of thousands."""
        with_points = [cell for row in self.rows for cell in row.cells if "." in cell]
        is_shown = any(_DECIMAL.fullmatch(x) and not _GROUPED.fullmatch(x) for x in with_points)
        return is_shown or self.separator == ","

    @cached_property
    def has_decimal_commas(self) -> bool:
        """Whether some number in the file has a comma that can only be a decimal one."""
        with_commas = [cell for row in self.rows for cell in row.cells if "," in cell]
        return any(_DECIMAL.fullmatch(x) and not _GROUPED.fullmatch(x) for x in with_commas)


def read_table(path: Path, is_heading: Callable[[str], bool]) -> Table:
    """The table under the first row that has a known heading. What is above that is a title."""
    text = read_text(path)
    if declared := re.match(r'"?sep=(.)"?\1*$', text, re.IGNORECASE | re.MULTILINE):  # for Excel
        separator, text = declared[1], text[declared.end() :]
    else:
        separator = max(_SEPARATORS, key=lambda each: _header_score(text, each, is_heading))
    rows = _rows(text, separator, strict=True)
    header = _header(rows, is_heading)
    below = [row for row in rows if header and row.line > header.line]
    body = [row for row in below if header and row.cells != header.cells]  # pages may repeat it
    if not header or not body:
        raise ValueError("it needs a row of parameter names, and a row for each case")
    return Table(separator, header, [_aligned(row, header, separator) for row in body])


def number_readings(cell: str) -> list[str]:
    """The numbers that a cell could stand for, written plainly: "1,024" is 1.024 or 1024."""
    readings = [cell.replace(",", ".")] if _DECIMAL.fullmatch(cell) else []
    if grouped := _GROUPED.fullmatch(cell):
        readings.append(cell.replace(grouped[1], ""))
    return readings


def _rows(text: str, separator: str, strict: bool) -> list[Row]:
    """All but the empty rows and the comments."""
    reader = csv.reader(
        io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict
    )
    rows, line = [], 1
    try:
        for cells in reader:
            row = Row(line, [cell.strip() for cell in cells])
            if any(row.cells) and not _is_comment(row):
                rows.append(row)
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line}: its quotes do not pair up ({error})") from None
    return rows


def _is_comment(row: Row) -> bool:
    """A first cell such as `#` or `#1`, with others after it, is part of the table."""
    first, *others = row.cells
    return first.startswith("# ") or (first.startswith("#") and not any(others))


def _header(rows: list[Row], is_heading: Callable[[str], bool]) -> Row | None:
    """The first row with a known heading, or else the first of the fullest rows."""
    fullest = max(rows, key=_filled, default=None)
    for row, following in zip(rows, [*rows[1:], None], strict=False):
        headings = sum(map(is_heading, row.cells))
        is_title = _filled(row) == 1 and following and sum(map(is_heading, following.cells)) > 1
        if headings and not is_title:
            return row
    return fullest


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _header_score(text: str, separator: str, is_heading: Callable[[str], bool]) -> tuple[int, int]:
    """Sort key for separators: the known headings that it yields, and then all the headings."""
    header = _header(_rows(text, separator, strict=False), is_heading)
    return (sum(map(is_heading, header.cells)), _filled(header)) if header else (0, 0)


def _aligned(row: Row, header: Row, separator: str) -> Row:
    """The row at the header's width. Only the first column may go without a heading."""
    width = len(header.cells)
    headings = header.cells + [""] * len(row.cells)
    has_stray = any(cell and not headings[k] for k, cell in enumerate(row.cells) if k > 0)
    is_short = any(header.cells[len(row.cells) :])
    if has_stray or is_short:
        hint = (
            "; a number with a comma in it needs quotes" if has_stray and separator == "," else ""
        )
        raise ValueError(
            f"line {row.line}: the cells of {separator.join(row.cells)[:60]!r} do not match the "
            f"{_filled(header)} columns named on line {header.line}{hint}"
        )
    return Row(row.line, (row.cells + [""] * width)[:width])
