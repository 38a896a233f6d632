"""Dense matrix products, plain and batched."""
