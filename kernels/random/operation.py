"""The dropout kernel, and its operation."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np

from tileflow import (
    Backward,
    Choice,
    Graph,
    Occasion,
    Operation,
    Regions,
    Replication,
    Result,
    Tensor,
    TileflowError,
)
from tileflow.kernels.arguments import check_same_shape, check_tensors, floating
from tileflow.kernels.random import portable
from tileflow.kernels.random.arithmetic import (
    DROPOUT,
    RESTORE_SEED,
    SET_SEED,
    default_scale,
    threshold_of,
)
from tileflow.kernels.random.gradients import dropout_gradients
from tileflow.kernels.random.hardware import hardware_mask
from tileflow.kernels.rearrangement import readable_beside
from tileflow.kernels.scalars import Numbers, Scalar, checked_scalar, merged, separated
from tileflow.kernels.vectors import on_tiles_of
from tileflow.numerics import WORKERS
from tileflow.parameters import Fraction, Range, convert

Stream = Literal["hardware", "portable"]
Modifier = Annotated[int, Range(0, 2**32 - 1)]

GENERATOR_SIZE = 4  # in 32-bit words


def dropout(
    graph: Graph,
    x: Tensor,
    keep: Scalar,
    *,
    scale: Scalar | None = None,
    modifier: int | None = None,
    stream: Stream = "hardware",
    reference: Tensor | None = None,
) -> Tensor:
    """Keep each element with probability `keep` and multiply it by `scale` (1 / keep), or zero it.

    Both may be one-element tensors. If `keep` is the number 1, `x` is copied and not scaled.

    Without a `modifier`, the mask comes from the workers' running generators. With one, it is fixed
    by the graph's seed and the modifier, plus the iteration in a repeat. A hardware mask also
    follows the tile mapping of `reference` (by default `x`); a portable one follows only the
    elements' indices. So the same modifier and reference give a backward pass the forward mask.
    """
    numbers, scalars = separated(*_keep_and_scale(keep, scale, floating("dropout", x)))
    home = x if reference is None else reference
    check_tensors("dropout", home)
    check_same_shape(home, x)
    stream = convert("stream", stream, Stream)
    modifier = convert("modifier", modifier, Modifier | None)
    if stream == "hardware":
        operation = Dropout(numbers, modifier)
    else:
        if modifier is None:
            modifier = zlib.crc32(graph.next_name("dropout").encode())
        operation = Dropout(numbers, modifier, Portable(x.size, graph.chips))
    result: Tensor = graph.apply(operation, x, home, *scalars)
    return result.labelled_as(x)


def _keep_and_scale(keep: Any, scale: Any, dtype: np.dtype) -> list[Scalar]:
    """The checked arguments. The default scale for a tensor is left out, for the tile to find."""
    if isinstance(keep, Tensor):
        keep = checked_scalar("keep", keep, dtype)
    else:
        keep = convert("keep", keep, Fraction)
        scale = float(default_scale(keep)) if scale is None else scale
    return [keep] if scale is None else [keep, checked_scalar("scale", scale, dtype)]


@dataclass(frozen=True)
class Portable:
    """What a replica needs to tell its elements' indices in the whole tensor."""

    size: int
    chips: tuple[int, ...]


