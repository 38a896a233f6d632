"""The tables and the picture of docs/validation.md, from the rows that `compare` gives."""

import re
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import pandas as pd
from figures import FAMILIES
from matplotlib import pyplot as plt

LARGE_ERROR = 0.3
# The page has a line for each of these series of figures, and one for every other figure.
LONG_SERIES = [
    "popsparse-dense-*",
    "popsparse-dense-fp16-*",
    "popsparse-dense-fp32-*",
    "popsparse-dense-*-n4",
    "popsparse-dense-*-n1024",
    "popsparse-grid-*",
    "popsparse-grid-b1-*",
    "popsparse-grid-b4-*",
    "popsparse-grid-b16-*",
    "popsparse-grid-*-d4-*",
    "popsparse-grid-*-d32-*",
    "popsparse-grid-*-n4",
    "popsparse-grid-*-n1024",
]


def page_parts(rows: pd.DataFrame) -> dict[str, str]:
    """The generated parts of the page, by the names that its markers have."""
    others = rows[~_matches(rows, *LONG_SERIES)]
    return {"summary": summary(rows), "series": long_series(rows), "rows": listing(others)}


def rewrite(page: Path, parts: dict[str, str]) -> None:
    """Put each part between the page's lines `<!-- begin NAME -->` and `<!-- end NAME -->`."""
    text = page.read_text("utf-8")
    for name, part in parts.items():
        begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
        old = re.search(f"{begin}.*{end}", text, re.DOTALL)
        if not old:
            raise SystemExit(f"{page} needs the lines {begin} and {end}")
        text = text.replace(old[0], f"{begin}\n\n{part}\n\n{end}")
    page.write_text(text, "utf-8")


def summary(rows: pd.DataFrame) -> str:
    """A line for each family of hardware figures, and a sentence on them all. No row is fitted."""
    tests = rows[rows.role == "test"]
    lines = []
    for name, family in FAMILIES.items():
        errors = tests.error[tests.family == name]
        if len(errors):
            lines.append([family.question, *_statistics(errors), family.trust])
    header = ["Question", "Rows", "Median error", "Worst", "How far to trust it"]
    sizes = tests.error.abs()
    return (
        f"{_table(header, 'lrrrl', lines)}\n\n"
        f"Over all {len(tests)} hardware figures that were not fitted, the median error is "
        f"{sizes.median():.0%}, and {(sizes > LARGE_ERROR).sum()} are past {LARGE_ERROR:.0%}."
    )


def listing(rows: pd.DataFrame) -> str:
    """A heading and a table for each family, with a line for each row."""
    sections = []
    for name, family in FAMILIES.items():
        lines = [_line(row) for row in rows[rows.family == name].itertuples()]
        if lines:
            header = ["Figure", "Predicted", "Published", "Unit", "Error"]
            sections.append(f"### {family.question}\n\n{_table(header, 'lrrlr', lines)}")
    return "\n\n".join(sections)


def long_series(rows: pd.DataFrame) -> str:
    lines = [[f"`{name}`", *_statistics(rows.error[_matches(rows, name)])] for name in LONG_SERIES]
    return _table(["Figures", "Rows", "Median error", "Worst"], "lrrr", lines)


def draw(rows: pd.DataFrame, picture: Path) -> None:
    """A mark for each hardware figure, on a line for its family."""
    rows = rows[rows.role != "model"]
    families = [name for name in FAMILIES if name in set(rows.family)]
    # The marks of a family are spread a little up and down, so that equal errors stay visible.
    height = rows.family.map(families.index) + np.arange(len(rows)) % 5 * 0.1 - 0.2
    _, axes = plt.subplots(figsize=(8, 4.6), layout="constrained")
    axes.axvspan(0.8, 1.2, color="0.92", label="within 20%")
    axes.axvline(1, color="0.6", linewidth=0.8)
    for role, label, marker in ("test", "not fitted", "o"), ("fit", "fitted", "x"):
        chosen = rows.role == role
        axes.scatter(1 + rows.error[chosen], height[chosen], 18, marker=marker, label=label)
    axes.set(xscale="log", xlabel="tileflow's time, or bytes of code, over the hardware's")
    ticks = [0.25, 0.5, 1, 2, 4]
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.set_yticks(range(len(families)), [FAMILIES[name].question for name in families])
    axes.invert_yaxis()
    axes.legend(loc="upper right", fontsize="small")
    plt.savefig(picture, dpi=100)


def _matches(rows: pd.DataFrame, *patterns: str) -> pd.Series:
    return rows.id.map(lambda name: any(fnmatch(name, pattern) for pattern in patterns))


def _statistics(errors: pd.Series) -> list[str]:
    """Their count, the median of their sizes, and the largest with its sign."""
    worst = errors[errors.abs().idxmax()]
    return [str(len(errors)), f"{errors.abs().median():.1%}", f"{worst:+.0%}"]


def _line(row: tuple) -> list[str]:
    name = f"`{row.id}`" + (" (fitted)" if row.role == "fit" else "")
    return [name, _number(row.predicted), _number(row.published), row.unit, f"{row.error:+z.0%}"]


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _table(header: list[str], alignment: str, lines: Iterable[list[str]]) -> str:
    """Markdown. `alignment` has an l or an r for each column."""
    rule = ["--:" if side == "r" else "---" for side in alignment]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *lines])
