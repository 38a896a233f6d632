"""What a vertex of PopLibs' ConvPartialnx1 costs, with 64-bit loads of the weights.

The vertex clears its sums. Then it makes a launch for each bundle, grain of inputs, grain of
outputs and *position* of the unit in the kernel. The outputs that a position reaches are divided
evenly among the workers. Each takes its share in *runs*, which end where a row of the field ends.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow import Cost, Target, Vertices
from tileflow.columns import ceil_div
from tileflow.kernels.amp.unit import Mode
from tileflow.kernels.convolution.shapes import ACROSS, DOWN, MIDDLE, Records, VertexShapes, reached
from tileflow.kernels.counted import FLOAT, HALF, Counted
from tileflow.kernels.vectors import VECTOR_BYTES, dealt
from tileflow.numerics import WORKERS

FIXED_STATE_BYTES = 52
POINTER_BYTES = 4  # to a grain of an operand or of the sums, or to a worker's list of runs
RUN_BYTES = 6  # in such a list
LEADS = 8  # the unused results before each run, which draw noise if rounding is stochastic


@dataclass(frozen=True)
class Nx1Slots(Counted):
    """A worker's slots. Runs of fewer than three outputs take paths of their own."""

    start: int  # in the vertex's first launch
    idle: int  # for a launch in which it has no run
    busy: int  # for any other, beside those of its runs
    run_of_one: int
    run_of_two: int
    per_run: int
    per_output: int

    def of_run(self, outputs: Any) -> Any:
        short = np.take([0, self.run_of_one, self.run_of_two], np.minimum(outputs, 2))
        return np.where(outputs < 3, short, self.per_run + self.per_output * outputs)

    def of_launch(self, runs: "Runs") -> Any:
        of_runs = self.of_run(runs.head) + runs.whole * self.of_run(runs.width)
        return np.where(runs.count, self.busy + of_runs + self.of_run(runs.tail), self.idle)


@dataclass(frozen=True)
class ZeroSlots(Counted):
    """The launches that clear the sums, one for each grain of outputs."""

    start: int  # in the first of them
    per_launch: int
    per_vector: int

    def slots(self, launches: Any, vectors: Any) -> Any:
        """For a worker that clears so many vectors in each launch."""
        return self.start + launches * (self.per_launch + self.per_vector * vectors)


@dataclass(frozen=True)
class Runs:
    """The runs of each worker in a launch, as arrays [..., worker]."""

    head: np.ndarray  # its outputs before the first row that begins in its share
    whole: np.ndarray  # its whole rows
    width: np.ndarray  # the outputs in each of those
    tail: np.ndarray  # its outputs after them

    @staticmethod
    def of(rows: np.ndarray, width: np.ndarray) -> "Runs":
        edges = np.arange(WORKERS + 1) * (rows * width)[..., None] // WORKERS
        share, width = np.diff(edges), np.maximum(width, 1)[..., None]
        head = np.minimum(-edges[..., :-1] % width, share)
        whole, tail = np.divmod(share - head, width)
        return Runs(head, whole, width, tail)

    @property
    def count(self) -> Any:
        return self.whole + (self.head > 0) + (self.tail > 0)


@dataclass(frozen=True)
class Supervisor:
    """An estimate of the cycles in which no worker runs. It is fitted to the simulator."""

    start: int = 119
    per_clearing: int = 6
    per_launch: int = 15  # beside a cycle for each vector of weights
    per_further_tap: int = 15  # that a launch takes down

    def cycles(self, counts: "Counts", weight_vectors: int, height: Any) -> Any:
        per_launch = self.per_launch + weight_vectors + self.per_further_tap * (height - 1)
        launches = counts.grain_pairs * counts.positions
        return self.start + self.per_clearing * counts.clearings + launches * per_launch


SUPERVISOR = Supervisor()


@dataclass(frozen=True)
class Counts:
    """The lengths of the supervisor's loops, as columns."""

    bundles: Any
    in_grains: Any
    out_grains: Any
    positions: Any

    @property
    def clearings(self) -> Any:
        return self.bundles * self.out_grains

    @property
    def grain_pairs(self) -> Any:
        """The launches at each position."""
        return self.bundles * self.in_grains * self.out_grains

    def state_bytes(self, runs: Any) -> Any:
        """The pointers and the worklists of a vertex, whose positions have so many runs in all."""
        grains = self.bundles * self.in_grains + self.clearings + self.grain_pairs
        pointers = grains + WORKERS * self.positions
        return FIXED_STATE_BYTES + POINTER_BYTES * pointers + RUN_BYTES * runs


