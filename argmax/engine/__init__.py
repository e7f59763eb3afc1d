"""Compiles Chainer functions into fast kernels for a CPU or a GPU. Knows nothing of reinforcement learning."""
