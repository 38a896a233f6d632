"""The short tables by layer that the summary of a program with scopes has."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from tileflow.results.layers import has_scopes, layers, telling_depth
from tileflow.results.profiles import unknown_cycles
from tileflow.results.timing import duration

MOST_OPERATIONS = 7
MOST_SCOPES = 5
MOST_ERRORS = 3
LONGEST_NAME = 40  # in text; a longer one loses its beginning
NO_SCOPE = "(no scope)"


@dataclass(frozen=True)
class LayerTable:
    title: str
    headings: tuple[str, ...]
    rows: list[tuple[str, ...]]  # each is a name, and a cell under each heading


def layer_tables(run: xr.DataTree, profile: xr.Dataset) -> list[LayerTable]:
    tables = []
    if has_scopes(profile) and not unknown_cycles(profile):
        depth = telling_depth(profile)
        tables += [
            _slowest(layers(profile, by="operation"), "operation", MOST_OPERATIONS),
            _slowest(layers(profile, depth, by="scope"), "scope", MOST_SCOPES),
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
    for grid in grids:
        widths = [max(map(len, column)) for column in zip(*grid, strict=True)][1:]
        for name, *cells in grid:
            lines.append("  ".join([name.ljust(name_width), *map(str.rjust, cells, widths)]))
    return lines


def _short(name: str) -> str:
    name = " ".join(name.splitlines())
    return name if len(name) <= LONGEST_NAME else f"...{name[3 - LONGEST_NAME :]}"


def _slowest(totals: xr.Dataset, label: str, most: int) -> LayerTable:
    count, all_cycles = totals.sizes[label], max(totals.cycles.sum().item(), 1)
    rows: list[tuple[str, ...]] = []
    for number in np.argsort(-totals.cycles.values, kind="stable")[:most]:
        row = {name: column.values[number] for name, column in totals.variables.items()}
        cells = (
            duration(row["seconds"]),
            f"{row['cycles'] / all_cycles:.0%}",
            f"{row['exchange_cycles'] / max(row['cycles'], 1):.0%}",
            f"{row['estimated_share']:.0%}",
            f"{row['flops_per_second'] / 1e12:,.2f}",
            f"{row['peak_tile_bytes'] / 1024:,.0f} KiB",
        )
        rows.append((str(row[label]) or NO_SCOPE, *cells))
    title = f"By {label}" if count <= most else f"The slowest of {count:,} {label}s"
    return LayerTable(title, ("time", "share", "exchange", "estimated", "TFLOP/s", "memory"), rows)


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
