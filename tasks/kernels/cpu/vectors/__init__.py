"""Provides SIMD vectors, and the arrays and factorisations that kernels build from them."""
