"""Holds the direction task's methods, which score the two hypotheses on an episode."""
