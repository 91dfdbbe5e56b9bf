"""The learners of a graph, one to a module."""
