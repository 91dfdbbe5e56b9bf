"""Kernels that adapt tables of logits within an episode."""
