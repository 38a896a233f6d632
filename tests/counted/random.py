"""The codelets for dropout and for seeding the generators."""

from dataclasses import dataclass

import numpy as np
from asm.references import dropout_assembly, dropout_kernel, field, slots_of

from counted import DTYPES, TARGETS, Case
from tileflow.kernels.random.arithmetic import SET_SEED
from tileflow.numerics import WORKERS


@dataclass(frozen=True)
class Dropout(Case):
    dtype: str
    size: int

    library = "poprand"
    files = ("Dropout.S",)

    def fields(self):
        x = self.values("x", (self.size,), self.dtype)
        scale = x.dtype.type(1.3)
        return {"generation": self.generation, "x": x, "scale": scale, "threshold": 50000}

    def kernel(self, run):
        return dropout_kernel(self.fields(), run)[0]

    def assembly(self, tile):
        return dropout_assembly(self.fields(), tile)


@dataclass(frozen=True)
class SetSeed(Case):
    seed: int
    modifier: int

    library = "poprand"
    files = ("Seeds.S",)
    launches = slice(1, None)  # the first saves the generators, and is estimated

    def kernel(self, run):
        saved = field(np.zeros((1, WORKERS, 4), np.uint32))
        run(SET_SEED, saved=saved, seed=self.seed, modifier=self.modifier)
        return np.empty(0)

    def assembly(self, tile):
        """PopLibs' host code mixes a constant into the modifier, and one into the tile's number."""
        state = [np.uint64([self.seed]), self.modifier ^ 0x55555555, 0xAAAAAAA0]
        return np.empty(0), slots_of(tile.launch("__runCodelet_poprand__SetSeed", state))


SHAPES = [("nearest", 1), ("stochastic", 14), ("nearest", 27), ("stochastic", 200), ("nearest", 73)]
CASES = [
    Dropout(target, rounding, dtype, size)
    for target in TARGETS
    for dtype in DTYPES
    for rounding, size in SHAPES
] + [SetSeed(target, "nearest", seed=2**40 + 7, modifier=5) for target in TARGETS]
