"""Dropout, on the tile's own generators or with a mask that is the same on any machine."""
