"""Working on a view in the order in which it is stored, which keeps a channels-last tensor so."""

import numpy as np

from tileflow import Tensor


class StorageOrder:
    """A view's axes, from the outermost of its variable to the innermost.

    Axes of size 1 stay in place.
    """

    def __init__(self, x: Tensor) -> None:
        order, is_long = np.arange(x.ndim), np.greater(x.shape, 1)
        order[is_long] = order[is_long][np.argsort(-np.abs(x.strides)[is_long], kind="stable")]
        self.axes: list[int] = order.tolist()

    def stored(self, x: Tensor) -> Tensor:
        """A tensor with the view's axes, transposed to this order."""
        return x.transpose(*self.axes)

    def restored(self, x: Tensor) -> Tensor:
        """The inverse of `stored`."""
        return x.transpose(*np.argsort(self.axes))
