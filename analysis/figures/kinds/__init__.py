"""The kinds of figure, one to a file."""
