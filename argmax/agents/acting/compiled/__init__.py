"""Acting as routines, which run in one native call or CUDA graph with the network and the storing of steps."""
