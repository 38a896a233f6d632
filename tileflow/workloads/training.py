"""The workload `train-step`: a linear layer that learns by momentum, with its weights resident.

The loss is half the squared error of `dropout(x @ W.T)` against `y`, averaged over the batch. With
`parallel="data"` each chip updates a part of the weights and all then gather them, so the copies
stay alike under stochastic rounding too.
"""

import math
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

from tileflow import Graph, Tensor, TileflowError, TileflowWarning, kernels
from tileflow.kernels.losses import loss_records, record_loss, total_loss
from tileflow.kernels.random.operation import Stream
from tileflow.parameters import Count, Fraction, Meaning, Range
from tileflow.workloads import sparse_parameters as sparse
from tileflow.workloads.inputs import all_or_none, check_summed, given_input
from tileflow.workloads.layers import (
    LayerParameters,
    batch_matrices,
    layer_of,
)
from tileflow.workloads.linear_layers import DenseLinear, DynamicLinear, Linear, SparseLinear, zeros
from tileflow.workloads.planners import Planning
from tileflow.workloads.regrowth import Regrow, Regrowth

MOST_LOSSES = 1000  # that are kept; a longer run keeps every so many


def train_step(
    graph: Graph,
    x: Annotated[Any, Meaning("The layer's input [batch, cols].")] = None,
    y: Annotated[Any, Meaning("What it should give [batch, rows].")] = None,
    w: Annotated[Any, Meaning("The first weights [rows, cols].", default="zeros")] = None,
    mask: sparse.Mask = None,
    *,
    rows: sparse.Rows = None,
    cols: sparse.Cols = None,
    batch: sparse.Batch = None,
    density: sparse.Density = None,
    structure: sparse.MaskStructure = None,
    pattern: sparse.Pattern = None,
    level: sparse.PatternLevel = None,
    block: sparse.Block = 16,
    dtype: sparse.LayerDtype = "float16",
    partials: sparse.Partials = None,
    method: Annotated[
        Literal["vector", "amp", "auto", "dense"],
        Meaning(
            "GradW's method, as for `gradw`. `dense` is the baseline: three dense products, and "
            "`w` [rows, cols]. It ignores the mask and `batch_parallel`, and refuses "
            "`batch_split` and `partition`."
        ),
    ] = "vector",
    batch_split: sparse.BatchSplit = None,
    batch_parallel: sparse.BatchParallel = 1,
    partition: sparse.LayerPartition = None,
    planner: sparse.LayerPlanner = "tileflow",
    oversize: sparse.BucketRoom = None,
    steps: Annotated[
        int, Range(1, 10**9), Meaning("Updates of the weights, each with the whole batch.")
    ] = 1,
    learning_rate: Annotated[
        float,
        Range(0, 1000),
        Meaning(
            "The multiple of the velocity that a step takes from the weights. It is rounded to "
            "`dtype`."
        ),
    ] = 0.02,
    momentum: Annotated[
        Fraction, Meaning("The share of the velocity that a step keeps. It is rounded to `dtype`.")
    ] = 0.9,
    decay: Annotated[
        Fraction,
        Meaning("The share of the weights that a step takes away. It is rounded to `dtype`."),
    ] = 0.0,
    keep: Annotated[
        Fraction,
        Meaning("The share of the outputs that dropout keeps, with a new mask in each step."),
    ] = 0.9,
    stream: Annotated[
        Stream, Meaning("Dropout's random numbers, as for the workload `dropout`.")
    ] = "hardware",
    regrow: Annotated[
        Regrow,
        Meaning(
            "With `planner=dynamic`, training swaps the weakest blocks for random ones (`set`), "
            "or for those with the largest gradients (`rigl`)."
        ),
    ] = "none",
    regrow_every: Annotated[Count, Meaning("The steps between changes of the mask.")] = 100,
    regrow_fraction: Annotated[
        Fraction,
        Meaning(
            "The share of the blocks that changes. It falls along a cosine to 0 at the last step."
        ),
    ] = 0.3,
    regrow_seconds: Annotated[
        float,
        Range(0, 3600),
        Meaning("The time that the host takes to choose a mask and fill the buckets."),
    ] = 0.0,
) -> dict[str, Any]:
    """Steps of forward pass, dropout, both gradients and a momentum update, on one batch."""
    planning = Planning(
        planner=planner,
        partials=partials,
        method=method,
        batch_split=batch_split,
        batch_parallel=None if batch_parallel == 1 else batch_parallel,
        partition=partition,
        oversize=oversize,
    )
    planning.check()
    if regrow != "none" and planner != "dynamic":
        raise TileflowError(f"regrow={regrow} changes the mask, which needs planner=dynamic")
    if regrow == "none":
        _warn_if_given(
            regrow_every=regrow_every,
            regrow_fraction=regrow_fraction,
            regrow_seconds=regrow_seconds,
        )
    all_or_none(x=x, y=y)
    y, x = (None, None) if x is None else batch_matrices(y=y, x=x)
    is_dense = method == "dense"
    if is_dense and (batch_split or partition):
        raise TileflowError("batch_split and partition are for a sparse method, not for dense")
    if is_dense and planner != "tileflow":
        raise TileflowError(f"planner={planner} is for a sparse method, not for dense")
    if is_dense and mask is None and density is None and not pattern:
        density = 1
    given = LayerParameters(
        rows=rows,
        cols=cols,
        batch=batch,
        density=density,
        structure=structure,
        pattern=pattern,
        level=level,
        block=block,
        dtype=dtype,
    )
    layer = layer_of(graph, given, w=w, mask=mask, row_inputs={"y": y}, col_inputs={"x": x})
    check_summed(w=(w, 1), x=(x, 1))
    check_summed(w=(w, 0), y=(y, 1))
    x = given_input(graph, "x", x, (layer.batch, layer.cols), dtype)
    y = given_input(graph, "y", y, (layer.batch, layer.rows), dtype)

    kind = DenseLinear if is_dense else DynamicLinear if planner == "dynamic" else SparseLinear
    linear = kind(graph, layer, planning, w)
    options = _Options(steps, learning_rate, momentum, decay, keep, stream, block)
    trainer = _Trainer(graph, linear, x, y, options)
    if regrow == "none":
        last = trainer.train(steps)
    else:
        rule = Regrowth(regrow_every, steps, regrow_fraction, layer.mask.shape[1], graph.seed)
        last = trainer.train_and_regrow(rule, regrow == "rigl", regrow_seconds)

    linear.output_weights(y, x)
    grad_x = last.grad_x
    graph.output("grad_x", grad_x.labelled_as(x) if x.dims else grad_x.labelled(["batch", "input"]))
    loss = total_loss(graph, last.error, trainer.losses)
    graph.output("loss", loss.labelled(["iteration"], {"iteration": np.array(options.recorded)}))
    return planning.parameters(layer, has_products=True)


