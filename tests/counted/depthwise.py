"""The vertical multiply-accumulate codelets, with half and with float partials."""

from dataclasses import dataclass

from asm.references import type_name, vmac_assembly, vmac_kernel

from counted import DTYPES, TARGETS, Case
from tileflow.kernels.depthwise.axes import Axis
from tileflow.kernels.depthwise.worklists import worklists


@dataclass(frozen=True)
class Vmac(Case):
    partials: str
    height: int  # of the output
    width: int
    taps: int  # along each axis
    channels: int
    depth: int

    library = "poplin"
    cycles_tolerance = 0.1

    @property
    def files(self):
        return (f"conv_vmac_half_{type_name(self.partials)}.S",)

    def fields(self):
        down, across = (Axis(n + self.taps - 1, self.taps, n) for n in (self.height, self.width))
        return {
            "generation": self.generation,
            "x": self.values("x", (self.depth, down.inputs * across.inputs, self.channels), "f2"),
            "w": self.values("w", (self.depth, self.taps**2, self.channels), "f2"),
            "outputs": self.height * self.width,
            "lists": worklists(1, down, across),
            "steps": across.steps,
        }

    def kernel(self, run):
        return vmac_kernel(self.fields(), run, self.partials)[0]

    def assembly(self, tile):
        return vmac_assembly(self.fields(), tile, self.partials)


# The rounding, and then the fields from `height` on.
SHAPES = [
    ("nearest", 1, 1, 1, 4, 1),
    ("stochastic", 1, 4, 2, 7, 3),
    ("nearest", 3, 5, 3, 12, 1),
    ("stochastic", 4, 9, 1, 4, 2),
    ("stochastic", 2, 7, 5, 3, 1),
]
CASES = [
    Vmac(target, rounding, partials, *shape)
    for target in TARGETS
    for partials in DTYPES
    for rounding, *shape in SHAPES
]
