"""The buckets that the host fills for a layer that spills, on PopLibs' own codelets.

Each case is one vertex of the layer: a tile with the buckets that it has in some step.
"""

from dataclasses import dataclass

import numpy as np
from asm.references import field

import tileflow as tfl
from counted import Case, dynamic_blocks, dynamic_elements
from counted.gradw import gradw_files
from tileflow.kernels import DynamicLayer
from tileflow.kernels.dynamic.filling import fill
from tileflow.kernels.transpose import depth

PARTITION, Z = (3, 2, 2), 16  # regions of 4 x 5 blocks


@dataclass(frozen=True)
class SpilledForward(Case):
    block: int
    partials: str
    step: str  # "distribute", or the kind of spill that the vertex works on in propagation

    library = "popsparse"
    cycles_tolerance = 0.06

    @property
    def partition(self):
        sizes = {"rows": 12 * self.block, "cols": 10 * self.block, "batch": 2 * Z, "density": 0.5}
        options = {"block": self.block, "partials": self.partials, "partition": PARTITION}
        return DynamicLayer(tfl.Graph(self.target), **sizes, **options).partition

    @property
    def files(self):
        if self.block == 1:
            return dynamic_elements.files_of(dynamic_elements.FORWARD_FILE, "float16")
        return dynamic_blocks.product_files(self.partition.sizes.kit, is_transposed=False)

    def buckets(self):
        """The meta-info that the vertex has, and its id."""
        mask = np.random.RandomState(0).rand(12, 10) < 0.2
        mask[4:8] = mask[8:, 5:] = True
        partition = self.partition
        filling = fill(partition, mask)
        groups = partition.sizes.kit.decode(filling.meta)
        x, y, _ = np.unravel_index(groups.bucket, PARTITION)
        is_guest = {
            "within_x": (groups.x_part == x) & (groups.y_part != y),
            "across_x": groups.x_part != x,
        }
        assert all(kind.any() for kind in is_guest.values())
        if self.step == "distribute":  # the region that has the most guests
            region = np.bincount(groups.bucket[is_guest["across_x"]] // 2).argmax()
            return filling.meta[2 * region : 2 * region + 2], region + 1
        guest = np.flatnonzero(is_guest[self.step])[-1]
        return filling.meta[groups.bucket[guest]][None], groups.id[guest]

    def dense(self, name, axis, dtype):
        partition = self.partition
        return self.values(name, partition.sizes.oriented(Z, partition.width(axis)), dtype)

    def arrays(self, meta):
        r = self.values("r", (len(meta), self.partition.values), "float16")
        x, out = self.dense("x", "y", "float16"), self.dense("out", "x", self.partials)
        return {"meta": meta, "r": r, "x": x, "out": out}

    def kernel(self, run):
        meta, wanted = self.buckets()
        fields = dynamic_blocks.as_fields(self.arrays(meta))
        codelet = self.partition.sizes.kit.product(is_transposed=False)
        run(codelet, **fields, id=wanted, zero=self.step == "distribute")
        return fields["out"].data

    def assembly(self, tile):
        meta, wanted = self.buckets()
        arrays, zero = self.arrays(meta), self.step == "distribute"
        if self.block == 1:
            return dynamic_elements.launch_product(tile, False, **arrays, wanted=wanted, zero=zero)
        return dynamic_blocks.launch_product(
            tile, self.block, False, **arrays, id=wanted, zero=zero
        )


@dataclass(frozen=True)
class SpilledGradW(SpilledForward):
    is_amp = False

    @property
    def files(self):
        if self.block == 1:
            return dynamic_elements.files_of(dynamic_elements.GRADW_FILE, "float32")
        return gradw_files(self.block, self.is_amp, "float16", self.partials, self.generation)

    def operand(self, name, axis):
        matrix = self.dense(name, axis, "float16")
        if not self.is_amp:
            return matrix
        chunks = matrix.reshape(-1, depth("float16"), matrix.shape[1] // self.block, self.block)
        return chunks.transpose(2, 0, 3, 1).copy()

    def arrays(self, meta):
        r = self.values("r", (1, self.partition.values), self.partials)
        return {"meta": meta[:1], "r": r, "q": self.operand("q", "x"), "s": self.operand("s", "y")}

    def kernel(self, run):
        meta, wanted = self.buckets()
        fields = dynamic_blocks.as_fields(self.arrays(meta))
        codelet = self.partition.sizes.kit.gradw(self.is_amp)
        run(codelet, **fields, id=field(np.uint16([wanted])), zero=self.step == "distribute")
        return fields["r"].data

    def assembly(self, tile):
        meta, wanted = self.buckets()
        arrays, zero = self.arrays(meta), self.step == "distribute"
        if self.block == 1:
            return dynamic_elements.launch_gradw(tile, **arrays, wanted=wanted, zero=zero)
        launch = dynamic_blocks.launch_bucket_gradw
        return launch(tile, self.block, self.is_amp, **arrays, id=wanted, zero=zero)


@dataclass(frozen=True)
class SpilledAmpGradW(SpilledGradW):
    is_amp = True


CASES = [
    kind("gc200", "stochastic", block, partials, step)
    for kind in (SpilledForward, SpilledGradW, SpilledAmpGradW)
    for block, partials in [(16, "float16"), (16, "float32"), (4, "float16"), (1, "float32")]
    if block > 1 or kind is not SpilledAmpGradW
    for step in ("distribute", "within_x", "across_x")
]
