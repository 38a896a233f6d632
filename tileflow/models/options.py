"""The parameters of every network."""

from dataclasses import dataclass, fields
from typing import Annotated, Literal

from tileflow import TileflowError
from tileflow.compiler.pipelines.recomputation import Recompute
from tileflow.kernels.arguments import Dtype
from tileflow.kernels.masks import SparseBlock
from tileflow.parameters import Count, Fraction, Meaning, Range


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    loss: Annotated[
        Literal["cross-entropy", "mse"],
        Meaning("The mean loss of the first output against the input `labels`."),
    ] = "cross-entropy"
    optimizer: Annotated[
        Literal["sgd", "adam"], Meaning("Both are as in PyTorch, with its other defaults.")
    ] = "sgd"
    learning_rate: Annotated[float, Range(0, 1000), Meaning("The optimiser's step size.")] = 0.01
    momentum: Annotated[Fraction, Meaning("The momentum of `sgd`.")] = 0.0
    steps: Annotated[int, Range(1, 50_000), Meaning("Updates of the weights.")] = (
        1  # one tile holds all their losses
    )
    recompute: Annotated[
        Recompute,
        Meaning(
            "With `true`, the backward pass computes activations again from a few checkpoints. "
            "`auto` recomputes only as much as it needs in order to fit."
        ),
    ] = "auto"
    loss_scale: Annotated[
        float,
        Range(2**-10, 2**24),
        Meaning(
            "Multiplies the gradients, so that small ones survive in half. The update divides "
            "by it."
        ),
    ] = 1.0
    accumulators: Annotated[
        Dtype | None,
        Meaning(
            "The type in which the micro-batches' gradients are added up.", default="as each weight"
        ),
    ] = None
    state: Annotated[Dtype, Meaning("The type of the momentum, or of Adam's first moment.")] = (
        "float32"
    )
    gradw_method: Annotated[
        Literal["auto", "vector", "amp"],
        Meaning("The GradW method of the layers that `density` prunes."),
    ] = "auto"
    keep_weights: Annotated[bool, Meaning("Adds an output `trained.NAME` for each weight.")] = False
    keep_outputs: Annotated[
        bool,
        Meaning(
            "Keeps the model's own outputs, of the last micro-batch. With `false`, `loss` is "
            "the only output, which frees their memory."
        ),
    ] = True


@dataclass(frozen=True, kw_only=True)
class Options(TrainingOptions):
    mode: Annotated[
        Literal["infer", "train"],
        Meaning("`train` adds the backward pass, the update and the output `loss`."),
    ] = "infer"
    batch: Annotated[
        Count | None,
        Meaning(
            "The samples of one step, on all the chips together: micro-batch x `accumulate` x "
            "replicas.",
            default="from the inputs, else the fewest possible",
        ),
    ] = None
    accumulate: Annotated[
        int, Range(1, 2**14), Meaning("The micro-batches of each replica in a step.")
    ] = 1
    stages: Annotated[
        int,
        Range(1, 64),
        Meaning("The chips of one pipeline. There are `ipus / stages` replicas of it."),
    ] = 1
    split: Annotated[
        str | None,
        Meaning(
            "The scope at which each later stage begins, as in `layer.4+layer.8`.",
            default="balanced",
        ),
    ] = None
    dtype: Annotated[Dtype, Meaning("What every floating-point tensor becomes.")] = "float16"
    partials: Annotated[
        Dtype | None,
        Meaning("The type of the partial sums of products and convolutions.", default="as `dtype`"),
    ] = None
    float32: Annotated[
        str | None,
        Meaning(
            "Scopes or ONNX operators that stay in float32, as in `Softmax+layer.1*`.",
            default="none",
        ),
    ] = None
    gelu: Annotated[
        Literal["model", "tanh"],
        Meaning("`tanh` puts that faster form in the place of any GELU, as PopTorch and PopRT do."),
    ] = "model"
    density: Annotated[
        Fraction,
        Meaning(
            "Keeps this share of each linear layer's blocks, the strongest, and runs it sparse."
        ),
    ] = 1.0
    block: Annotated[SparseBlock, Meaning("The side of the blocks that `density` prunes.")] = 16
    memory_proportion: Annotated[
        Fraction | None,
        Meaning(
            "The share of a tile that one operation's temporaries may take.",
            default="chosen to fit",
        ),
    ] = None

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
