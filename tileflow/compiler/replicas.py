"""One chip's part of an operand, when equal chips each take a part of its first axis."""

import math
from dataclasses import replace

from tileflow.graph.mappings import Variable
from tileflow.graph.tensors import Tensor


def can_be_cut(tensor: Tensor, chips: int) -> bool:
    """Whether equal parts of a tensor's first axis lie alike in equal parts of its variable."""
    if not tensor.shape or not tensor.size or tensor.shape[0] % chips:
        return False
    part_size, left_over = divmod(tensor.variable.size, chips)
    shape = tensor.shape[0] // chips, *tensor.shape[1:]
    reaches = [(size - 1) * stride for size, stride in zip(shape, tensor.strides, strict=True)]
    last_index = tensor.offset + sum(reach for reach in reaches if reach > 0)
    parts_line_up = shape[0] * tensor.strides[0] == part_size
    return not left_over and parts_line_up and last_index < part_size


def first_parts(operands: list[Tensor], is_cut: tuple[bool, ...], chips: int) -> list[Tensor]:
    """The operands as the first chip sees them. Those that are not cut stay whole."""
    parts: dict[Variable, Variable] = {}
    seen = []
    for operand, cut in zip(operands, is_cut, strict=True):
        if cut:
            part = parts.setdefault(operand.variable, _first_part(operand.variable, chips))
            shape = operand.shape[0] // chips, *operand.shape[1:]
            operand = Tensor(part, shape, operand.strides, operand.offset)
        seen.append(operand)
    return seen


def _first_part(variable: Variable, chips: int) -> Variable:
    rows, *rest = variable.shape
    shape = (rows // chips, *rest) if rows % chips == 0 else (math.prod(variable.shape) // chips,)
    return replace(variable, shape=shape)


def stacked(operands: list[Tensor], count: int) -> list[Tensor]:
    """The opposite: the operands of so many replicas, along a new first axis."""
    variables = {
        x.variable: replace(x.variable, shape=(count, *x.variable.shape)) for x in operands
    }
    return [
        Tensor(variables[x.variable], (count, *x.shape), (x.variable.size, *x.strides), x.offset)
        for x in operands
    ]


def copy_for_each_chip(variable: Variable, chips: tuple[int, ...]) -> Variable:
    """A variable that holds an input once for each chip, as data-parallel replicas hold weights."""
    shape = len(chips), *variable.shape
    return Variable(variable.name, shape, variable.dtype, variable.graph, chips)
