"""Turns a policy into a graph of a few operators, for any batch size, from which each format is written."""
