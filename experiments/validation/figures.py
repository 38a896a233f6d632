"""The table of published figures, and the question that each family of them answers."""

import csv
from dataclasses import dataclass
from functools import cache
from pathlib import Path

TABLE = Path(__file__).with_name("figures.csv")
# The units in which more means faster.
RATES = {"TFLOP/s", "Gbit/s", "MB/s", "images/s", "sequences/s", "ratio"}


@dataclass(frozen=True)
class Figure:
    """One row of figures.csv."""

    id: str
    family: str  # a key of FAMILIES
    machine: str
    measured: str  # what the source measured
    value: float  # as the source gives it
    unit: str
    excluded: float  # a part of the value that is known, such as the time to read the counter
    role: str  # "fit" if it set a constant, "test" if it did not, or "model" if it is IPUModel's
    program: str  # the function that predicts it, as "module.function name=value ..."
    source: str

    @property
    def published(self) -> float:
        """The part of the value that tileflow has to predict."""
        return self.value - self.excluded

    def error(self, predicted: float) -> float:
        """The relative error in time, or in bytes. It is negative if tileflow is optimistic."""
        if self.unit in RATES:
            return self.published / predicted - 1
        return predicted / self.published - 1


@dataclass(frozen=True)
class Family:
    question: str
    trust: str  # the verdict in the manual's first table


FAMILIES = {
    "networks": Family(
        "Whole networks",
        "Well for ResNet-50. BERT comes out fast at 256 tokens, and fits too easily.",
    ),
    "training": Family(
        "Training on a pod", "Optimistic on every row. The speed-up with replicas is close."
    ),
    "vertex": Family("One vertex", "Well. Short loops are the least certain."),
    "loops": Family("A C++ loop, with guessed slots", "Only as far as your count of its slots"),
    "dense": Family(
        "Dense products", "Best. Small ones come out slow, and large float32 ones fast."
    ),
    "static": Family("PopSparse's static product", "Well. It tends to come out a little slow."),
    "dynamic": Family(
        "PopSparse's dynamic product",
        "Well for large layers. Small ones come out fast, and spills depend on the mask.",
    ),
    "copies": Family(
        "Copies within a tile",
        "Roughly. Runs of one vector come out slow, and plain transposing copies fast.",
    ),
    "exchanges": Family(
        "Exchanges on a chip", "Well for the fixed cost. Short fragments are priced high."
    ),
    "code": Family("Exchange code", "Roughly. There are few figures."),
    "stencil": Family("A stencil on one chip", "Well, but its phases fitted several constants"),
    "chips": Family(
        "Several chips",
        "Somewhat optimistic. The links' costs are fitted to the same program on 16 GC2s.",
    ),
    "collectives": Family("Collectives", "Well for the ring on 16 GC2s. Nothing else is measured."),
    "host": Family("The host", "As an order of magnitude"),
    "ipumodel": Family("IPUModel's estimates", "They say nothing about hardware"),
}


@cache
def figures() -> dict[str, Figure]:
    """All the rows, by id."""
    with TABLE.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        row.update(value=float(row["value"]), excluded=float(row["excluded"] or 0))
    return {row["id"]: Figure(**row) for row in rows}
