"""Checks of your own plugs, such as a network or a loss, to call from your own tests."""

from argmax.testing.checking import check

__all__ = ["check"]
