"""Learning a graph from observational rows alone."""
