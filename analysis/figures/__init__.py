"""What all figures share: their style, layout and marks. The kinds of figure are in `kinds`."""
