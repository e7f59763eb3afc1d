"""Finds mistakes early: in a config or the code that it names before the first step, and in a user's own loop."""
