"""The SLIC codelets, for each width of group, type of partials and stride."""

from dataclasses import dataclass

import numpy as np
from asm.references import field, get, padded, panels, put, slots_of, type_name

from counted import Case
from tileflow.columns import starts
from tileflow.kernels.depthwise.axes import Axis
from tileflow.kernels.depthwise.slic_arithmetic import SLIC
from tileflow.kernels.depthwise.slic_worklists import lists_of, worklists
from tileflow.numerics import WORKERS


@dataclass(frozen=True)
class Slic(Case):
    partials: str
    group_width: int
    stride: int
    height: int  # of the output
    width: int
    kernel_rows: int
    kernel_cols: int
    channels: int

    library = "poplin"
    cycles_tolerance = 0.1

    @property
    def files(self):
        suffix = "_cgpg_gt4" if self.group_width > 4 else ""
        return (f"ConvPartial1x4SLIC_half_float_8_and_half_half_16{suffix}.S",)

    def axes(self):
        sizes = (self.height, self.kernel_rows), (self.width, self.kernel_cols)
        return [Axis((n - 1) * self.stride + taps, taps, n, self.stride) for n, taps in sizes]

    def operands(self):
        """The images, the weights, and stale outputs."""
        down, across = self.axes()
        x = self.values("x", (1, down.inputs, across.inputs, self.channels), "f2")
        w = self.values("w", (down.taps, across.taps, self.channels), "f2")
        return x, w, np.ones((1, self.height, self.width, self.channels), self.partials)

    def kernel(self, run):
        down, across = self.axes()
        x, w, out = (field(*panels(array, self.group_width)) for array in self.operands())
        run(
            SLIC,
            x=x,
            w=w,
            out=out,
            lists=field(worklists(1, down, across, self.group_width)),
            top=0,
            left=0,
            height=down.inputs,
            width=across.inputs + -across.taps % 4,
            stride=self.stride,
            dilation=1,
            flip=False,
            group_width=self.group_width,
        )
        return np.concatenate(out.arrays(0), axis=-1)

    def assembly(self, tile):
        x, w, stale = (padded(array, self.group_width) for array in self.operands())
        zeros = (0, -self.kernel_cols % 4), (0, 0)
        x, w = np.pad(x, [(0, 0), (0, 0), *zeros]), np.pad(w, [(0, 0), *zeros])
        corners = [(row, col) for row in range(len(w)) for col in range(0, w.shape[1], 4)]
        first_lists = lists_of(worklists(1, *self.axes(), self.group_width))
        lists = [
            (entries + np.array([row * x.shape[2] + col, 0, 0])).ravel()
            for row, col in corners
            for entries in first_lists
        ]
        words = np.array([len(entries) for entries in lists])

        x, w, stale = (panels(array, self.group_width) for array in (x, w, stale))
        sub_kernels = [group[row, col : col + 4] for group in w for row, col in corners]
        out = [put(tile, group, interleaved=True) for group in stale]
        state = [
            np.uint32([put(tile, group, apart=True) for group in x]),
            np.uint32([put(tile, taps) for taps in sub_kernels]),
            np.uint32(out),
            put(tile, np.zeros(208 + stale[0].nbytes, np.uint8), interleaved=True),
            np.uint16(np.concatenate(lists)),
            np.uint32(starts(words)[:-1] | words << 20),
            *np.uint8([0, 0 if len(corners) % 2 else 4]),
            *np.uint16([len(corners) - 1, len(out) - 1]),
        ]
        chains = 4 if self.partials == "float16" else 2
        options = f"{type_name(self.partials)}_{self.stride}_true_4_{chains}_{self.group_width}"
        launch = tile.launch(
            f"__runCodelet_poplin__ConvPartial1xNSLIC___half_{options}_false", state
        )

        # Four channels of a sub-kernel take a launch for the weights and one to multiply.
        slots = slots_of(launch).reshape(len(out), len(corners), -1, 2, WORKERS).sum(axis=(0, 2))
        result = np.concatenate([get(tile, address, stale[0]) for address in out], axis=-1)
        by_kind = [slots[:, 0].sum(axis=0), slots[0, 1], slots[1:, 1].sum(axis=0)]
        return np.ascontiguousarray(result[..., : self.channels]), by_kind


KINDS = [("float16", 4), ("float32", 4), ("float16", 8), ("float16", 16)]
# The rounding, and then the fields from `height` on. Stretches have each length from 0 to 7.
SHAPES = [
    ("nearest", 1, 1, 1, 1, 3),
    ("stochastic", 1, 3, 2, 3, 4),
    ("stochastic", 1, 15, 3, 3, 17),
    ("nearest", 1, 21, 1, 5, 8),
    ("stochastic", 1, 27, 2, 4, 16),
    ("stochastic", 1, 39, 2, 9, 5),
    ("nearest", 7, 11, 3, 3, 20),
]
CASES = [
    Slic(target, rounding, partials, group_width, stride, *shape)
    for partials, group_width in KINDS
    for target in (["gc2", "gc200"] if partials == "float32" else ["gc200"])
    for stride in (1, 2)
    for rounding, *shape in SHAPES
]
