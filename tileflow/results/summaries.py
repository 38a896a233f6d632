"""A run, or a sweep, in a few lines of text."""

import json
import math
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tileflow.compiler.chip_counts import CHIPS_IN_USE
from tileflow.errors import TileflowError, size_in_words
from tileflow.results import points, searches
from tileflow.results.diagnoses import diagnosis
from tileflow.results.layer_tables import as_text, layer_tables
from tileflow.results.layers import has_scopes, layers
from tileflow.results.network_rows import PIPELINE, Pipeline, counted, loss_rows
from tileflow.results.profiles import folded, mean_counters, profile_of, step_names, unnumbered
from tileflow.results.timing import chip_times, duration, link_cycles_by_chip, stream_cycles_by_chip
from tileflow.results.trees import lacking

MOST_ROWS = 60  # in the table of a sweep
MOST_LINES = {"advice": 4, "planner": 10, "output": 8}  # so that a summary stays a screenful
MOST_PLANNER_LINES_BESIDE_TABLES = 3
MOST_LISTED_STEPS = 12

Row = tuple[str, str]  # a label and its text
Columns = dict[str, tuple[Any, Callable[[Any], str]]]  # each variable's title and format


def summary(result: xr.DataTree | xr.Dataset) -> str:
    """A run's time, phases, fullest tile and use of the machine, or a table of a sweep."""
    if searches.is_search(result):
        return _search(result.to_dataset() if isinstance(result, xr.DataTree) else result)
    if points.is_sweep(result):
        return _sweep(result.to_dataset() if isinstance(result, xr.DataTree) else result)
    if not isinstance(result, xr.DataTree) or lacking(result):
        raise TileflowError("summary takes a whole run or a sweep")
    title, rows = facts(result)
    profile = profile_of(result)
    tables = as_text(layer_tables(result, profile))
    words = textwrap.fill(diagnosis(profile), 96, break_on_hyphens=False)
    return "\n".join([title, *(f"  {label:<14}{text}" for label, text in rows), *tables, words])


def _sweep(sweep: xr.Dataset) -> str:
    study, dims = points.study_of(sweep), sweep["key"].dims
    columns: Columns = {
        "weak_size": (study["weak"], "{:,}".format),
        "total_cycles": ("cycles", "{:,.0f}".format),
        "seconds": ("time", duration),
        "samples_per_second": ("samples/s", _rate),
        "speedup": ("speed-up", "{:,.2f}".format),
        "efficiency": ("efficiency", "{:.0%}".format),
        "peak_tile_bytes": ("fullest tile", _kibibytes),
        "status": ("status", str),
    }
    if (sweep["busy_ipus"] < sweep["total_ipus"]).any():
        columns = {"busy_ipus": ("chips used", "{:,.0f}".format)} | columns
    columns = {str(dim): (dim, str) for dim in dims} | columns
    points_counted = counted(sweep["key"].size, "point")
    lines = [f"{study['workload']} at {points_counted}: {_status_counts(sweep)}"]
    if "speedup" in sweep:
        chosen = ", ".join(f"{dim}={label}" for dim, label in study["baseline"].items())
        baseline = chosen
        if set(study["machine_dims"]) - study["baseline"].keys():
            baseline = "the smallest machine that fits" + (f" at {chosen}" if chosen else "")
        if sweep["baseline_tiles"].isnull().all():
            baseline += ", which has no result"
        scaling = f"weak scaling in {study['weak']}" if study["weak"] else "speed-up"
        lines.append(f"{scaling} against {baseline}")
    return "\n".join([*lines, _table(sweep, columns), *_notes(sweep)])


def _search(search: xr.Dataset) -> str:
    study = points.study_of(search)
    held = study["search"]
    columns: Columns = {name: (name, str) for name in searches.LABELS}
    columns |= {
        "samples_per_second": ("samples/s", _rate),
        "peak_tile_bytes": ("fullest tile", _kibibytes),
        "status": ("status", str),
    }
    title = (
        f"{study['workload']} on {counted(held['ipus'], 'IPU')} with a batch of "
        f"{held['batch']:,}, {counted(search['key'].size, 'option')}: {_status_counts(search)}"
    )
    return "\n".join([title, _table(search, columns), *_notes(search), searches.verdict(search)])


def _table(sweep: xr.Dataset, columns: Columns) -> str:
    key = sweep["key"]
    cells = {
        title: sweep[name].broadcast_like(key).transpose(*key.dims).values.ravel()
        for name, (title, _) in columns.items()
        if name in sweep
    }
    table: str = pd.DataFrame(cells).to_string(
        index=False, na_rep="", formatters=dict(columns.values()), max_rows=MOST_ROWS
    )
    return table


def _status_counts(sweep: xr.Dataset) -> str:
    counts = Counter(sweep["status"].values.flat).most_common()
    return ", ".join(f"{count:,} {name}" for name, count in counts)


def _notes(sweep: xr.Dataset) -> list[str]:
    """The commonest failures, and one remark of the points that are done."""
    status, message = sweep["status"].values.ravel(), sweep["message"].values.ravel()
    failures = Counter(message[status == points.FAILED]).most_common(5)
    notes = [f"{n:,} failed: {text}" for text, n in failures]
    return notes + sorted({*message[status == points.DONE]} - {""})[:1]


