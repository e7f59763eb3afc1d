"""Runs a plan on the CPU, with kernels that LLVM compiles for the exact shapes and for this processor."""
