"""Kernels for the neural learners of graphs."""