def _kibibytes(nbytes: float) -> str:
    return f"{nbytes / 1024:,.1f} KiB"


def facts(result: xr.DataTree) -> tuple[str, list[Row]]:
    """A run's title, and the rows of its summary."""
    profile = profile_of(result)
    target, parameters, choices, advice = (
        json.loads(result.attrs[name]) for name in ("target", "parameters", "choices", "advice")
    )
    if pipeline := Pipeline.of(parameters, choices):
        choices.pop(PIPELINE, None)
    search = choices.pop(CHIPS_IN_USE, None)
    rows = [
        *_time_rows(profile, target),
        *loss_rows(result.children["outputs"], parameters),
        *(pipeline.rows() if pipeline else []),
        *([("chips", _chips_in_use(**search))] if search else []),
        *_tile_rows(profile, target),
        *_link_rows(profile),
        *_stream_rows(profile),
        *_counter_rows(profile),
        *_exception_rows(profile),
        *_first_few("advice", advice, "the attribute 'advice'"),
        *_planner_rows(choices, has_tables=has_scopes(profile)),
        *_first_few("output", _output_lines(result), "the group 'outputs'"),
    ]
    machine = f"{target['ipus']} x {target['name']}" if target["ipus"] > 1 else target["name"]
    workload, tiles = parameters.get("workload", "program"), counted(profile.sizes["tile"], "tile")
    return f"{workload} on {tiles} of {machine} at {target['clock'] / 1e9:g} GHz", rows


def _time_rows(profile: xr.Dataset, target: dict[str, Any]) -> list[Row]:
    cycles, seconds = profile.total_cycles.item(), float(profile.seconds)
    if math.isnan(seconds):
        return [("time", "unknown")]
    rate = float(profile.flops) / seconds if seconds else 0.0
    peak = profile.sizes["tile"] * target["flops_per_cycle"] * target["clock"]
    shares = folded(profile, "cycles").sum_over_steps().mean(axis=0) / max(cycles, 1)
    phases = zip(profile.phase.values, shares, strict=True)
    words = ", ".join(f"{phase} {share:.1%}" for phase, share in phases)
    return [
        ("time", f"{duration(seconds)} ({cycles:,} cycles)"),
        ("throughput", f"{_teraflops(rate)} TFLOP/s ({rate / peak:.1%} of peak)"),
        *_sample_rows(profile),
        ("phases", f"{words} (mean of tiles)"),
        *(_estimate_rows(profile) if has_scopes(profile) else []),
    ]


def _estimate_rows(profile: xr.Dataset) -> list[Row]:
    totals = layers(profile, depth=0, by="scope")
    share = totals.estimated_share.item()
    return [("estimated", f"{share:.0%} of the time (the rest is counted from instructions)")]


def _sample_rows(profile: xr.Dataset) -> list[Row]:
    if "samples_per_second" not in profile:
        return []
    rate = _rate(float(profile.samples_per_second))
    return [("samples", f"{rate} a second (in the steady state, without host transfers)")]


def _rate(rate: float) -> str:
    """At least three significant digits, and no exponent for a large number."""
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"


def _teraflops(flops_per_second: float) -> str:
    return _rate(float(f"{flops_per_second / 1e12:.3g}"))


def _chips_in_use(used: int, idle: int, cycles: dict[str, int]) -> str:
    """What `parallel=auto` decided and why, from the cycles on each count of chips that fits."""
    ipus, fewest_cycles = used + idle, min(cycles.values())
    if not idle:
        return f"all {ipus} in use: leaving some idle would not be faster"
    if (on_all := cycles.get(str(ipus))) is None:
        reason = f"no plan on all {ipus} fits"
    elif on_all == fewest_cycles:
        reason = f"all {ipus} would be no faster"
    elif on_all < 1.01 * fewest_cycles:
        reason = f"all {ipus} would take {on_all - fewest_cycles:,} cycles more"
    else:
        reason = f"all {ipus} would take {on_all / fewest_cycles:.2f} times as long"
    return f"{used} in use and {idle} left idle, because {reason}"


def _tile_rows(profile: xr.Dataset, target: dict[str, Any]) -> list[Row]:
    memory = profile.memory_bytes.sum("category")
    fullest, capacity = int(memory.max()), target["tile_memory"]
    held = f"{fullest / 1024:,.1f} of {capacity / 1024:,.0f} KiB ({fullest / capacity:.0%})"
    busy = folded(profile, "busy_workers").max_over_steps()
    tiles = f"{np.count_nonzero(busy):,} of {len(busy):,} tiles"
    workers = f"{int(busy.sum()):,} of {len(busy) * target['workers']:,} workers"
    return [
        ("fullest tile", f"tile {int(memory.idxmax())}: {held}"),
        ("had work", f"{tiles}, {workers}"),
    ]


