"""Products with a static block-sparse matrix."""
