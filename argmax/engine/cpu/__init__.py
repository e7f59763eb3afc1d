"""Runs a traced function's operations on the CPU, with kernels that LLVM compiles for their shapes and this CPU."""
