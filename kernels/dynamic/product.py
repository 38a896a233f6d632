"""The forward pass of a dynamic layer, and its input gradient.

Each tile keeps a slice of the dense operand and of the partial sums, and the buckets come to it.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tileflow import Choice, Codelet, Cost, Foresight, Graph, Operation, Result, Tensor, Vertices
from tileflow.kernels.dynamic.buckets import home_buckets, known_rows, like_buckets, rows_of
from tileflow.kernels.dynamic.contents import Contents
from tileflow.kernels.dynamic.itinerary import Control, Itinerary, can_spill_far, count_turn
from tileflow.kernels.dynamic.operands import delivered
from tileflow.kernels.dynamic.partitions import Axis, Partition, Seating, other
from tileflow.kernels.dynamic.phases import Phase
from tileflow.kernels.dynamic.sums import PartialSums
from tileflow.kernels.dynamic.wrappers import Function, keeping, passing_on, with_census, wrapped
from tileflow.kernels.masks import sparse_weights
from tileflow.kernels.rearrangement.arithmetic import TRANSPOSE

# For each field in which a bucket arrives, the field in which the vertex keeps it.
KEPT_IN = {"meta": "kept_meta", "r": "kept_r"}


@dataclass(frozen=True)
class DynamicProduct(Operation):
    """Its operands are the buckets' values, their meta-info, the overflow info and a dense one."""

    partition: Partition
    is_transposed: bool  # it is the input gradient

    @property
    def name(self) -> str:
        return "grad input" if self.is_transposed else "forward"

    @property
    def summed(self) -> Axis:
        return "x" if self.is_transposed else "y"

    def step_name(self, phase: Phase) -> str:
        return f"{self.name} {phase}"

    def result(self, *operands: Tensor) -> Result:
        sizes = self.partition.sizes
        return Result("product", (sizes.batch, sizes.features(other(self.summed))), sizes.dtype)

    def reference(
        self, values: np.ndarray, meta: np.ndarray, overflow: np.ndarray, dense: np.ndarray
    ) -> np.ndarray:
        sizes, contents = self.partition.sizes, Contents.decoded(self.partition, meta)
        weights = sparse_weights(contents.unbucketed(values), contents.mask)
        matrix = weights.tocsr()[: sizes.rows, : sizes.cols]
        return np.asarray(dense @ (matrix if self.is_transposed else matrix.T))

    def emit(self, graph: Graph, choice: Choice, *operands: Tensor) -> Tensor:
        values, meta, overflow, dense = operands
        described = self.result()
        result = graph.tensor(described.name, described.shape, described.dtype)
        steps = _ProductSteps(graph, self, values, meta, dense, result)
        steps.distribute()
        if can_spill_far(self.partition):
            control = Control(graph, self.partition, overflow)
            control.propagate(lambda: steps.work_at_next_stop(control), steps.move_in_x)
        steps.sums.add_up(f"{self.name} sum")
        graph.record(self.name, **self.partition.described())
        return result

    def foresee(self, values: Any, meta: Any, overflow: Any, dense: Any) -> Foresight | None:
        if meta is None or overflow is None:
            return None
        meta, itinerary = np.asarray(meta), Itinerary(np.asarray(overflow))
        seating, z_parts = Seating.of_products(self.partition), self.partition.z_parts

        def after(x_moves: int, y_moves: int, z_moves: int) -> dict[str, Any]:
            return {"meta": known_rows(meta, seating.bucket(-x_moves, -y_moves, -z_moves))}

        stops = list(itinerary.stops())
        own_region = known_rows(meta, seating.bucket() - seating.z, z_parts)
        fields = {
            self.step_name(Phase.DISTRIBUTE): [{"meta": own_region}],
            self.step_name(Phase.PROPAGATE_Y): [after(*stop, 1) for stop in stops],
            self.step_name(Phase.PROPAGATE_Z): [
                after(*stop, z_moves) for stop in stops for z_moves in range(2, z_parts + 1)
            ],
        }
        return Foresight(itinerary.turns(), fields | itinerary.check_fields())


