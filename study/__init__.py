"""How a study is run: its file, plan, search, workers, store and command line."""
