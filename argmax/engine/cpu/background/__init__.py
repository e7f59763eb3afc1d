"""Speeds up convolutions over game frames, most of whose pixels are background.

A convolution is linear: convolve the background once, and add what the few other pixels contribute. Any background
gives the right result, so each is guessed from the batch at hand, and nothing is kept between calls. Where too many
pixels differ from it, the dense kernels run.
"""

from argmax.engine.cpu.background.rewriting import ConvolveOverBackground, FindBackground, with_backgrounds

__all__ = ["ConvolveOverBackground", "FindBackground", "with_backgrounds"]
