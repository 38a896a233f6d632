"""Sums across tiles and chips: `sum`, the collectives, and the sum of partial results."""
