"""Holds the tasks on two variables, with their SCMs, CPDs and methods."""
