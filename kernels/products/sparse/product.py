"""What a sparse product means, however it is spread."""

from dataclasses import dataclass

import numpy as np

from tileflow import Backward, Operation, Replication, Result, Tensor
from tileflow.kernels.gradw.operation import Method
from tileflow.kernels.masks import FrozenMask, sparse_weights
from tileflow.kernels.products.sparse.candidates import Pins
from tileflow.kernels.products.sparse.gradients import sparse_gradients


@dataclass(frozen=True)
class SparseProduct(Operation):
    """The product of `s` with the matrix whose blocks are `w`, as `sparse_matmul` describes it."""

    mask: FrozenMask
    transposed: bool
    width: int
    partials: np.dtype
    pins: Pins
    gradw_method: Method = "auto"  # for the gradient of `w`

    def result(self, w: Tensor, s: Tensor) -> Result:
        return Result("product", (s.shape[0], self.width), s.dtype)

    def reference(self, w: np.ndarray, s: np.ndarray) -> np.ndarray:
        matrix = sparse_weights(w[0] if w.ndim == 4 else w, self.mask.array)
        matrix = matrix.T if self.transposed else matrix
        return np.asarray(matrix.tocsr()[: self.width, : s.shape[1]] @ s.T).T

    def gradient(self, backward: Backward) -> list[Tensor | None]:
        return sparse_gradients(self, backward)

    def replication(self, chips: int, w: Tensor, s: Tensor) -> Replication:
        return Replication(is_cut=(w.ndim == 4, True))
