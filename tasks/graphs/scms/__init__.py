"""These ground-truth SCMs have many variables, which can be intervened on."""