@dataclass(frozen=True)
class Dropout(Operation):
    """Its operands are x, the tensor whose mapping it follows, and any scalars that are tensors."""

    numbers: Numbers  # keep, and the scale unless the tile works that out
    modifier: int | None
    portable: Portable | None = None  # or None for a hardware mask

    @property
    def only_copies(self) -> bool:
        """If everything is kept, PopLibs copies, without scaling or drawing."""
        return self.numbers[0] == 1

    @property
    def uses_running_generators(self) -> bool:
        return self.modifier is None and not self.only_copies

    def result(self, x: Tensor, *others: Tensor) -> Result:
        return Result("dropout", x.shape, x.dtype)

    def gradient(self, backward: Backward) -> list[Tensor | None]:
        return dropout_gradients(self, backward)

    def replication(self, chips: int, x: Tensor, home: Tensor, *scalars: Tensor) -> Replication:
        return Replication(is_cut=(True, True, *(False for _ in scalars)))

    def emit(
        self, graph: Graph, choice: Choice, x: Tensor, home: Tensor, *scalars: Tensor
    ) -> Tensor:
        out = graph.clone("dropout", home, x.dtype)
        if not self.only_copies:
            x = readable_beside(graph, x, out)
        tile, fields = on_tiles_of(graph, out, out=out, x=x)
        if self.only_copies:
            graph.copy(x, out, out.name)
            return out
        fields |= zip(("keep", "scale"), merged(self.numbers, scalars), strict=False)
        if self.portable:
            fields |= self._portable_fields(graph, self.portable, fields["out"], len(tile))
        with self._seeded(graph, out.name, tile), graph.compute_set(out.name) as step:
            step.add(DROPOUT, tile, **fields)
        return out

    def _portable_fields(
        self, graph: Graph, whole: Portable, out: Regions, vertices: int
    ) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "seed": np.uint64(graph.seed),
            "modifier": self.modifier,
            "indices": portable.index_table(out),
        }
        if out.variable.size < whole.size:
            fields["part_starts"] = portable.part_starts(whole.chips, out.variable.size, vertices)
        return fields

    @contextmanager
    def _seeded(self, graph: Graph, name: str, tile: np.ndarray) -> Iterator[None]:
        """Around a hardware mask with a modifier: seed the generators, and then put them back."""
        if self.portable or self.modifier is None:
            yield
            return
        saved = graph.tensor(f"{name} generators", (len(tile), WORKERS, GENERATOR_SIZE), np.uint32)
        rows = saved.boxes(np.arange(len(tile))[:, None] * [1, 0, 0], [1, WORKERS, GENERATOR_SIZE])
        graph.map(rows, tile)
        with graph.compute_set(f"{name} (set seed)") as step:
            step.add(SET_SEED, tile, saved=rows, seed=np.uint64(graph.seed), modifier=self.modifier)
        yield
        with graph.compute_set(f"{name} (restore seed)") as step:
            step.add(RESTORE_SEED, tile, saved=rows)

    def reference_on(self, occasion: Occasion, *arrays: np.ndarray) -> np.ndarray:
        x, _, *scalars = arrays
        if self.only_copies or not x.size:
            return x
        keep, *given_scale = merged(self.numbers, scalars)
        if self.numbers[0] is None:
            _check_exact(keep, occasion.operands[2])
        scale = given_scale[0] if given_scale else default_scale(keep)
        return np.where(self._mask(occasion, float(keep)), x * scale, 0)

    def _mask(self, occasion: Occasion, keep: float) -> np.ndarray:
        """The mask that a run has on this occasion."""
        if self.modifier is None:
            _check_generators_are_known(occasion)
        if self.portable is None or self.modifier is None:
            return hardware_mask(occasion, keep, self.modifier)
        if any(each.uses_running_generators for each in _dropouts(occasion.graph)):
            hardware_mask(occasion, keep, None)  # the codelet draws a mask that it does not use
        index = np.arange(occasion.result.size)
        modifier = self.modifier + occasion.iteration
        is_kept = portable.is_kept(index, occasion.graph.seed, modifier, threshold_of(keep))
        return is_kept.reshape(occasion.result.shape)


def _dropouts(graph: Graph) -> list[Dropout]:
    operations = (getattr(each.action, "operation", None) for each in graph.operations)
    return [operation for operation in operations if isinstance(operation, Dropout)]


def _check_exact(keep: np.ndarray, tensor: Tensor) -> None:
    if keep.astype(tensor.dtype) != keep:
        raise TileflowError(
            "the mask of a dropout cannot be known without a run, since its keep, "
            f"{tensor.name!r}, is rounded on the tiles: give keep as a number, an input or a stream"
        )


def _check_generators_are_known(occasion: Occasion) -> None:
    """Refuse a mask from running generators if anything but dropouts may have drawn from them."""
    graph = occasion.graph
    if graph.settings["rounding"] == "stochastic":
        cause = "stochastic rounding draws"
    elif _follows_compute_set(graph.statements, occasion.result):
        cause = "a compute set before it may draw"
    else:
        return
    raise TileflowError(
        f"the mask of {occasion.result.name!r} cannot be known without a run, since {cause} from "
        'the same generators: give the dropout a modifier, or stream="portable"'
    )


def _follows_compute_set(statements: Sequence[Any], result: Tensor) -> bool:
    """Whether a user's compute set comes before the operation with this result, or in its loop."""
    for statement in statements:
        actions = [each.action for each in statement.walk()]
        if any(hasattr(action, "tensor_fields") for action in actions):
            return True
        if any(getattr(action, "result", None) is result for action in actions):
            break
    return False
