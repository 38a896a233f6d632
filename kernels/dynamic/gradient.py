"""GradW of a dynamic layer, whose result lies in buckets as the weights do.

No sum crosses tiles. Each block is added to in place, once for each part of the batch. So either
the buckets travel to the tiles that have those parts, or the parts are sent to the buckets.

X is the rows of the weights, Y is their columns and Z is the batch. So `q` is [Z, X] and `s` is
[Z, Y]. A move of `dx`, `dy` or `dz` goes so many parts along that axis, cyclically.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow import Choice, Field, Foresight, Graph, Operation, Regions, Result, Tensor
from tileflow.kernels.dynamic.buckets import (
    home_buckets,
    known_rows,
    like_buckets,
    new_buckets,
    rows_of,
)
from tileflow.kernels.dynamic.contents import Contents
from tileflow.kernels.dynamic.itinerary import Control, Itinerary, can_spill_far, count_turn
from tileflow.kernels.dynamic.operands import delivered
from tileflow.kernels.dynamic.partitions import Axis, Partition, Seating
from tileflow.kernels.dynamic.phases import Phase
from tileflow.kernels.dynamic.wrappers import keeping, passing_on, with_census
from tileflow.kernels.elementwise.operation import cast
from tileflow.kernels.masks import kept_blocks
from tileflow.kernels.transpose.arithmetic import TRANSPOSE, depth

Fields = dict[str, list[dict[str, Field]]]  # as a `Foresight` has them

# For each field in which a bucket arrives, the field in which the vertex keeps it.
KEPT_IN = {"meta": "kept_meta", "arriving": "r"}


@dataclass(frozen=True)
class DynamicGradW(Operation):
    """Its operands are the buckets' meta-info, the overflow info, `q` and `s`."""

    partition: Partition

    @property
    def name(self) -> str:
        return "gradw"

    def result(self, *operands: Tensor) -> Result:
        partition = self.partition
        return Result("grad", (partition.tiles, int(partition.values)), partition.sizes.dtype)

    def reference(
        self, meta: np.ndarray, overflow: np.ndarray, q: np.ndarray, s: np.ndarray
    ) -> Any:
        contents = Contents.decoded(self.partition, meta)
        return contents.bucketed(kept_blocks(q.T @ s, contents.mask, self.partition.sizes.block))

    def emit(self, graph: Graph, choice: Choice, *operands: Tensor) -> Tensor:
        meta, overflow, q, s = operands
        partition = self.partition
        home_buckets(graph, Seating.of_products(partition), meta)
        steps = self._steps_class(graph, partition, meta, q, s)
        steps.distribute()
        if can_spill_far(partition):
            steps.propagate(Control(graph, partition, overflow))
        graph.record(
            self.name,
            **partition.described(),
            method="amp" if partition.is_amp else "vector",
            exchanges="buckets" if partition.moves_buckets else "operands",
        )
        return cast(graph, steps.sums_at_home(), partition.sizes.dtype)

    def foresee(self, meta: Any, overflow: Any, q: Any, s: Any) -> Foresight | None:
        if meta is None or overflow is None:
            return None
        return self._steps_class.foresight(
            self.partition, np.asarray(meta), Itinerary(np.asarray(overflow))
        )

    @property
    def _steps_class(self) -> type["_MovingBuckets"] | type["_MovingOperands"]:
        return _MovingBuckets if self.partition.moves_buckets else _MovingOperands


def _step_name(partition: Partition, phase: str, z_part: int | None = None) -> str:
    """Steps that differ only in the part of the batch that they work on end with its number."""
    name = f"gradw (amp) {phase}" if partition.is_amp else f"gradw {phase}"
    return name if z_part is None else f"{name} {z_part}"


def _region_ids(seating: Seating, dx: int = 0, dy: int = 0) -> Field:
    """The id of each tile's region, or of the region that is so many parts on."""
    return Field.table(seating.region_id(dx, dy).astype(np.uint16), np.ones_like(seating.tile))


