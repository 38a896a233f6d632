"""The block transpose that feeds the AMP unit, as PopLibs' BlockTransposeGradW does it."""

from tileflow.kernels.transpose.operation import Block, block_transpose, depth

__all__ = ["Block", "block_transpose", "depth"]
