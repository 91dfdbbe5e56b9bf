"""The training and the two users' programs of `benchmarks.early_stop`."""
