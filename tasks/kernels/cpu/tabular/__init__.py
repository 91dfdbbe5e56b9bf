"""These kernels adapt tables of logits within an episode."""
