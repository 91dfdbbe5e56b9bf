"""What the stored trials of a search say: its winner, its edges and what mattered."""
