"""The predictors, and how each is fitted."""
