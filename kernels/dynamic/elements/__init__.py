"""PopSparse's codelets for weights whose blocks are single elements.

Their dense operands are [features, z], and their partial sums are always floats.
"""
