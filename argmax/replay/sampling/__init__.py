"""Samples batches from a replay, uniformly or by priority, with the same code on the CPU and on a GPU."""
