"""From a checked study to its cells and its manifest."""
