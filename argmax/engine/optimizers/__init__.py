"""The optimizers, both as a step in plain Chainer and as operations that are fused into a plan."""
