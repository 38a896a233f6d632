"""ONNX's operators, each as calls of kernels. To add one, write a function with `@operator`."""

from tileflow.models.operators import arithmetic, images, moves, statistics  # noqa: F401
from tileflow.models.operators.calls import OPERATORS, NodeCall

__all__ = ["OPERATORS", "NodeCall"]
