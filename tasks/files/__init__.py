"""Reading users' files: text, tables, reference graphs and Bayesian networks."""
