"""Holds the `direction` task, which finds which of two variables is the cause."""
