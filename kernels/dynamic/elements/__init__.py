"""PopSparse's dynamic codelets for single elements."""