class _ProductSteps:
    """Emits the steps of one product. Each moves the buckets that the one before has kept."""

    def __init__(
        self,
        graph: Graph,
        product: DynamicProduct,
        values: Tensor,
        meta: Tensor,
        dense: Tensor,
        result: Tensor,
    ) -> None:
        partition, self._product = product.partition, product
        self._graph, self._partition = graph, partition
        self._seating = seating = Seating.of_products(partition)
        self._codelet = _seeing_slices(partition.sizes.kit.product(product.is_transposed))
        home_buckets(graph, seating, values, meta)
        if product.is_transposed and partition.sizes.block > 1:
            values = self._transposed(values)
        self._at_home = {"meta": meta, "r": values}
        self._kept: dict[str, Tensor] = {}  # the bucket that each tile had last, by field
        if can_spill_far(partition):
            self._kept = {
                name: like_buckets(graph, seating, x) for name, x in self._at_home.items()
            }
        self._x = delivered(graph, seating, dense, product.summed, f"{product.name} operand")
        self.sums = PartialSums(graph, seating, result, other(product.summed))

    def _transposed(self, values: Tensor) -> Tensor:
        """Every place for a block is transposed, whether or not it holds one."""
        seating, side = self._seating, self._partition.sizes.side
        transposed = like_buckets(self._graph, seating, values, "transposed")
        x, out = (rows_of(each, seating.bucket()) for each in (values, transposed))
        with self._graph.compute_set(f"{self._product.name} transpose") as step:
            step.add(TRANSPOSE, seating.tile, x=x, out=out, rows=side, columns=side)
        return transposed

    def distribute(self) -> None:
        seating, z_parts = self._seating, self._partition.z_parts
        first = seating.bucket() - seating.z
        buckets = {name: rows_of(x, first, z_parts) for name, x in self._at_home.items()}
        counting = with_census(self._codelet, self._partition)
        codelet = keeping(counting, KEPT_IN if self._kept else {}, is_first=True)
        self._multiply(Phase.DISTRIBUTE, codelet, **buckets, own=seating.z, zero=True)

    def work_at_next_stop(self, control: Control) -> None:
        """The buckets move on in Y, and pass every tile of the region that they come to."""
        codelet = keeping(self._codelet, KEPT_IN)
        self._multiply(Phase.PROPAGATE_Y, codelet, **self._arriving_fields(dy=1, dz=1), zero=False)
        control.count_stop()
        with self._graph.repeat(self._partition.z_parts - 1):
            self._multiply(Phase.PROPAGATE_Z, codelet, **self._arriving_fields(dz=1), zero=False)
            count_turn(self._graph)

    def move_in_x(self) -> None:
        self._add(Phase.PROPAGATE_X, passing_on(KEPT_IN), **self._arriving_fields(dx=1))

    def _arriving_fields(self, dx: int = 0, dy: int = 0, dz: int = 0) -> dict[str, Any]:
        sender = self._seating.bucket(-dx, -dy, -dz)
        return {name: rows_of(tensor, sender) for name, tensor in self._kept.items()}

    def _keeping_fields(self) -> dict[str, Any]:
        own = self._seating.bucket()
        return {KEPT_IN[name]: rows_of(tensor, own) for name, tensor in self._kept.items()}

    def _multiply(self, phase: Phase, codelet: Codelet, **fields: Any) -> None:
        fields |= {"x": self._x, "out": self.sums.regions, "out_shape": self.sums.shape}
        self._add(phase, codelet, id=self._seating.region_id(), **fields)

    def _add(self, phase: Phase, codelet: Codelet, **fields: Any) -> None:
        name, remedy = self._product.step_name(phase), self._partition.sizes.remedy
        with self._graph.compute_set(name, remedy) as step:
            step.add(codelet, self._seating.tile, **fields, **self._keeping_fields())


def _seeing_slices(codelet: Codelet) -> Codelet:
    """The codelet, with its flat sums in the shapes that the plain field `out_shape` gives."""
    return wrapped(codelet, _with_shaped_sums)


def _with_shaped_sums(function: Function, vertices: Vertices) -> Cost | None:
    out = vertices["out"]._replace(shape=vertices["out_shape"])
    return function(replace(vertices, fields={**vertices.fields, "out": out}))
