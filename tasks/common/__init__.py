"""Holds what the task families share: random draws, optimisers, DAG families and graph metrics."""
