import os
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest
import xarray as xr
from nbclient import NotebookClient

import tileflow as tfl

EXPERIMENTS = Path(__file__).parents[1] / "experiments"


def skip_without_minilm():
    hub = pytest.importorskip("huggingface_hub")
    pytest.importorskip("tokenizers")
    try:
        for name in "onnx/model.onnx", "tokenizer.json":
            hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", name)
    except Exception as error:  # its type depends on the HTTP library of the hub's release
        pytest.skip(f"MiniLM could not be downloaded: {error}")


@pytest.mark.parametrize(
    "path", sorted(EXPERIMENTS.glob("notebooks/*.ipynb")), ids=lambda p: p.stem
)
@pytest.mark.slow
def test_a_notebook_runs_and_draws(path, tmp_path):
    if path.stem == "a-real-model":
        skip_without_minilm()
    notebook = NotebookClient(nbformat.read(path, 4), timeout=300).execute(cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) >= 3


# The other studies take a minute each.
@pytest.mark.parametrize("name", ["mobilenet", "rounding_error", "small_updates", "what_if"])
@pytest.mark.slow
def test_a_study_finds_what_the_manual_says(name, tmp_path):
    command = [sys.executable, EXPERIMENTS / f"studies/{name}.py", tmp_path]
    environment = os.environ | {"MPLBACKEND": "agg", "PYTHONUTF8": "1"}
    finding = subprocess.check_output(command, env=environment, encoding="utf-8").splitlines()[0]
    assert finding in " ".join((EXPERIMENTS.parent / "docs/studies.md").read_text("utf-8").split())
    assert (tmp_path / f"{name}.png").stat().st_size > 10_000
    assert xr.load_dataset(tmp_path / f"{name}.nc").notnull().all().to_dataarray().all()


@pytest.mark.slow
def test_the_transformer_study_accounts_for_the_whole_step(tmp_path):
    """A tiny model on small chips stands in for the real study, which takes minutes."""
    model = {"layers": 1, "width": 32, "heads": 1, "tokens": 8, "vocabulary": 50}
    code = f"import transformer_scaling as study; study.main({model}, chips=[1, 2], tiles=1)"
    code = f"import sys; sys.argv[0] = 'small'; {code}"  # this names the study's files
    command = [sys.executable, "-c", code, tmp_path]
    environment = os.environ | {"MPLBACKEND": "agg", "DASK_SCHEDULER": "sync"}
    finding = subprocess.check_output(command, env=environment, cwd=EXPERIMENTS / "studies")
    assert b"Scaled strongly to 2 chips" in finding
    assert (tmp_path / "small.png").stat().st_size > 10_000

    for scaling, batches in ("strong", [16, 16]), ("weak", [16, 32]):
        study = tfl.load(tmp_path / f"small_{scaling}.nc")
        parts = study[["compute", "on-chip exchange", "optimiser update", "collectives"]]
        samples = sum(parts.data_vars.values()) * study.samples_per_second
        np.testing.assert_allclose(samples, [batches, batches], rtol=0.01)
        assert ((study.collectives > 0) == (study.ipus > 1)).all()
