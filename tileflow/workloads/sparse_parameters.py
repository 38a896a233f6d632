"""The parameters that `gradw`, `spmm` and `train-step` share, each with its meaning."""

from typing import Annotated, Any

from tileflow.kernels.arguments import Dtype
from tileflow.kernels.dynamic.layer import Oversize
from tileflow.kernels.gradw.operation import Parallel
from tileflow.kernels.masks import SparseBlock
from tileflow.parameters import Count, File, Fraction, Meaning
from tileflow.workloads.patterns import Level
from tileflow.workloads.planners import Planner, SparsePartition
from tileflow.workloads.random_masks import Structure

Rows = Annotated[
    Count | None, Meaning("The layer's output features.", default="from the inputs, else 1024")
]
Cols = Annotated[
    Count | None, Meaning("The layer's input features.", default="from the inputs, else 1024")
]
Batch = Annotated[
    Count | None,
    Meaning("The samples, on all the chips together.", default="from the inputs, else 64"),
]
Density = Annotated[
    Fraction | None,
    Meaning(
        "The share of blocks in a random mask, or to keep of a pattern or of given weights.",
        default="0.1 for a random mask",
    ),
]
MaskStructure = Annotated[
    Structure | None,
    Meaning(
        "Where a random mask has its blocks. `banded` keeps those nearest the diagonal, and "
        "`powerlaw` fills the k-th row in proportion to 1/k.",
        default="`uniform`",
    ),
]
Pattern = Annotated[
    File | None, Meaning("A file with a sparse matrix, which gives the mask.", default="none")
]
PatternLevel = Annotated[
    Level | None, Meaning("Whether the pattern lists elements or blocks.", default="from the file")
]
Block = Annotated[
    SparseBlock, Meaning("The side of a block. With 1, the mask keeps single elements.")
]
LayerDtype = Annotated[Dtype, Meaning("The type of the operands and the result.")]
Partials = Annotated[
    Dtype | None,
    Meaning(
        "The type of the sums between slices.",
        default="as `dtype`, or `float32` for `planner=dynamic` and for GradW with `block=1`",
    ),
]
BatchSplit = Annotated[
    Count | None,
    Meaning(
        "The slices of the batch that a tile takes in turn. GradW rounds after each, so "
        "this changes its bits.",
        default="fewest that fit",
    ),
]
BatchParallel = Annotated[
    Parallel,
    Meaning("The shares of the batch that go to different tiles. GradW then sums their results."),
]
LayerPartition = Annotated[
    SparsePartition | None,
    Meaning(
        "A runs of rows in each of B bands of columns. With `planner=dynamic`, the parts of "
        "the rows, the columns and the batch.",
        default="fastest by estimate",
    ),
]
LayerPlanner = Annotated[
    Planner,
    Meaning(
        "Whose program runs: tileflow's own, PopSparse's `static` product, which is forward "
        "only, or its `dynamic` layer, whose mask is data."
    ),
]
BucketRoom = Annotated[
    Oversize | None,
    Meaning(
        "With `planner=dynamic`, a bucket's room beyond an even share of the blocks, as a "
        "fraction of that.",
        default="0.3",
    ),
]
Mask = Annotated[
    Any,
    Meaning("Booleans [rows/block, cols/block], rounded up, which are true where a block is kept."),
]
