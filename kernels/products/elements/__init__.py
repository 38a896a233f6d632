"""Unstructured sparse products, in which every non-zero weight stands alone."""
