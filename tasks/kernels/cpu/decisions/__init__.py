"""These kernels turn the episodes' evidence into a belief or a test's decision."""
