"""Fitting scaling laws, and judging which form the data support."""
