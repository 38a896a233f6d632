"""What to call the runs that share a picture."""

import json

from tileflow.results.plots.canvas import Result


def run_names(runs: list[Result]) -> list[str]:
    """What tells some runs apart: their workloads, or else every parameter that differs."""
    given = [json.loads(run.attrs.get("parameters", "{}")) for run in runs]
    keys = dict.fromkeys(key for each in given for key in each)
    for each, run in zip(given, runs, strict=True):
        target = json.loads(run.attrs.get("target", "{}"))
        each |= {f"target.{k}": v for k, v in target.items() if f"target.{k}" in keys}
        each |= {k: "x".join(map(str, v)) for k, v in each.items() if isinstance(v, list)}
        each["target"] = target.get("name")
    differ = [key for key in keys if any(each.get(key) != given[0].get(key) for each in given)]
    if "workload" in differ:
        differ = []
    return [
        " ".join(f"{key}={each[key]}" for key in differ if each.get(key) is not None)
        or each.get("workload", "program")
        for each in given
    ]
