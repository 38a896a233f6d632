"""Grids of runs, and searches for the fastest one, which both resume."""
