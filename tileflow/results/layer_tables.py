"""The short tables by layer that the summary of a program with scopes has."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from tileflow.results.layers import has_scopes, layers, telling_depth
from tileflow.results.profiles import unknown_cycles
from tileflow.results.selections import NO_SCOPE
from tileflow.results.timing import duration

MOST_OPERATIONS = 7
MOST_SCOPES = 5
MOST_ERRORS = 3
LONGEST_NAME = 40  # in text; a longer one loses its beginning
ALIKE_SHARE = 0.05  # by which the time of a repeated layer may differ from that of the first


@dataclass(frozen=True)
class LayerTable:
    title: str
    headings: tuple[str, ...]
    rows: list[tuple[str, ...]]  # each is a name, and a cell under each heading
    notes: tuple[str, ...] = ()  # lines to go below it


def layer_tables(run: xr.DataTree, profile: xr.Dataset) -> list[LayerTable]:
    tables = []
    if has_scopes(profile) and not unknown_cycles(profile):
        scopes = layers(profile, telling_depth(profile), by="scope")
        by_scope = _slowest(scopes, "scope", MOST_SCOPES)
        tables += [
            _slowest(layers(profile, by="operation"), "operation", MOST_OPERATIONS),
            replace(by_scope, notes=_overlap_notes(scopes, profile)),
        ]
    if "errors" in run.children and run["errors"].sizes["layer"]:
        tables.append(_worst(run["errors"].to_dataset()))
    return tables


def as_text(tables: list[LayerTable]) -> list[str]:
    """The lines of the tables, with their names in one column."""
    grids = [
        [(each.title, *each.headings), *((f"  {_short(name)}", *x) for name, *x in each.rows)]
        for each in tables
    ]
    name_width = max((len(row[0]) for grid in grids for row in grid), default=0)
    lines = []
    for table, grid in zip(tables, grids, strict=True):
        widths = [max(map(len, column)) for column in zip(*grid, strict=True)][1:]
        for name, *cells in grid:
            lines.append("  ".join([name.ljust(name_width), *map(str.rjust, cells, widths)]))
        lines += table.notes
    return lines


def _counted_pattern(names: Sequence[str]) -> str:
    """The name of a row of repeated layers, with the range of each number that differs."""
    if len(names) == 1:
        return names[0]
    pieces = zip(*(re.split(r"(\d+)", name) for name in names), strict=True)
    pattern = "".join(map(_range_of, pieces))
    return f"{pattern} ({len(names):,} alike)"


def _range_of(pieces: Sequence[str]) -> str:
    if len(set(pieces)) == 1:
        return pieces[0]
    return f"[{min(pieces, key=int)}-{max(pieces, key=int)}]"


def _overlap_notes(totals: xr.Dataset, profile: xr.Dataset) -> tuple[str, ...]:
    if totals.cycles.sum() <= 1.01 * profile.total_cycles:
        return ()
    summed, elapsed = duration(totals.seconds.sum().item()), duration(profile.seconds.item())
    reason = "Chips work side by side, so times are summed over stages"
    return (f"{reason}: {summed} in a run of {elapsed}.",)


def _short(name: str) -> str:
    name = " ".join(name.splitlines())
    return name if len(name) <= LONGEST_NAME else f"...{name[3 - LONGEST_NAME :]}"


def _slowest(totals: xr.Dataset, label: str, most: int) -> LayerTable:
    """If there are too many rows, repeated layers share one, which has their total time."""
    count, all_cycles = totals.sizes[label], max(totals.cycles.sum().item(), 1)
    names, cycles = [str(name) or NO_SCOPE for name in totals[label].values], totals.cycles.values
    groups = _repeated(names, cycles) if count > most else [[number] for number in range(count)]
    groups.sort(key=lambda group: -cycles[group].sum())
    rows = []
    for group in groups[:most]:
        name = _counted_pattern([names[k] for k in group])
        rows.append((name, *_cells(totals.isel({label: group}), all_cycles)))
    title = f"By {label}" if len(groups) <= most else f"The slowest of {count:,} {label}s"
    return LayerTable(title, ("time", "share", "exchange", "estimated", "TFLOP/s", "memory"), rows)


def _repeated(names: list[str], cycles: np.ndarray) -> list[list[int]]:
    """Groups of rows whose names differ only by numbers, and that take about as long."""
    by_name: dict[tuple[str, ...], list[list[int]]] = {}
    for number, name in enumerate(names):
        groups = by_name.setdefault(tuple(re.split(r"\d+", name)), [])
        for group in groups:
            if abs(cycles[number] - cycles[group[0]]) <= ALIKE_SHARE * cycles[group[0]]:
                group.append(number)
                break
        else:
            groups.append([number])
    return [group for groups in by_name.values() for group in groups]


def _cells(group: xr.Dataset, all_cycles: int) -> tuple[str, ...]:
    total = {name: column.values.sum() for name, column in group.data_vars.items()}
    cycles, seconds = max(total["cycles"], 1), total["seconds"]
    return (
        duration(seconds),
        f"{total['cycles'] / all_cycles:.0%}",
        f"{total['exchange_cycles'] / cycles:.0%}",
        f"{total['estimated_cycles'] / cycles:.0%}",
        f"{total['flops'] / seconds / 1e12 if seconds else 0:,.2f}",
        f"{group.peak_tile_bytes.values.max() / 1024:,.0f} KiB",
    )


def _worst(errors: xr.Dataset) -> LayerTable:
    """A layer that became NaN is the worst of all, and one without a reference comes last."""
    relative = np.where(errors.became_nan, np.inf, errors.relative_error)
    rows: list[tuple[str, ...]] = []
    for number in np.argsort(-relative, kind="stable")[:MOST_ERRORS]:
        row = errors.isel(layer=number)
        scope, operation = row.scope.item(), row.operation.item()
        numbers = row.relative_error, row.absolute_error, row.magnitude
        name = f"{scope}: {operation}" if scope else f"{row.tensor.item()}: {operation}"
        rows.append((name, *(f"{each.item():.3g}" for each in numbers)))
    title = f"The worst errors of {len(relative):,} layers" if len(relative) > 1 else "Error"
    return LayerTable(title, ("relative", "absolute", "largest value"), rows)
