"""Turns a plan into commands for a GPU, and works out their memory. None of this needs CuPy or a card."""
