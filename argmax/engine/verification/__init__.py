"""Checks that a compiled plan, or a recorded CUDA graph, computes what eager Chainer does."""
