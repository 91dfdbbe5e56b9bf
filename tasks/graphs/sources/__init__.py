"""The datasets of the task `observational` are generated, or read from a file."""
