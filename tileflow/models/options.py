"""The parameters of every network."""

from dataclasses import dataclass, fields
from typing import Annotated, Literal

from tileflow import TileflowError
from tileflow.compiler.pipelines.recomputation import Recompute
from tileflow.kernels.arguments import Dtype
from tileflow.kernels.masks import SparseBlock
from tileflow.parameters import Count, Fraction, Range


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    loss: Literal["cross-entropy", "mse"] = "cross-entropy"
    optimizer: Literal["sgd", "adam"] = "sgd"
    learning_rate: Annotated[float, Range(0, 1000)] = 0.01
    momentum: Fraction = 0.0
    steps: Annotated[int, Range(1, 50_000)] = 1  # one tile holds all their losses
    recompute: Recompute = "auto"
    loss_scale: Annotated[float, Range(2**-10, 2**24)] = 1.0
    accumulators: Dtype | None = None  # by default the type of each weight
    state: Dtype = "float32"  # of the momentum, or of Adam's first moment
    gradw_method: Literal["auto", "vector", "amp"] = "auto"
    keep_weights: bool = False
    keep_outputs: bool = True  # the model's own, of the last micro-batch


@dataclass(frozen=True, kw_only=True)
class Options(TrainingOptions):
    mode: Literal["infer", "train"] = "infer"
    batch: Count | None = None
    accumulate: Annotated[int, Range(1, 2**14)] = 1
    stages: Annotated[int, Range(1, 64)] = 1
    split: str | None = None  # the scope at which each stage after the first begins, joined by +
    dtype: Dtype = "float16"
    partials: Dtype | None = None
    float32: str | None = None  # patterns of scopes or operators, joined by +
    gelu: Literal["model", "tanh"] = "model"
    density: Fraction = 1.0
    block: SparseBlock = 16
    memory_proportion: Fraction | None = None

    def __post_init__(self) -> None:
        if self.dtype == "float32" and self.partials == "float16":
            raise TileflowError("dtype=float32 needs float32 partials")
        changed = [x.name for x in fields(TrainingOptions) if getattr(self, x.name) != x.default]
        if changed and not self.is_training:
            raise TileflowError(f"{changed[0]} is a parameter of training, so add mode=train")
        if self.momentum and self.optimizer == "adam":
            raise TileflowError("momentum is for optimizer=sgd; Adam's are 0.9 and 0.999")

    @property
    def is_training(self) -> bool:
        return self.mode == "train"
