"""Runs Chainer links fast: devices, tracing, the plan and its kernels. Knows nothing of reinforcement learning."""
