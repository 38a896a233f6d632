"""The old home of `reduction.costs`."""

from tileflow.kernels.reduction.costs import GROUP_BYTES as GROUP_BYTES
from tileflow.kernels.reduction.costs import REDUCE_ADD as REDUCE_ADD
