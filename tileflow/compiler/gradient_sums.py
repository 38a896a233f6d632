"""The gradient of each variable, summed from what the operations that read its views contribute."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from tileflow.graph.mappings import Variable
from tileflow.graph.programs import Program
from tileflow.graph.tensors import Tensor, is_whole, tensor_of

Receiver = Callable[[Tensor, Tensor], None]  # takes a view, and a term of that view's gradient


class GradientSums:
    """A sum has its variable's shape. A variable without one has a gradient of zero.

    The first contribution is kept as it is, so it may be another variable's gradient too. A sum is
    therefore changed in place only if it is a *buffer*: a tensor made here, that nobody has seen.
    """

    def __init__(self, program: Program, receivers: Mapping[Variable, Receiver]) -> None:
        """The variables that have a receiver get no sum here."""
        self._program, self._receivers = program, receivers
        self._sums: dict[Variable, Tensor] = {}
        self._buffered: set[Variable] = set()

    def __contains__(self, variable: Variable) -> bool:
        return variable in self._sums

    def of(self, view: Tensor) -> Tensor:
        """The gradient of a view, as it now stands."""
        variable = view.variable
        if variable in self._sums and (order := _WholeOrder.of(view)):
            gradient = order.to_view(self._sums[variable])
        else:
            gradient = _same_view(view, self._buffer(variable))
        self._buffered.discard(variable)
        return gradient

    def add(self, view: Tensor, contribution: Tensor) -> None:
        variable, contribution = view.variable, _unlabelled(contribution)
        order, receive = _WholeOrder.of(view), self._receivers.get(variable)
        if receive and order:
            receive(tensor_of(variable), order.to_variable(contribution))
        elif receive:
            receive(view, contribution)
        elif order:
            whole = order.to_variable(contribution)
            self._sums[variable] = self._sums[variable] + whole if variable in self else whole
            self._buffered.discard(variable)
        else:
            part = _same_view(view, self._buffer(variable))
            part += contribution

    def clear(self, view: Tensor) -> None:
        """Make a view's gradient zero, as it is before the view is overwritten."""
        if _WholeOrder.of(view):
            self._sums.pop(view.variable, None)
            self._buffered.discard(view.variable)
        else:
            _same_view(view, self._buffer(view.variable))[...] = 0

    def _buffer(self, variable: Variable) -> Tensor:
        if variable not in self._buffered:
            buffer = self._program.clone(f"{variable.name} gradient", tensor_of(variable))
            buffer[...] = self._sums.get(variable, 0)
            self._sums[variable] = buffer
            self._buffered.add(variable)
        return self._sums[variable]


class _WholeOrder:
    """How a view that shows every element of its variable has reversed and reordered the axes."""

    def __init__(self, view: Tensor) -> None:
        self._flips = tuple(slice(None, None, -1 if step < 0 else 1) for step in view.strides)
        self._axes = np.argsort(-np.abs(view.strides), kind="stable")
        self._stored = view[self._flips].transpose(*self._axes)

    @staticmethod
    def of(view: Tensor) -> "_WholeOrder | None":
        order = _WholeOrder(view)
        return order if is_whole(order._stored) else None

    def to_variable(self, like_view: Tensor) -> Tensor:
        return like_view[self._flips].transpose(*self._axes).reshape(self._stored.variable.shape)

    def to_view(self, like_variable: Tensor) -> Tensor:
        stored = like_variable.reshape(self._stored.shape)
        return stored.transpose(*np.argsort(self._axes))[self._flips]


def _same_view(view: Tensor, buffer: Tensor) -> Tensor:
    return Tensor(buffer.variable, view.shape, view.strides, view.offset)


def _unlabelled(tensor: Tensor) -> Tensor:
    return replace(tensor, dims=None, coords={}, attrs={})