class _GradWSteps:
    """What both ways begin with: each tile has its slices of `q` and `s`, and a bucket of sums."""

    def __init__(self, graph: Graph, seating: Seating, q: Tensor, s: Tensor) -> None:
        partition = seating.partition
        self._graph, self._seating, self._partition = graph, seating, partition
        self._codelet = partition.sizes.kit.gradw(partition.is_amp)
        self._dense = self._slices(q, s)
        shape = (int(partition.values),)
        self._sums = new_buckets(graph, seating, "partials", shape, partition.sizes.partials)

    def _slices(self, q: Tensor, s: Tensor) -> dict[str, Regions]:
        """Each tile's slices as its codelet wants them. All have one shape, so they can move."""
        graph, seating, is_amp = self._graph, self._seating, self._partition.is_amp
        axes: dict[str, Axis] = {"q": "x", "s": "y"}
        slices = {
            name: delivered(graph, seating, x, axes[name], "gradw operand", is_padded=not is_amp)
            for name, x in (("q", q), ("s", s))
        }
        if not is_amp:
            return slices
        with graph.compute_set("gradw transpose", self._partition.sizes.remedy) as step:
            for name, axis in axes.items():
                transposed = self._panels(f"{name} transposed", axis)
                step.add(TRANSPOSE, seating.tile, x=slices[name], out=transposed)
                slices[name] = transposed
        return slices

    def _panels(self, name: str, axis: Axis) -> Regions:
        """Room on each tile for a slice as the AMP takes it: [panel, chunk, side, depth]."""
        partition, sizes = self._partition, self._partition.sizes
        panels, rows = partition.blocks_in_part(axis), depth(sizes.dtype)
        shape = partition.tiles * panels, partition.z // rows, sizes.side, rows
        tensor = self._graph.tensor(name, shape, sizes.dtype)
        regions = rows_of(tensor, self._seating.tile * panels, panels)
        self._graph.map(regions, self._seating.tile)
        return regions

    def _own_buckets(self, tensor: Tensor) -> Regions:
        return rows_of(tensor, self._seating.bucket())

    def _add(self, phase: Phase, codelet: Any, z_part: int | None = None, /, **fields: Any) -> None:
        name = _step_name(self._partition, phase, z_part)
        with self._graph.compute_set(name, self._partition.sizes.remedy) as step:
            step.add(codelet, self._seating.tile, **fields)

    def _brought_home(self, dz: int = 0) -> Tensor:
        """The sums on the tiles that hold their weights, after a last move of so far in Z."""
        graph, partition = self._graph, self._partition
        seating = Seating.of_products(partition)
        grad = new_buckets(graph, seating, "grad", self._sums.shape[1:], self._sums.dtype)
        arriving, kept = (
            rows_of(self._sums, seating.bucket(dz=-dz)),
            rows_of(grad, seating.bucket()),
        )
        with graph.compute_set(_step_name(partition, "home"), partition.sizes.remedy) as step:
            step.add(passing_on({"arriving": "r"}), seating.tile, arriving=arriving, r=kept)
        return grad


class _MovingBuckets(_GradWSteps):
    """The operands stay. A bucket passes every tile of its own region, and then of each stop's."""

    def __init__(self, graph: Graph, partition: Partition, meta: Tensor, q: Tensor, s: Tensor):
        super().__init__(graph, Seating.of_products(partition), q, s)
        self._meta, self._kept_meta = meta, like_buckets(graph, self._seating, meta)
        self._constants = {**self._dense, "id": _region_ids(self._seating)}

    def distribute(self) -> None:
        counting = with_census(self._codelet, self._partition)
        codelet = keeping(counting, {"meta": "kept_meta"}, is_first=True)
        fields = {
            "meta": self._own_buckets(self._meta),
            **self._keeping_fields(),
            **self._constants,
        }
        self._add(Phase.DISTRIBUTE, codelet, **fields, zero=True)
        self._round_the_region(Phase.DISTRIBUTE_Z)

    def propagate(self, control: Control) -> None:
        def work_at_next_stop() -> None:
            self._work(Phase.PROPAGATE_Y, dy=1, dz=1)
            control.count_stop()
            self._round_the_region(Phase.PROPAGATE_Z)

        control.propagate(work_at_next_stop, lambda: self._move(Phase.PROPAGATE_X, dx=1))
        control.go_home(
            lambda: self._move(Phase.HOME_Y, dy=1), lambda: self._move(Phase.HOME_X, dx=1)
        )

    def sums_at_home(self) -> Tensor:
        """Every region's round has left the buckets one move short of where they began in Z."""
        if self._partition.z_parts == 1:  # that move would end on the tile where it began
            return self._sums
        return self._brought_home(dz=1)

    def _round_the_region(self, phase: Phase) -> None:
        with self._graph.repeat(self._partition.z_parts - 1):
            self._work(phase, dz=1)
            count_turn(self._graph)

    def _work(self, phase: Phase, dy: int = 0, dz: int = 0) -> None:
        fields = {**self._arriving_fields(0, dy, dz), **self._keeping_fields(), **self._constants}
        self._add(phase, keeping(self._codelet, KEPT_IN), **fields, zero=False)

    def _move(self, phase: Phase, dx: int = 0, dy: int = 0) -> None:
        self._add(
            phase, passing_on(KEPT_IN), **self._arriving_fields(dx, dy, 0), **self._keeping_fields()
        )

    def _arriving_fields(self, dx: int, dy: int, dz: int) -> dict[str, Regions]:
        sender = self._seating.bucket(-dx, -dy, -dz)
        return {"meta": rows_of(self._kept_meta, sender), "arriving": rows_of(self._sums, sender)}

    def _keeping_fields(self) -> dict[str, Regions]:
        return {"kept_meta": self._own_buckets(self._kept_meta), "r": self._own_buckets(self._sums)}

    @staticmethod
    def foresight(partition: Partition, meta: np.ndarray, itinerary: Itinerary) -> Foresight:
        seating, stops = Seating.of_products(partition), list(itinerary.stops())

        def after(stops: list[tuple[int, int]], z_moves: range) -> list[dict[str, Field]]:
            senders = (seating.bucket(-x, -y, -z) for x, y in stops for z in z_moves)
            return [{"meta": known_rows(meta, sender)} for sender in senders]

        first, later = range(1), range(1, partition.z_parts)
        by_phase = {
            Phase.DISTRIBUTE: after([(0, 0)], first),
            Phase.DISTRIBUTE_Z: after([(0, 0)], later),
            Phase.PROPAGATE_Y: after(stops, first),
            Phase.PROPAGATE_Z: after(stops, later),
        }
        fields = {_step_name(partition, phase): runs for phase, runs in by_phase.items()}
        turns = itinerary.turns() + itinerary.moves_home(partition.x_parts, partition.y_parts)
        return Foresight(turns, fields | itinerary.check_fields())


