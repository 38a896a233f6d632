"""Indexing: operations that pick, join and repeat elements, and leave their bits untouched.

- `kernels`: the public functions, which check their arguments.
- `gather`, `partitions`: the embedding lookup, and the ways to cut it among the tiles.
- `multi_slice`, `costs`: the codelet that looks rows up, and its slots.
- `offsets`: the codelets that check indices, and turn them into numbers of rows.
- `elements`: the gathers of single elements and of tuples of indices.
- `joining`, `padding`: concatenation, and padding with broadcasting.
- `copying`: their codelets.
- `gradients`: the gradients of all these.
- `scatter`, `multi_update`: the scatter-add that a lookup's gradient needs, and its codelet.
"""
