import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
import xarray as xr
from nbclient import NotebookClient

EXPERIMENTS = Path(__file__).parents[1] / "experiments"


@pytest.mark.parametrize(
    "path", sorted(EXPERIMENTS.glob("notebooks/*.ipynb")), ids=lambda p: p.stem
)
def test_a_notebook_runs_and_draws(path, tmp_path):
    notebook = NotebookClient(nbformat.read(path, 4), timeout=300).execute(cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) >= 3


# The other studies take a minute each.
@pytest.mark.parametrize("name", ["mobilenet", "rounding_error", "small_updates", "what_if"])
def test_a_study_finds_what_the_manual_says(name, tmp_path):
    command = [sys.executable, EXPERIMENTS / f"studies/{name}.py", tmp_path]
    environment = os.environ | {"MPLBACKEND": "agg", "PYTHONUTF8": "1"}
    finding = subprocess.check_output(command, env=environment, encoding="utf-8").splitlines()[0]
    assert finding in " ".join((EXPERIMENTS.parent / "docs/studies.md").read_text("utf-8").split())
    assert (tmp_path / f"{name}.png").stat().st_size > 10_000
    assert xr.load_dataset(tmp_path / f"{name}.nc").notnull().all().to_dataarray().all()
