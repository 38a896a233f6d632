"""The block transpose that feeds the AMP unit, as PopLibs' BlockTransposeGradW does it."""

from tileflow.kernels.transpose.arithmetic import Block, depth
from tileflow.kernels.transpose.operation import block_transpose

__all__ = ["Block", "block_transpose", "depth"]
