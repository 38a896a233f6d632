"""Depthwise convolution and its gradients, by vertical multiply-accumulate or by SLIC."""
