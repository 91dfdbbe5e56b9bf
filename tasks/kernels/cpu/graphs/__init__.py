"""These kernels serve the neural learners of graphs."""
