"""These kernels draw random numbers, tables and episodes."""
