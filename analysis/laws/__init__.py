"""Scaling laws: resampling, the censored likelihood, rival forms, and verdicts."""
