"""Checks of your own parts, to call from your own tests."""

from argmax.testing.checking import check

__all__ = ["check"]
