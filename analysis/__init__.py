"""What the results mean: their format, summaries, figures and the report."""
