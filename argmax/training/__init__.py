"""The training loop, and what surrounds it: evaluation, run folders, logs and checkpoints."""
