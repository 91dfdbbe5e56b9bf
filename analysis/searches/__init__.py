"""What the stored trials of a search say: which one wins, and whether it lies on an edge."""
