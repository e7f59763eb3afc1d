"""The replay buffer: it stores steps with each frame kept once, and samples batches with n-step returns."""
