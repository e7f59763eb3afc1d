"""Finds mistakes early: in a config or a plug before the first step, and in a user's own loop as it runs."""
