"""Holds the `encoder` task, which learns the causal variables behind a rotation."""
