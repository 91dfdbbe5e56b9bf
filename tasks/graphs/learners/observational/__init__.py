"""These learners find a causal graph from observational data alone."""
