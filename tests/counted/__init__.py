"""Runs of PopLibs' codelets on the simulator, to which the counted cost tables are held.

Every other module here lists the `CASES` of one family of kernels. A kernel joins by adding such a
module, after which `experiments/record_slots.py` writes its runs to a file in `records/`.
"""

import csv
import hashlib
import importlib
import pkgutil
import zlib
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

import tileflow as tfl
from tileflow.numerics import WORKERS, seed_workers

RECORDS = Path(__file__).with_name("records")
TARGETS = "gc2", "gc200"
DTYPES = "float16", "float32"
PRODUCT_TYPES = ("float16", "float16"), ("float16", "float32"), ("float32", "float32")


@dataclass(frozen=True)
class Case:
    """One vertex, which both a kernel's codelet and PopLibs' assembly can run.

    A subclass adds the fields that give its shape, and these:

    - `files`: the names of the `.S` files to assemble.
    - `kernel(run)`: calls `run(codelet, **fields)` once, and returns the output.
    - `assembly(tile)`: launches the assembly, and returns the output and the slots [launches, 6].
    """

    target: str
    rounding: str

    library: ClassVar[str]  # the folder of PopLibs that has the files
    launches: ClassVar[slice] = slice(None)  # those of the cost's launches that the assembly runs
    # For a codelet that has a supervisor: the share of its cycles by which ours may differ.
    cycles_tolerance: ClassVar[float | None] = None

    @property
    def name(self):
        words = (f"{name}={value}".replace(", ", "+") for name, value in asdict(self).items())
        return " ".join([type(self).__name__, *words])

    @property
    def generation(self):
        return tfl.target(self.target).generation

    def values(self, name, shape, dtype):
        """Finite values over five orders of magnitude, some of them zero.

        They come from `RandomState`, whose stream NumPy keeps the same in every version.
        """
        rng = np.random.RandomState(zlib.crc32(f"{self.name} {name}".encode()))
        mantissas = rng.randint(-(2**23), 2**23, shape, np.int64) * (rng.rand(*shape) > 0.1)
        return np.ldexp(mantissas, rng.randint(-36, -19, shape, np.int32)).astype(dtype)

    def workers(self):
        workers = seed_workers([0], zlib.crc32(self.name.encode()))[0]
        workers["stochastic"] = self.rounding == "stochastic"
        return workers


class Record(NamedTuple):
    """A line of a file in `records/`: what the assembly did in one case."""

    case: str
    files: str
    slots: str  # of the six workers, with a bar between launches
    cycles: str  # of the whole vertex, if it has a supervisor
    bits: str  # a digest of the output and of the workers' final generators


class KernelRun(NamedTuple):
    """What a kernel's codelet did in one case. Its cost can be asked for again."""

    case: Case
    codelet: tfl.Codelet
    vertices: tfl.Vertices
    bits: str

    def slots(self):
        """The cost's slots, as a record spells them."""
        return spelt(self.codelet.cost(self.vertices).slots[0][self.case.launches])

    def cycles(self):
        cost = self.codelet.cost(self.vertices)
        return WORKERS * cost.slots[0].max(axis=1).sum() + np.asarray(cost.supervisor_cycles).item()


def families():
    return sorted(module.name for module in pkgutil.iter_modules(__path__))


def cases_of(family):
    return importlib.import_module(f"{__name__}.{family}").CASES


def all_cases():
    return [case for family in families() for case in cases_of(family)]


def spelt(slots):
    return " | ".join(" ".join(map(str, launch)) for launch in np.asarray(slots).tolist())


def digest(out, workers):
    arrays = out, workers["s0"], workers["s1"]
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:12]


def run_kernel(case):
    workers, calls = case.workers(), []

    def run(codelet, **fields):
        fields = {k: v if type(v) is tfl.Field else np.array([v]) for k, v in fields.items()}
        vertices = tfl.Vertices(tfl.target(case.target), np.zeros(1, int), fields)
        codelet.compute(replace(vertices, workers=workers, worker=np.zeros(1, int)))
        calls.append((codelet, vertices))

    out = case.kernel(run)
    ((codelet, vertices),) = calls
    return KernelRun(case, codelet, vertices, digest(out, workers))


class TimedTile(tfl.asm.Tile):
    """A tile that adds up the cycles of its launches."""

    cycles = 0

    def launch(self, *args, **options):
        launch = super().launch(*args, **options)
        self.cycles += launch.cycles
        return launch


def run_assembly(case, program):
    tile = TimedTile(program)
    tile.workers[:] = case.workers()
    out, slots = case.assembly(tile)
    cycles = "" if case.cycles_tolerance is None else str(tile.cycles)
    return Record(case.name, " ".join(case.files), spelt(slots), cycles, digest(out, tile.workers))


def read_records():
    records = {}
    for path in sorted(RECORDS.glob("*.csv")):
        with path.open(newline="", encoding="utf-8") as file:
            records |= {row["case"]: Record(**row) for row in csv.DictReader(file)}
    return records


def write_records(family, records):
    with (RECORDS / f"{family}.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([Record._fields, *records])
