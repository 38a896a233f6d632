"""From one micro-batch's statements to a loop over micro-batches, on one chip or in a pipeline.

1. `passes` finds where the forward pass can be cut, and how many bytes that concerns.
2. `balancing` cuts it into stages.
3. `recomputation` drops some of each stage's activations, and computes them again on the way back.
4. `phases` runs the stages side by side, and `moves` has the operations that carry their tensors.
"""