@dataclass(frozen=True)
class Nx1Codelet:
    """One of the codelets."""

    mode: Mode
    cost: Nx1Slots
    clearing: ZeroSlots

    def weight_vectors(self, itemsize: int) -> int:
        return self.mode.ins * self.mode.outs * itemsize // VECTOR_BYTES


_ZERO = "conv_partial_nx1_zero_output.S"
_ZERO_HALF = ZeroSlots(_ZERO, start=10, per_launch=5, per_vector=1)
_ZERO_FLOAT = ZeroSlots(_ZERO, start=9, per_launch=5, per_vector=1)
_FROM_HALVES = Nx1Slots(
    "conv_partial_nx1_half_float_8_and_half_half_16.S",
    start=9, idle=6, busy=9, run_of_one=31, run_of_two=36, per_run=24, per_output=4,
)  # fmt: skip

# The keys are the bytes of an operand, the bytes of a partial and the generation.
NX1 = {
    (HALF, HALF, 2): Nx1Codelet(Mode(16, 16, lanes=4), _FROM_HALVES, _ZERO_HALF),
    (HALF, HALF, 1): Nx1Codelet(
        Mode(16, 8, lanes=2),
        Nx1Slots(
            "conv_partial_nx1_half_half.S",
            start=10, idle=6, busy=9, run_of_one=30, run_of_two=33, per_run=23, per_output=4,
        ),
        _ZERO_HALF,
    ),
    (HALF, FLOAT, 2): Nx1Codelet(Mode(16, 8, lanes=2), _FROM_HALVES, _ZERO_FLOAT),
    (HALF, FLOAT, 1): Nx1Codelet(Mode(16, 8, lanes=2), _FROM_HALVES, _ZERO_FLOAT),
    (FLOAT, FLOAT, 2): Nx1Codelet(
        Mode(8, 16, lanes=4),
        Nx1Slots(
            "conv_partial_nx1_float_float_16.S",
            start=10, idle=6, busy=9, run_of_one=45, run_of_two=51, per_run=33, per_output=8,
        ),
        _ZERO_FLOAT,
    ),
    (FLOAT, FLOAT, 1): Nx1Codelet(
        Mode(8, 8, lanes=2),
        Nx1Slots(
            "conv_partial_nx1_float_float.S",
            start=9, idle=6, busy=9, run_of_one=36, run_of_two=42, per_run=24, per_output=8,
        ),
        _ZERO_FLOAT,
    ),
}  # fmt: skip


def nx1_for(target: Target, dtype: np.dtype, partials: np.dtype) -> Nx1Codelet:
    return NX1[dtype.itemsize, partials.itemsize, target.generation]


def codelet_and_shapes(vertices: Vertices) -> tuple[Nx1Codelet, VertexShapes]:
    codelet = nx1_for(vertices.target, vertices["x"].data.dtype, vertices["out"].data.dtype)
    return codelet, VertexShapes(vertices, codelet.mode.ins, codelet.mode.outs)


def cost(vertices: Vertices) -> Cost:
    """The first launch of the slots clears the sums, and the other six are `by_slowest_worker`."""
    codelet, shapes = codelet_and_shapes(vertices)
    axes, sizes = shapes.axes, shapes.sizes
    example, kind = shapes.kinds()
    runs, is_position = _runs_by_position(axes[example], sizes[example])
    counts = Counts(sizes.bundles, sizes.in_grains, sizes.out_grains, is_position.sum(axis=1)[kind])

    per_launch = codelet.cost.of_launch(runs) * is_position[..., None]
    multiplying = by_slowest_worker(per_launch)[kind] * counts.grain_pairs[:, None, None]
    slowest_at_first = per_launch[:, 0].argmax(axis=1)[kind]
    multiplying[np.arange(len(kind)), slowest_at_first] += codelet.cost.start
    pixels = sizes.batch * axes.outputs.prod(axis=1)
    vectors = pixels * codelet.mode.outs * vertices["out"].data.itemsize // VECTOR_BYTES
    clearing = codelet.clearing.slots(counts.clearings[:, None], dealt(vectors))

    weight_vectors = codelet.weight_vectors(vertices["w"].data.itemsize)
    supervisor_cycles = SUPERVISOR.cycles(counts, weight_vectors, sizes.height)
    return Cost(
        slots=np.hstack([(clearing * sizes.zero[:, None])[:, None], multiplying]),
        supervisor_cycles=supervisor_cycles + _block_diagonal_cycles(shapes),
        busy_workers=runs.count.any(axis=1).sum(axis=1)[kind],
        flops=2 * pixels * vertices["w"].shape.prod(axis=1),
        state_bytes=counts.state_bytes(runs.count.sum(axis=(1, 2))[kind]),
        scratch_bytes=_padding_bytes(shapes, counts),
        counted=True,
    )


