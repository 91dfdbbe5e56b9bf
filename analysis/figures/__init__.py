"""The figures of a report, one kind to a module."""
