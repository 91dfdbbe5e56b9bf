"""This folder predicts measures, settings and costs at sizes that were not run."""