def by_slowest_worker(slots: np.ndarray) -> np.ndarray:
    """Launches [..., launch, worker] as six, each the sum of those in which one worker is slowest.

    They take as long as the launches that they stand for, however large the kernel is.
    """
    is_slowest = slots.argmax(axis=-1)[..., None, :] == np.arange(WORKERS)[:, None]
    return np.asarray(is_slowest @ slots)


def _runs_by_position(axes: Records, sizes: Records) -> tuple[Runs, np.ndarray]:
    """The runs [vertex, position, worker], and which of those positions each vertex has."""
    height = sizes.height[:, None]
    down, middle, across = (axes[:, [axis]] for axis in (DOWN, MIDDLE, ACROSS))
    count = ceil_div(down.taps, height) * middle.taps * across.taps
    position = np.arange(count.max())
    rest, tap_across = np.divmod(position, across.taps)
    tap_down, tap_middle = np.divmod(rest, middle.taps)
    # A unit that takes several taps down is given zeros for the padding, and so skips no row.
    rows_down = np.where(height > 1, down.outputs, reached(down, tap_down)[1])
    rows = sizes.batch[:, None] * rows_down * reached(middle, tap_middle)[1]
    is_position = position < count
    return Runs.of(rows * is_position, reached(across, tap_across)[1]), is_position


def _block_diagonal_cycles(shapes: VertexShapes) -> Any:
    """An estimate: the copies that put each group's weights in their place in a bundle."""
    sizes, vertices = shapes.sizes, shapes.vertices
    nbytes = vertices["w"].shape.prod(axis=1) * vertices["w"].data.itemsize
    row_bytes = sizes.outs * vertices["w"].data.itemsize
    return (sizes.combined > 1) * block_diagonal_cycles(vertices.target, nbytes, row_bytes)


def block_diagonal_cycles(target: Target, nbytes: Any, row_bytes: Any) -> Any:
    """The time to copy so many bytes of weights, in rows of one group's outputs."""
    is_in_words, is_in_vectors = row_bytes % 4 == 0, row_bytes % VECTOR_BYTES == 0
    word_bytes = nbytes * (is_in_words > is_in_vectors)
    subword_bytes = nbytes * np.logical_not(is_in_words)
    work = target.copy_work(nbytes, nbytes // row_bytes, word_bytes, subword_bytes)
    return target.copy_cycles + work


def _padding_bytes(shapes: VertexShapes, counts: Counts) -> Any:
    """The zeros that fill up the grains of the operands and the sums, and a tall unit's rows."""
    axes, sizes, vertices = shapes.axes, shapes.sizes, shapes.vertices
    down = axes[:, DOWN]
    padded_taps = ceil_div(down.taps, sizes.height) * sizes.height
    span = (down.outputs - 1) * down.stride + (padded_taps - 1) * down.dilation + 1
    rows = sizes.batch * np.where(sizes.height > 1, span, down.inputs) * axes.inputs[:, MIDDLE]
    channels = counts.bundles * counts.in_grains * (shapes.unit_ins // sizes.height)
    padded = {
        "x": rows * axes.inputs[:, ACROSS] * channels,
        "w": counts.grain_pairs * counts.positions * shapes.unit_ins * shapes.unit_outs,
        "out": sizes.batch * axes.outputs.prod(axis=1) * counts.clearings * shapes.unit_outs,
    }
    return sum(
        np.maximum(size - vertices[name].shape.prod(axis=1), 0) * vertices[name].data.itemsize
        for name, size in padded.items()
    )
