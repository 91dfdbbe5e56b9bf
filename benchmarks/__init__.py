"""Speed and memory, measured. Run each with `python -m benchmarks.NAME`."""
