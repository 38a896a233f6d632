"""Sums across tiles and chips: `sum`, the collectives, and the sum of partial results."""

from tileflow.kernels.reduction.arithmetic import SUM as SUM
from tileflow.kernels.reduction.stages import stage_count as stage_count
from tileflow.kernels.reduction.stages import stage_depths as stage_depths
