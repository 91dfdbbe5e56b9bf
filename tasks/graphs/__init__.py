"""These tasks learn a causal graph over many variables."""
