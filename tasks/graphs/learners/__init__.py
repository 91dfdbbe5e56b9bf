"""The structure-learning methods are grouped by the data that they learn from."""
