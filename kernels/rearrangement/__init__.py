"""Rearrangement: a copy as exchanges of whole blocks and PopLibs' transposes within the tiles.

`graph.copy` comes here for its candidates, and for its steps unless a plain copy is the best.
The modules are best read in this order:

- `routes`: the ways in which a copy can go, and the words for them.
- `operation`: the candidates, one for each route, and the steps of the chosen one.
- `sides`: which copies are worth a look, and in what shape.
- `blocks` and `arrangements`: which boxes of a tensor each tile has, and how they lie in memory.
- `moves` and `estimates`: the estimated cost of one plain copy, and of a whole route.
- `arithmetic` and `costs`: the codelet that transposes, and its slots.
"""

from tileflow.kernels.rearrangement.operation import candidates, emit, readable_beside

__all__ = ["candidates", "emit", "readable_beside"]
