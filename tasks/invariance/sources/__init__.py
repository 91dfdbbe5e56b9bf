"""Where the environments come from."""
