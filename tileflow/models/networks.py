"""What imported and built-in networks share: their types, inputs, weights and some layers."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tileflow import Graph, Tensor, TileflowError, kernels
from tileflow.graph.host_work import Preparation
from tileflow.models import inputs
from tileflow.models.constants import Constant
from tileflow.models.optimisers import add_scaled
from tileflow.models.options import Options
from tileflow.models.orders import StorageOrder
from tileflow.models.pruning import Pruned, pruned


@dataclass(frozen=True)
class TrainedWeight:
    name: str
    tensor: Tensor
    restore: Callable[[np.ndarray], np.ndarray]  # gives its values the shape that the model has
    is_statistic: bool  # a running mean or variance, which no gradient changes


class Network:
    """Adds layers to a graph, each in the type that the options give it."""

    def __init__(self, graph: Graph, options: Options) -> None:
        self.graph, self.options = graph, options
        self.stage_chips = _stage_chips(graph, options.stages)
        self.batch = options.batch  # of a step, over all replicas and micro-batches
        self.batch_name: str | None = "batch"  # of that dimension in the outputs
        self._has_batched_input = False
        self.dtype = np.dtype(options.dtype)  # of the layer that is being added
        self.path = ""  # its scope
        graph.memory_proportion = options.memory_proportion
        patterns = [each.strip().lower() for each in (options.float32 or "").split("+")]
        self._is_matched = dict.fromkeys(filter(None, patterns), False)
        self.trained: list[TrainedWeight] = []
        self._weights: dict[tuple[Constant, np.dtype | None], Tensor] = {}
        self._pruned: dict[Any, Pruned] = {}
        self._counted: tuple[str, int] | None = None  # the first given stream, and its samples
        self._casts: dict[tuple[Tensor, np.dtype], Tensor] = {}

    @property
    def micro_batches(self) -> int:
        """Into how many parts the replicas and the accumulation cut a batch."""
        return self.graph.replicas.count * self.options.accumulate

    @property
    def micro_batch(self) -> int | None:
        """The samples that the network's layers see at once, unless the inputs decide that."""
        if self.batch and self.batch % self.micro_batches:
            raise TileflowError(
                f"a batch of {self.batch:,} cannot be cut into {self._cutting()}, which are equal; "
                f"give a batch= that is a multiple of {self.micro_batches:,}"
            )
        return self.batch and self.batch // self.micro_batches

    def _cutting(self) -> str:
        words, replicas = f"accumulate={self.options.accumulate}", self.graph.replicas.count
        if replicas == 1:
            return f"{words} micro-batches"
        return f"{words} micro-batches on each of {replicas} replicas (ipus / stages)"

    @contextmanager
    def layer(self, scope: str, operator: str = "") -> Iterator[None]:
        """A scope within the present one. `operator` is ONNX's name for what is done in it."""
        outer_path, outer_dtype = self.path, self.dtype
        self.path = "/".join(filter(None, [outer_path, scope]))
        if self.is_kept_wide(self.path, operator):
            self.dtype = np.dtype(np.float32)
        try:
            with self.graph.scope(scope) if scope else nullcontext():
                yield
        finally:
            self.path, self.dtype = outer_path, outer_dtype

    def is_kept_wide(self, path: str, operator: str) -> bool:
        """A pattern matches an operator, or some whole parts of a path."""
        matching = [
            pattern
            for pattern in self._is_matched
            if fnmatchcase(f"/{path.lower()}/", f"*/{pattern.strip('/')}/*")
            or fnmatchcase(operator.lower(), pattern)
        ]
        self._is_matched |= dict.fromkeys(matching, True)
        return bool(matching)

    def require_whole_batch(self) -> None:
        """Refuse to cut up the inputs of a model that does not say where its samples are."""
        if self.micro_batches > 1:
            raise TileflowError(
                f"the model's inputs have no symbolic first dimension, so they cannot be cut into "
                f"{self._cutting()}; export it with a dynamic batch"
            )

    def finish(self, batch: int | None) -> None:
        """Refuse what is most likely a slip, such as a pattern that has matched nothing."""
        if not self._has_batched_input:
            self.require_whole_batch()
        for pattern, is_matched in self._is_matched.items():
            if not is_matched:
                raise TileflowError(
                    f"float32={pattern} matches no scope or operator of the network"
                )
        self.graph.samples = batch * self.options.steps if batch else None

    @property
    def partials(self) -> DTypeLike:
        return self.dtype if self.dtype == np.float32 else self.options.partials or self.dtype

    def held_type(self, dtype: np.dtype) -> np.dtype:
        """What values of some type become in this layer."""
        if dtype.kind == "b":
            return dtype
        return np.dtype(np.int32) if dtype.kind in "iu" else self.dtype

    def input(
        self,
        name: str,
        given: np.ndarray | None,
        shape: tuple[int, ...],
        dtype: DTypeLike,
        *,
        limit: int | None = None,
        classes: int | None = None,
        is_batched: bool = True,
    ) -> Tensor:
        """An input, which is random if it is not given. Indices must be below their `limit`.

        `shape` is that of one micro-batch. `classes` bounds only random values, as labels need.
        """
        graph, options, dtype = self.graph, self.options, np.dtype(dtype)
        self._has_batched_input |= is_batched
        graph.expect(math.prod(shape) * dtype.itemsize)
        whole = (shape[0] * self.micro_batches, *shape[1:]) if is_batched else shape
        if given is None:
            values = inputs.random_input(name, whole, dtype, graph.seed, limit or classes)
        else:
            if is_batched and options.is_training:
                self._check_count(name, len(given))
            elif is_batched:
                given = inputs.with_batch(name, given, whole[0])
            values = inputs.checked(name, given, dtype, limit)
        is_looped = options.is_training or options.accumulate > 1
        if is_batched and is_looped:
            return self._stream(name, values, shape, limit)
        return graph.input(name, values, resident=is_looped, split=is_batched)

    def _stream(
        self, name: str, samples: Constant, shape: tuple[int, ...], limit: int | None
    ) -> Tensor:
        """The host streams the samples in order, and starts again when they run out."""
        graph, options = self.graph, self.options
        turns = options.steps * options.accumulate
        batches = inputs.Batches(
            name, (turns, shape[0] * graph.replicas.count, *shape[1:]), samples.dtype, limit
        )
        tensor = graph.stream(f"{name} (streamed)", batches.cycled(samples), split=True)
        graph.preparations.append(Preparation(batches.anew, {name: None}, {name: tensor.name}))
        return tensor

    def _check_count(self, name: str, count: int) -> None:
        """Streams of different lengths would pair the wrong samples once one of them ran out."""
        self._counted = self._counted or (name, count)
        first, expected = self._counted
        if count != expected:
            raise TileflowError(f"{first} has {expected:,} samples, but {name} has {count:,}")

    def weight(self, name: str, values: Constant) -> Tensor:
        """A constant, resident on the tiles. It is there once for each type that it is used in.

        It is stored with its axes as they are first wanted, and any transpose is a view of that.
        A weight that is trained is there only once, and is cast for its other uses.
        """
        (original, axes), dtype = values.origin, self.held_type(values.dtype)
        training = original.training if self.options.is_training else None
        if training and training.is_statistic:  # as PopTorch keeps it, since its steps are small
            dtype = np.dtype(np.float32)
        key = original, None if training else dtype
        if key not in self._weights:
            stored = self.graph.input(name, values.as_held(name, dtype), resident=True)
            self.graph.freeze(stored)  # it may be transposed, folded or pruned
            self._weights[key] = stored.transpose(*np.argsort(axes))
            if training:
                restore = partial(_restored, np.argsort(axes), training.restore)
                self.trained.append(
                    TrainedWeight(training.name, stored, restore, training.is_statistic)
                )
        is_cast = training and not training.is_statistic
        held = self.typed(self._weights[key]) if is_cast else self._weights[key]
        return held.transpose(*axes)

    def typed(self, x: Tensor) -> Tensor:
        """A tensor in the type that this layer works in."""
        key = x, self.held_type(x.dtype)
        if x.dtype == key[1]:
            return x
        if key not in self._casts:
            order = StorageOrder(x)
            self._casts[key] = order.restored(kernels.cast(self.graph, order.stored(x), key[1]))
        return self._casts[key]

    def gelu(self, x: Tensor, approximate: str) -> Tensor:
        form: Any = "tanh" if self.options.gelu == "tanh" else approximate
        return kernels.gelu(self.graph, self.typed(x), approximate=form)

    def batch_norm(
        self,
        x: Tensor,
        gamma: Tensor,
        beta: Tensor,
        running: list[Tensor],
        epsilon: float,
        decay: float,
    ) -> Tensor:
        """In training, by the batch's statistics. The `running` mean and variance follow them."""
        y, mean, variance = kernels.batch_statistics_norm(
            self.graph, x, gamma, beta, epsilon=epsilon
        )
        count = x.size // x.shape[-1]
        unbiased = count / max(count - 1, 1)
        add_scaled(self.graph, running[0], mean, a=decay, b=1 - decay)
        add_scaled(self.graph, running[1], variance, a=decay, b=(1 - decay) * unbiased)
        return y

    def linear(self, x: Tensor, name: str, weights: Constant) -> Tensor:
        """`x @ weights`, for weights [in, out]. They are pruned if the options say so."""
        x = self.typed(x)
        if self.options.density == 1:
            return kernels.product(
                self.graph, x, self.weight(name, weights), partials=self.partials
            )
        options, (ins, outs) = self.options, weights.shape
        if weights.origin not in self._pruned:
            self._pruned[weights.origin] = pruned(
                weights, options.block, options.density, self.graph.seed
            )
        layer = self._pruned[weights.origin]
        w, rows = self.weight(name, layer.blocks), x.reshape(-1, ins)
        how: dict[str, Any] = {"partials": self.partials, "gradw_method": options.gradw_method}
        out = kernels.sparse_matmul(self.graph, w, rows, layer.mask, width=outs, **how)
        return out.reshape(*x.shape[:-1], outs)


def _stage_chips(graph: Graph, stages: int) -> list[tuple[int, ...]]:
    """Divide a graph's chips among replicas and stages, and return those of the first's stages."""
    chips = len(graph.chips)
    if chips % stages:
        raise TileflowError(f"ipus={chips} cannot be divided among stages={stages}")
    if graph.settings["parallel"] == "data":
        graph.replicate(chips // stages, stages)
    width = len(graph.chips) // stages
    return [graph.chips[k * width : (k + 1) * width] for k in range(stages)]


def _restored(axes: Any, restore: Callable[..., np.ndarray], stored: np.ndarray) -> np.ndarray:
    return restore(stored.transpose(axes))
