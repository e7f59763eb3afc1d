"""Translates a PyTorch module into a graph, and writes weights back. Only `modules.py` imports without PyTorch."""
