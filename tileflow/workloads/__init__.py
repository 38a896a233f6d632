"""Workloads: parameters, input files and labels, turned into operations."""
