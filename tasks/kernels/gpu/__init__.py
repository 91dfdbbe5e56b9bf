"""Holds what only a GPU uses: Triton kernels, and CUDA graphs."""
