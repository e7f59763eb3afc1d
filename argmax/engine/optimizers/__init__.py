"""The optimizers, both as a step in eager Chainer and as operations that are fused into the compiled update."""
