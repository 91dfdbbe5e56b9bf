"""Ground truths over many categorical variables."""
