"""Runs plans on an NVIDIA GPU, through CuPy. `discovery`, which looks for a GPU, can be imported without CuPy."""
