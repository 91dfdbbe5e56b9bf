"""The results of each cell, and how cells are grouped and compared."""
