"""Runs plans on an NVIDIA GPU, through CuPy. Only `discovery` can be imported without it."""
