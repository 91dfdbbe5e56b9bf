"""These workers are Ray actors. No other folder imports Ray."""
