"""Holds the ground truths: the structural causal models (SCMs) that generate the data."""
