"""Storing transitions with each frame kept once, and drawing batches of stacks and n-step windows from them."""
