"""The test that certifies which variables affect which, at a guaranteed error rate."""
