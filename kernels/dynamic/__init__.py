"""A sparse layer as PopSparse runs it when the pattern is data.

These words are used throughout:

- The weights are [X, Y] and the batch is Z. A *partition* cuts each of the three, and has a tile
  for every combination of their parts.
- A *region* is one part of X by one part of Y. It has a tile for each part of Z.
- A *bucket* is a tile's fixed room for blocks, and for the *meta-info* that says where they belong.
- A *sub-group* is some blocks of one region in one bucket, under that region's *id*.
- A block *spills* if it does not fit its own bucket, and is put in another.
- In *distribution*, each tile works through the buckets of its own region. In *propagation*, the
  buckets travel from tile to tile, so that spilled blocks reach theirs.
"""
