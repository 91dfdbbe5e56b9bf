"""This package searches for settings: it proposes trials, scores them, and names the winners."""
