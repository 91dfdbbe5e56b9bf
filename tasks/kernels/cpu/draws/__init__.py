"""Kernels that draw random numbers, tables and episodes."""
