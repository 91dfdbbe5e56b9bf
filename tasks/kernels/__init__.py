"""Holds the compiled inner loops: Numba kernels for the CPU, and Triton kernels for the GPU."""
