"""The nx1 AMP convolutions, with units that take one, two and four taps down."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from asm.references import field, get, padded, panels, put, slots_of, type_name

import tileflow as tfl
from counted import PRODUCT_TYPES, TARGETS, Case
from tileflow.asm.machine import MEMORY
from tileflow.columns import starts
from tileflow.kernels.convolution.arithmetic import NX1
from tileflow.kernels.convolution.costs import by_slowest_worker, nx1_for
from tileflow.kernels.convolution.reference import block_diagonal
from tileflow.kernels.vectors import VECTOR_BYTES
from tileflow.numerics import WORKERS


@dataclass(frozen=True)
class Nx1(Case):
    dtype: str
    partials: str
    height: int  # the taps down that the unit takes at once
    image: tuple[int, int, int]  # the batch, the height and the width of the input
    kernel_size: tuple[int, int]
    stride: int
    pad: int
    channels: tuple[int, int, int]  # the groups, and the grains of each one's inputs and outputs
    combined: int = 1  # the thin groups into which each of those is cut

    library = "poplin"

    @property
    def cycles_tolerance(self):
        """The cost of thin groups includes copies of the weights, which the assembly is spared."""
        return 0.05 if self.combined == 1 else None

    @property
    def codelet(self):
        return nx1_for(tfl.target(self.target), np.dtype(self.dtype), np.dtype(self.partials))

    @property
    def files(self):
        return self.codelet.cost.source, self.codelet.clearing.source

    @property
    def grain(self):
        """The channels that a launch takes at each tap, and those that it makes."""
        return self.codelet.mode.ins // self.height, self.codelet.mode.outs

    @property
    def outputs(self):
        room = np.add(self.image[1:], 2 * self.pad) - self.kernel_size
        return self.image[0], *(room // self.stride + 1).tolist()

    def operands(self):
        groups = self.channels[0] * self.combined
        ins, outs = np.multiply(self.channels[1:], self.grain) // self.combined
        x = self.values("x", (*self.image, groups, ins), self.dtype)
        w = self.values("w", (*self.kernel_size, ins, groups, outs), self.dtype)
        return x, w, np.ones((*self.outputs, groups, outs), self.partials)

    def kernel(self, run):
        x, w, out = self.operands()
        x, w, out = field(x[:, :, None]), field(w[:, None]), field(out[:, :, None])
        window = {"stride": [self.stride] * 3, "dilation": [1] * 3, "pad": [self.pad, 0, self.pad]}
        packing = {"height": self.height, "combined": self.combined}
        run(NX1[True], x=x, w=w, out=out, zero=True, **window, **packing)
        return out.data

    def worklists(self, rows, pad_down):
        """For each position and worker, its runs: their first output, length and first input."""
        lists, width = [], self.image[2]
        for down in range(0, self.kernel_size[0], self.height):
            for across in range(self.kernel_size[1]):
                pairs = []
                for output, (image, row, column) in enumerate(np.ndindex(self.outputs)):
                    row = row * self.stride + down - pad_down
                    column = column * self.stride + across - self.pad
                    if 0 <= row < rows and 0 <= column < width:
                        pairs.append((output, (image * rows + row) * width + column))
                bounds = np.arange(WORKERS + 1) * len(pairs) // WORKERS
                lists += [self.runs(pairs[a:b]) for a, b in pairwise(bounds)]
        return lists

    def runs(self, pairs):
        rows = {}
        for output, met in pairs:
            rows.setdefault(output // self.outputs[2], [output, 0, met])[1] += 1
        return np.array([*rows.values()], int).reshape(-1, 3)

    def put_worklists(self, tile, lists):
        """Offsets count vectors, and lengths are less by three."""
        ins, outs = self.grain
        pixel_bytes = outs * np.dtype(self.partials).itemsize, ins * np.dtype(self.dtype).itemsize
        scale = pixel_bytes[0] // VECTOR_BYTES, 1, pixel_bytes[1] // VECTOR_BYTES
        base = put(tile, (np.concatenate(lists) * scale - [0, 3, 0]).astype(np.int16))
        words = np.array([runs.size for runs in lists])
        if self.generation == 1:
            table = tile.put(np.uint32(2 * starts(words)[:-1] | words << 18))
            return base | len(lists) << 20, np.uint16((table - MEMORY[1][0]) // 4)
        return base | len(lists) << 24, np.uint32(starts(words)[:-1] | words << 20)

    def strides(self):
        """Two words of three 10-bit strides, and the step from one tap down to the next."""
        (ins, outs), itemsize = self.grain, np.dtype(self.dtype).itemsize
        pixel = ins * itemsize // VECTOR_BYTES
        row = 1 if self.height == 1 else self.image[2]
        down = (row - 1) * pixel + 1
        second_pointer = 2 * down if self.height == 4 else down + 1
        across = (self.stride - 1 - (self.height - 1) * row) * pixel + 1 + second_pointer
        # The loops store through two pointers in turn, each so many vectors at a time.
        turn = outs * np.dtype(self.partials).itemsize // VECTOR_BYTES // 2
        first = (0, across, 2) if turn == 1 else (turn + 1, across, turn + 1)
        second = 0, down if self.height == 4 else 1, 2 if turn == 1 else 1
        words = [int(np.bitwise_and(each, 1023) @ [2**20, 2**10, 1]) for each in (first, second)]
        return words, down

    def grains(self):
        """The input's grains, with any rows of zeros, and the weights' in order of use."""
        (x, w, _), (ins, outs), bundles = self.operands(), self.grain, self.channels[0]
        spare_taps = -self.kernel_size[0] % self.height
        if self.height > 1:
            x = np.pad(x, [(0, 0), (self.pad, self.pad + spare_taps), (0, 0), (0, 0), (0, 0)])
        weights = [
            padded(grain.transpose(1, 3, 2, 0), self.height).transpose(3, 0, 1, 2)
            for bundle in map(block_diagonal, np.split(w, bundles, axis=3))
            for rows in np.split(bundle, self.channels[1], axis=2)
            for grain in reversed(panels(rows, outs))
        ]
        return panels(x.reshape(*x.shape[:3], -1), ins), weights

    def assembly(self, tile):
        (x, w), (ins, outs) = self.grains(), self.grain
        bundles, in_grains, out_grains = self.channels
        stale = np.ones((*self.outputs, outs), self.partials)
        sums = [put(tile, stale, interleaved=True) for _ in range(bundles * out_grains)]
        tables = [put(tile, grain) for grain in x], [put(tile, grain) for grain in w], sums
        if self.generation == 1:
            tables = [np.uint16(np.array(table) // VECTOR_BYTES) for table in tables]
        lists = self.worklists(x[0].shape[1], pad_down=self.pad if self.height == 1 else 0)
        strides, down = self.strides()
        positions = len(w[0]) // self.height - 1, self.kernel_size[1] - 1
        sizes = out_grains - 1, in_grains, *positions, bundles - 1, self.height - 1, down, outs, ins
        types = f"{type_name(self.dtype)}_{type_name(self.partials)}"
        options = f"true_false_{outs}_{VECTOR_BYTES // x[0].itemsize}_false"
        launch = tile.launch(
            f"__runCodelet_poplin__ConvPartialnx1___{types}_{options}",
            [*strides, *tables, stale.size, *self.put_worklists(tile, lists), *np.int16(sizes)],
        )
        clearing, multiplying = np.split(slots_of(launch), [len(sums)])
        out = np.concatenate([get(tile, at, stale) for at in sums], axis=-1)
        return out, [clearing.sum(axis=0), *by_slowest_worker(multiplying)]


# The rounding, and then the fields from `height` on. Runs have 1 to 7 outputs.
SHAPES = [
    ("nearest", 1, (1, 1, 3), (1, 2), 1, 0, (1, 1, 1)),
    ("stochastic", 1, (1, 4, 5), (2, 2), 1, 1, (1, 2, 2)),
    ("stochastic", 1, (2, 5, 13), (1, 3), 2, 1, (2, 1, 1)),
    ("stochastic", 2, (1, 4, 7), (3, 2), 1, 1, (1, 2, 1)),
    ("stochastic", 4, (1, 6, 11), (7, 2), 2, 2, (1, 1, 2)),
    ("nearest", 1, (1, 3, 4), (2, 1), 1, 0, (2, 1, 1), 4),
]
CASES = [
    Nx1(target, rounding, dtype, partials, *shape)
    for target in TARGETS
    for dtype, partials in PRODUCT_TYPES
    for rounding, *shape in SHAPES
]
