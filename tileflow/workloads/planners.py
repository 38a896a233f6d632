"""The parameter `planner` of the sparse workloads, and the parameters that go with each value."""

from dataclasses import dataclass
from typing import Any, Literal

from tileflow import Graph, TileflowError
from tileflow.kernels import DynamicLayer
from tileflow.kernels.dynamic.partitions import DEFAULT_OVERSIZE
from tileflow.kernels.grids import spelt
from tileflow.parameters import Count, convert
from tileflow.workloads.layers import SparseLayer

Planner = Literal["tileflow", "static", "dynamic"]
# Runs of rows by bands of columns, or for a dynamic layer the parts of rows, columns and batch.
SparsePartition = tuple[Count, Count] | tuple[Count, Count, Count]


@dataclass(frozen=True, kw_only=True)
class Planning:
    """A workload's parameters that say how its layer is run."""

    planner: Planner
    partials: str | None
    method: Any  # of GradW, or None if the workload has none
    batch_split: int | None
    batch_parallel: int | str | None  # or None if the user left it as it is
    partition: Any
    oversize: float | None

    def check(self, is_forward: bool = False) -> None:
        """Refuse parameters that belong to another planner."""
        if self.planner == "static" and not is_forward:
            raise TileflowError(
                "planner=static has only a forward product, as PopSparse has; use planner=dynamic "
                "or planner=tileflow"
            )
        if self.planner != "dynamic":
            if self.oversize is not None:
                raise TileflowError("oversize is for the buckets of planner=dynamic")
        elif self.batch_split or self.batch_parallel not in (None, "auto"):
            raise TileflowError(
                "planner=dynamic takes neither batch_split nor batch_parallel; partition=AxBxC "
                "pins its parts of the rows, the columns and the batch"
            )
        self._check_partition()

    def _check_partition(self) -> None:
        counts = convert("partition", self.partition, SparsePartition | None)
        if counts is None:
            return
        if self.planner == "dynamic" and len(counts) != 3:
            raise TileflowError(
                "with planner=dynamic, partition is AxBxC, the parts of the rows, the columns and "
                f"the batch, not {spelt(counts)}"
            )
        if self.planner != "dynamic" and len(counts) != 2:
            raise TileflowError(
                f"with planner={self.planner}, partition is AxB, the runs of rows and the bands of "
                f"columns; {spelt(counts)} is for planner=dynamic"
            )

    def gradw_options(self, layer: SparseLayer) -> dict[str, Any]:
        """The keywords of `sparse_gradw`."""
        return {
            "block": layer.block,
            "partials": self.partials,
            "method": self.method,
            "batch_split": self.batch_split,
            "batch_parallel": self.batch_parallel or 1,
            "partition": self.partition,
        }

    def dynamic_layer(self, graph: Graph, layer: SparseLayer) -> DynamicLayer:
        return DynamicLayer(
            graph,
            rows=layer.rows,
            cols=layer.cols,
            batch=layer.batch,
            density=layer.density,
            block=layer.block,
            dtype=layer.dtype,
            partials=self.partials,
            method=self.method or "auto",
            has_gradw=self.method is not None,
            oversize=DEFAULT_OVERSIZE if self.oversize is None else self.oversize,
            partition=self.partition,
        )

    def parameters(self, layer: SparseLayer, has_products: bool) -> dict[str, Any]:
        """Those that were worked out, for the workload to return."""
        if self.planner == "dynamic":
            oversize = DEFAULT_OVERSIZE if self.oversize is None else self.oversize
            return layer.parameters | {"partials": self.partials or "float32", "oversize": oversize}
        default: str | None = layer.dtype
        if layer.block == 1 and self.method not in (None, "dense") and layer.dtype == "float16":
            # GradW of elements has only float partials, so with products there is no one default.
            default = None if has_products else "float32"
        return layer.parameters | {"partials": self.partials or default}
