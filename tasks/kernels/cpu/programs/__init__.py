"""Runs the programs into which users' CPDs are traced."""
