"""PopSparse's dynamic codelets for blocks of 4, 8 and 16."""
