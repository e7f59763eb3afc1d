"""Heads say what a network's output means: how to read values from it, choose actions by it and train it."""
