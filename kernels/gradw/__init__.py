"""GradW: the weight gradient of a block-sparse layer, which is the kept blocks of `q.T @ s`.

These words are used throughout:

- A *panel* is the columns of `q` or `s` that belong to one block row or block column.
- A *grain* is the rows of the batch that a codelet takes at once, and that cannot be cut apart.
- A *replica* is a set of chips that computes every block from its own part of the batch. Under
  `parallel="data"` each chip is one, and otherwise all the chips together are one.
- A *share* is a part of a replica's batch that has tiles of its own. Shares run side by side.
- A *slice* is a part of a share. A share's tiles take its slices one after another.

Blocks of one element have another codelet, and their own spreading in `elements/`.
"""
