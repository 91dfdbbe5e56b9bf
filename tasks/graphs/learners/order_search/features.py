"""`tasks/discovery` imports these names from here."""

from metatransfer.tasks.graphs.learners.regression.features import Features, piecewise_linear

__all__ = ["Features", "piecewise_linear"]
