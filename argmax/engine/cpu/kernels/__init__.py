"""The CPU's kernels, as generators of LLVM code for exact shapes."""
