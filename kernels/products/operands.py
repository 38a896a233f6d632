"""What dense and sparse products share about their operands."""

from typing import Any

from tileflow import Graph, Tensor, TileflowError
from tileflow.kernels.gradient_tensors import zero_gradient


def check_copy_for_each_chip(graph: Graph, weights: Tensor) -> None:
    chips = len(graph.chips)
    if weights.shape[0] != chips:
        raise TileflowError(f"the first axis of {weights!r} must be the {chips} chips")


def for_first_copy(graph: Graph, gradient: Tensor, copies: Tensor) -> Tensor:
    """The gradient of weights with a copy for each chip. A product's meaning reads only the first.

    The others get zeros, so the sum over the copies is the gradient of what they were copied from.
    """
    of_copies = zero_gradient(graph, copies)
    of_copies[0] = gradient
    return of_copies


def above_even_share(graph: Graph, operand: Tensor, held_bytes: Any) -> Any:
    """How far the bytes that a tile holds of an operand exceed an even share of it."""
    return held_bytes - operand.size * operand.dtype.itemsize / graph.target.total_tiles


def is_counted_as_placed_here(graph: Graph, operand: Tensor, is_pinned: bool) -> bool:
    """Whether an estimate of memory should assume that the product gives an operand its homes.

    Of equal layers, only the first is free to place its input, and yet all should choose alike.
    So wherever there is a choice, all of them assume it.
    """
    has_choice = not is_pinned and graph.settings["placement"] == "kernel"
    return has_choice or graph.may_place(operand)
