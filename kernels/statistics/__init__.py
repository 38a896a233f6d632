"""Reductions along any axes, and what is built on them: softmax and the norms."""
