"""Environments that come as a vector, and so are stepped and read in whole arrays."""
