"""The report's one file: the page's sources, plotly.js and the runs' contents."""

import base64
import html
import json
import os
import warnings
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from string import Template

from plotly.offline import get_plotlyjs

from tileflow.errors import TileflowError, TileflowWarning
from tileflow.results.files import replacing
from tileflow.results.report.contents import Result, RunContents, run_contents

MOST_BYTES = 20_000_000

_SOURCES = resources.files("tileflow.results.report") / "page"


def write(
    results: Sequence[Result], path: str | os.PathLike[str], names: Sequence[str] = ()
) -> None:
    """Write the report of one run, or of two. The page calls them A and B, with their `names`."""
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise TileflowError(f"a report's name must end in .html, and {path} does not")
    if len(results) not in (1, 2):
        raise TileflowError(f"a report shows one run or compares two, not {len(results)}")
    for result in results:
        if not isinstance(result, Result):
            raise TileflowError(f"a report needs a run or a profile, not a {type(result).__name__}")

    labels = [f"{letter}: {name}" for letter, name in zip("AB", names, strict=False)] or "AB"
    with replacing(path) as new:
        runs = [run_contents(*each) for each in zip(results, labels, strict=False)]
        new.write_bytes(_page_within_limit(runs))


def _page_within_limit(runs: list[RunContents]) -> bytes:
    while len(page := _page(runs)) > MOST_BYTES:
        if not _coarsen_largest_variable(runs):
            message = f"the report takes {len(page) / 1e6:,.0f} MB, even with one value for a chip"
            warnings.warn(message, TileflowWarning, stacklevel=4)
            break
    return page


def _coarsen_largest_variable(runs: list[RunContents]) -> bool:
    """Halve the detail of the variable that takes most room. Says whether any could be halved."""
    candidates = [
        (variable.nbytes, run, name)
        for run in runs
        for name, variable in run.by_tile.items()
        if variable.can_be_coarsened
    ]
    if not candidates:
        return False
    _, run, name = max(candidates, key=lambda candidate: candidate[0])
    run.by_tile[name] = run.by_tile[name].coarsened()
    return True


def _page(runs: list[RunContents]) -> bytes:
    template = Template((_SOURCES / "report.html").read_text("utf-8"))
    page = template.substitute(
        title=html.escape(runs[0].exact["title"]),
        style=(_SOURCES / "report.css").read_text("utf-8"),
        plotly=get_plotlyjs(),
        modules=_script_json({"imports": _module_urls()}),
        runs=_script_json([run.as_json() for run in runs]),
    )
    return page.encode("utf-8")


def _module_urls() -> dict[str, str]:
    """Each script as a data URL. An import map of these lets modules in one file import others."""
    scripts = sorted((_SOURCES / "scripts").iterdir(), key=lambda script: script.name)
    return {
        script.name: "data:text/javascript;base64," + base64.b64encode(script.read_bytes()).decode()
        for script in scripts
        if script.name.endswith(".js")
    }


def _script_json(value: object) -> str:
    """JSON without any `<`, so that no name can end the script element that holds it."""
    return json.dumps(value, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")