class _MovingOperands(_GradWSteps):
    """The buckets stay. Each tile of a region in turn sends its slices to all the others.

    To come to a stop, the slices move against the way that buckets would, with their region's id.
    """

    def __init__(self, graph: Graph, partition: Partition, meta: Tensor, q: Tensor, s: Tensor):
        seating = Seating.by_region(partition)  # so a tile's number is that of its bucket
        super().__init__(graph, seating, q, s)
        self._meta = like_buckets(graph, seating, meta, "for gradw")
        graph.copy(meta, self._meta, _step_name(partition, "meta-info"), method="plain")
        self._id = self._own_buckets(new_buckets(graph, seating, "region id", (), np.uint16))

    def distribute(self) -> None:
        counting = with_census(self._codelet, self._partition)
        first = keeping(counting, {"id": "kept_id"}, is_first=True)
        self._work(
            Phase.DISTRIBUTE, 0, first, id=_region_ids(self._seating), kept_id=self._id, zero=True
        )
        for z_part in range(1, self._partition.z_parts):
            self._work(Phase.DISTRIBUTE, z_part, self._codelet, id=self._id, zero=False)

    def propagate(self, control: Control) -> None:
        def work_at_next_stop() -> None:
            self._move(Phase.PROPAGATE_Y, "s", dy=1)
            for z_part in range(self._partition.z_parts):
                self._work(Phase.PROPAGATE, z_part, self._codelet, id=self._id, zero=False)
            control.count_stop()

        control.propagate(work_at_next_stop, lambda: self._move(Phase.PROPAGATE_X, "q", dx=1))

    def sums_at_home(self) -> Tensor:
        """The sums have not moved, but their tiles are seated otherwise than the weights'."""
        return self._brought_home()

    def _work(self, phase: Phase, z_part: int, codelet: Any, **fields: Any) -> None:
        sender = self._seating.tile - self._seating.z + z_part
        slices = {name: regions[sender] for name, regions in self._dense.items()}
        buckets = {"meta": self._own_buckets(self._meta), "r": self._own_buckets(self._sums)}
        self._add(phase, codelet, z_part, **slices, **buckets, **fields)

    def _move(self, phase: Phase, operand: str, dx: int = 0, dy: int = 0) -> None:
        sender, slices = self._seating.bucket(dx, dy), self._dense[operand]
        codelet = passing_on({"slice": "kept_slice", "id": "kept_id"})
        arriving = {"slice": slices[sender], "id": self._id[sender]}
        self._add(phase, codelet, **arriving, kept_slice=slices, kept_id=self._id)

    @staticmethod
    def foresight(partition: Partition, meta: np.ndarray, itinerary: Itinerary) -> Foresight:
        seating = Seating.by_region(partition)
        own = known_rows(meta, seating.bucket())
        by_phase = {Phase.DISTRIBUTE: [(0, 0)], Phase.PROPAGATE: list(itinerary.stops())}
        fields: Fields = {}
        for phase, stops in by_phase.items():
            runs = [{"meta": own, "id": _region_ids(seating, *stop)} for stop in stops]
            for z_part in range(partition.z_parts):
                fields[_step_name(partition, phase, z_part)] = runs
        return Foresight(itinerary.turns(), fields | itinerary.check_fields())
