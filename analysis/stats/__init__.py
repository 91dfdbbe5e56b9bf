"""These functions take arrays of runs, and give estimates with intervals."""
