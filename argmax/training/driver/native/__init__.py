"""The native step: all the work between two steps of the environments, in one native call or CUDA graph."""
