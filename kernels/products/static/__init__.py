"""The forward product of a sparse layer, as PopSparse runs it for a static pattern."""