def _warn_if_given(**of_regrowth: float) -> None:
    """These are not refused, so that one sweep can compare a fixed mask with regrown ones."""
    defaults = train_step.__kwdefaults__ or {}
    given = [f"{name}={value:g}" for name, value in of_regrowth.items() if value != defaults[name]]
    if given:
        message = f"regrow=none ignores {' and '.join(given)}; use regrow=set or regrow=rigl"
        warnings.warn(message, TileflowWarning, stacklevel=2)


@dataclass(frozen=True)
class _Options:
    steps: int
    learning_rate: float
    momentum: float
    decay: float
    keep: float
    stream: Stream
    block: int

    @property
    def recorded(self) -> range:
        """The steps whose losses are kept."""
        return range(0, self.steps, math.ceil(self.steps / MOST_LOSSES))


class _StepResults(NamedTuple):
    error: Tensor
    grad_y: Tensor
    grad_x: Tensor


class _Trainer:
    """Adds the steps of training to a graph."""

    def __init__(self, graph: Graph, linear: Linear, x: Tensor, y: Tensor, options: _Options):
        self._graph, self._linear, self._options = graph, linear, options
        self._x, self._y = x, y
        self._velocity = graph.input("velocity", zeros(linear.w.shape, linear.w.dtype))
        self.losses = loss_records(graph, options.recorded)

    def train(self, steps: int, first_step: int = 0) -> _StepResults:
        """A loop of steps. It is the run's first, unless `first_step` says where it begins."""
        graph, linear, options = self._graph, self._linear, self._options
        w, x, y, velocity = linear.w, self._x, self._y, self._velocity
        is_data_parallel = graph.settings["parallel"] == "data" and len(graph.chips) > 1
        # With one modifier, both passes of a step have the same mask.
        dropout = partial(
            kernels.dropout, graph, keep=options.keep, modifier=first_step, stream=options.stream
        )
        with graph.repeat(steps):
            weights = (
                kernels.all_gather(graph, w, grain=options.block**2) if is_data_parallel else w
            )
            error = dropout(linear.forward(weights, x).labelled_as(y))
            kernels.scaled_add(graph, error, y, b=-1, form="x+by")
            record_loss(graph, error, self.losses, options.recorded, first_step)

            grad_y = dropout(error)
            grad_x = linear.input_gradient(weights, grad_y)
            grad_w = linear.weight_gradient(grad_y, x)

            if not first_step:
                graph.map_like(velocity, w)
            _update(graph, velocity, grad_w, decay=1 - options.momentum, scale=1 / x.shape[0])
            _update(graph, w, velocity, decay=options.decay, scale=-options.learning_rate)
        return _StepResults(error, grad_y, grad_x)

    def train_and_regrow(
        self, rule: Regrowth, needs_gradient: bool, seconds: float
    ) -> _StepResults:
        """Rounds of steps that each end with a new mask, and then the steps that are left."""
        graph, linear = self._graph, self._linear
        assert isinstance(linear, DynamicLinear)
        if not rule.updates:
            graph.host_output("regrown", partial(rule.history, []))
            return self.train(rule.steps)
        with graph.repeat(rule.updates):
            grad_y = self.train(rule.every).grad_y
            with graph.scope("regrow"):
                shown = [kernels.matmul(graph, grad_y.T, self._x)] if needs_gradient else []
                changes = linear.layer.remask(
                    linear.buckets,
                    rule,
                    carried=[self._velocity],
                    shown=shown,
                    seconds=seconds,
                    called=rule.mask_called,
                )
        graph.host_output("regrown", rule.history, changes)
        done = rule.updates * rule.every
        return self.train(rule.steps - done, first_step=done)


def _update(graph: Graph, x: Tensor, y: Tensor, *, decay: float, scale: float) -> None:
    """Make `x` into `x - decay * x + scale * y`. That form has a codelet only in half."""
    if x.dtype == np.float16:
        kernels.scaled_add(graph, x, y, a=decay, b=scale)
    else:
        kernels.scaled_add(graph, x, y, a=1 - decay, b=scale, form="ax+by")
