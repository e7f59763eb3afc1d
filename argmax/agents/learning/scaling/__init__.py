"""Keeps the numbers that a network learns from near 1, when the units of observations or rewards change."""
