"""The first pass as CUDA kernels."""
