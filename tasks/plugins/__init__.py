"""Users' own SCMs, CPDs and tasks: the classes that they write, and how those are run."""
