"""Prediction in an environment that was never seen."""
