"""Checks of your own code that a config names, such as a network or a loss, to call from your own tests."""

from argmax.testing.checking import check

__all__ = ["check"]
