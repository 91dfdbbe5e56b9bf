"""Where the rows and their true graph come from."""
