"""Whole networks: ONNX files and built-in ones, turned into operations."""
