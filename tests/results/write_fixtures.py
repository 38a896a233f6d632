"""Add results of every kind to schema-N.zip, for the schema of the tileflow that runs this.

Run it once with each release that has a new schema. test_migrations.py opens every such archive.
"""

import shutil
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np

import tileflow as tfl
from tileflow.sweeps import stores


def planned_run(path):
    """It has two chips, and no values."""
    tfl.save(tfl.run("gradw", rows=64, cols=64, batch=8, ipus=2, tiles=2, values=False), path)


def repeating_run(path):
    """It has a loop, and a name that must be escaped."""
    graph = tfl.Graph(tfl.target(tiles=2))
    x = graph.input("x", np.arange(4, dtype="f2"))
    with graph.repeat(3):
        doubled = tfl.kernels.add(graph, x, x)
    graph.output("twice x", doubled)
    tfl.save(graph.plan().run(), path)


def measured_sweep(path):
    """It has values, cases, a measure, a misfit and a failure."""
    tfl.sweep(
        "dropout",
        cases={"small": {"size": 64}, "large": {"size": 10**6}},
        tiles=[1, 2000],
        values=True,
        measure=lambda run: {"answer": 42},
        store=path,
    )


def narrowed_sweep(path):
    """Two of its three points are outside its last grid, and so only in its journal."""
    tfl.sweep("dropout", tiles=[1, 2, 4], store=path)
    tfl.sweep("dropout", tiles=[2], store=path)


def interrupted_sweep(path):
    """Ctrl-C leaves no journal. The points of 2 and 4 tiles are done, and the baseline is not."""

    def program(tiles):
        if tiles in (1, 8):
            raise KeyboardInterrupt
        return tfl.build("dropout", tiles=tiles)

    tfl.sweep(program, tiles=[2, 4], store=path)
    with suppress(KeyboardInterrupt):
        tfl.sweep(program, tiles=[1, 2, 4, 8], store=path, scheduler="sync")


def killed_sweep(path):
    """Two of its four points are done, but only the journal has them, and it ends in mid-line."""
    live = path.parent / "live" / path.name
    live.parent.mkdir()

    def copy_at_half(fraction):
        if fraction == 0.5:
            shutil.copytree(live.parent, path.parent, dirs_exist_ok=True)

    stores.SAVING_SHARE = 1e-9
    tfl.sweep("dropout", tiles=[1, 2, 4, 8], store=live, scheduler="sync", progress=copy_at_half)
    shutil.rmtree(live.parent)
    with Path(f"{path}.points").open("a") as journal:
        journal.write('\n{"cut short": {"sta')


WRITERS = {
    "planned": planned_run,
    "repeating": repeating_run,
    "measured": measured_sweep,
    "narrowed": narrowed_sweep,
    "interrupted": interrupted_sweep,
    "killed": killed_sweep,
}

if __name__ == "__main__":
    version = tfl.run("dropout", tiles=1, values=False).attrs["schema_version"]
    target = Path(__file__).resolve().with_name(f"schema-{version}.zip")
    with (
        tempfile.TemporaryDirectory() as folder,
        zipfile.ZipFile(target, "a", zipfile.ZIP_DEFLATED) as archive,
    ):
        for name, write in WRITERS.items():
            for suffix in ".nc", ".zarr":
                write(Path(folder, name + suffix))
        for file in sorted(Path(folder).rglob("*")):
            archive.write(file, file.relative_to(folder))
