"""What a sparse product means, however it is spread."""

from dataclasses import dataclass

import numpy as np

from tileflow import Operation, Replication, Result, Tensor
from tileflow.kernels.masks import FrozenMask, sparse_weights
from tileflow.kernels.products.sparse.candidates import Pins


@dataclass(frozen=True)
class SparseProduct(Operation):
    """The product of `s` with the matrix whose blocks are `w`, as `sparse_matmul` describes it."""

    mask: FrozenMask
    transposed: bool
    width: int
    partials: np.dtype
    pins: Pins

    def result(self, w: Tensor, s: Tensor) -> Result:
        return Result("product", (s.shape[0], self.width), s.dtype)

    def reference(self, w: np.ndarray, s: np.ndarray) -> np.ndarray:
        matrix = sparse_weights(w[0] if w.ndim == 4 else w, self.mask.array)
        matrix = matrix.T if self.transposed else matrix
        return np.asarray(matrix.tocsr()[: self.width, : s.shape[1]] @ s.T).T

    def replication(self, chips: int, w: Tensor, s: Tensor) -> Replication:
        return Replication(is_cut=(w.ndim == 4, True))
