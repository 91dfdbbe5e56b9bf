"""Scaling laws are fitted to cells or to tables of runs, and then predict other sizes."""
