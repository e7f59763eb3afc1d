"""Runs Chainer functions fast: devices, tracing, the plan and its kernels. Knows nothing of reinforcement learning."""
