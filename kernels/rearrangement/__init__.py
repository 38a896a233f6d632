"""Rearrangement: a copy as exchanges of whole blocks and PopLibs' transposes within the tiles.

`graph.copy` comes here for its candidates, and for its steps unless a plain copy is the best.
"""

from tileflow.kernels.rearrangement.operation import candidates, emit, lies_across

__all__ = ["candidates", "emit", "lies_across"]
