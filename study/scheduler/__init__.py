"""This package decides what runs next, cuts it into batches, and tries failed runs again."""