def _link_rows(profile: xr.Dataset) -> list[Row]:
    """Chips may use their links at once, so the time is that of the chip that uses them most."""
    crossing = int(folded(profile, "interchip_bytes_sent").sum_over_steps().sum())
    if not crossing:
        return []
    words = [f"{size_in_words(crossing)} between chips"]
    if (cycles := profile.total_cycles.item()) > 0:  # and so not if they are unknown
        words.append(f"{link_cycles_by_chip(profile).sum(axis=0).max() / cycles:.1%} of the time")
    load = profile.link_bytes.sum("step") / profile.link_width
    link = load[load.values.argmax()]
    words.append(f"busiest from IPU {int(link.link_source)} to {int(link.link_destination)}")
    words.append(f"link bound {duration(float(profile.link_bound_seconds))}")
    return [("links", ", ".join(words))]


def _stream_rows(profile: xr.Dataset) -> list[Row]:
    """Each chip has its own connection to the host, so this is the chip that waits longest."""
    if not profile.host_cycles.any():
        return []
    streaming = stream_cycles_by_chip(profile).sum(axis=0).max()
    words = [f"{duration(streaming / profile.attrs['clock'])} from the host"]
    if (cycles := profile.total_cycles.item()) > 0:  # and so not if they are unknown
        words.append(f"{streaming / cycles:.1%} of the time")
    return [("streams", ", ".join(words))]


def _counter_rows(profile: xr.Dataset) -> list[Row]:
    means = mean_counters(profile)
    words = ", ".join(f"{mean:,.0f} {name.replace('_', ' ')}" for name, mean in means.items())
    return [("counters", f"{words} (mean of the steps that count them)")] if means else []


def _exception_rows(profile: xr.Dataset) -> list[Row]:
    rows = []
    for name, label in ("overflowed", "overflow"), ("became_nan", "NaN"):
        if name not in profile:
            continue
        raised = folded(profile, name)
        if tiles := np.count_nonzero(raised.max_over_steps()):
            step, tile = raised.argmax()
            first = f"first on tile {tile} in step '{profile.step_name[step].item()}'"
            if scope := profile.scope[step].item():
                first += f" of '{scope}'"
            rows.append((label, f"on {tiles:,} tiles, {first}"))
    return rows


def _planner_rows(choices: dict[str, dict[str, Any]], has_tables: bool) -> list[Row]:
    lines, place = _planner_lines(choices), "the attribute 'choices'"
    if has_tables and len(lines) > MOST_PLANNER_LINES_BESIDE_TABLES:
        return [("planner", f"{len(choices):,} choices of {len(lines):,} kinds, in {place}")]
    return _first_few("planner", lines, place)


def _planner_lines(choices: dict[str, dict[str, Any]]) -> list[str]:
    """Operations share a line if they made equal choices and differ in name only by numbers."""
    alike = defaultdict[tuple[str, str], list[str]](list)
    for operation, chosen in choices.items():
        settings = " ".join(f"{name}={value}" for name, value in chosen.items())
        alike[unnumbered(operation), settings].append(operation)
    return [f"{_and_others(names)}: {settings}" for (_, settings), names in alike.items()]


def _output_lines(result: xr.DataTree) -> list[str]:
    """If there are too many, those of one shape that differ in name by numbers share a line."""
    outputs = result["outputs"].data_vars
    is_folded = len(outputs) > MOST_LINES["output"]
    alike = defaultdict[tuple[str, tuple[int, ...]], list[str]](list)
    for name, array in outputs.items():
        alike[_without_digits(str(name)) if is_folded else str(name), array.shape].append(str(name))
    lines = []
    for names in alike.values():
        sizes = ", ".join(f"{dim}: {size:,}" for dim, size in outputs[names[0]].sizes.items())
        lines.append(f"{_and_others(names)} ({sizes})")
    return lines


def _first_few(label: str, lines: list[str], place_of_all: str) -> list[Row]:
    if len(lines) > MOST_LINES[label]:
        shown = lines[: MOST_LINES[label] - 1]
        lines = [*shown, f"and {len(lines) - len(shown):,} more, in {place_of_all}"]
    return [(label, line) for line in lines]


def longest_steps(profile: xr.Dataset) -> tuple[str, list[tuple[str, str, str]]]:
    """A heading, and the name, length and memory of each of the longest steps, in their order."""
    lengths, names = chip_times(profile).step_lengths, step_names(profile)
    fullest = folded(profile, "tile_bytes").by_chip(np.max).max(axis=1)
    rows = [
        (
            names[step],
            "unknown cycles" if np.isnan(lengths[step]) else f"{lengths[step]:,.0f} cycles",
            f"{fullest[step] / 1024:,.1f} KiB on the fullest tile",
        )
        for step in np.sort(np.argsort(-lengths, kind="stable")[:MOST_LISTED_STEPS])
    ]
    return "Steps" if len(rows) == len(names) else f"The longest of {len(names):,} steps", rows


def _and_others(names: Sequence[str]) -> str:
    """The name of a line that stands for several things."""
    return f"{names[0]} and {len(names) - 1:,} like it" if len(names) > 1 else names[0]


def _without_digits(name: str) -> str:
    return re.sub(r"\d+", "", name)
