"""Works on directed graphs as matrices, in which entry [i, j] is the edge from i to j."""
