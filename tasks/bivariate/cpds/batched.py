"""Gives the plugins' adapters the frozen log-likelihoods of any CPD."""

from metatransfer.tasks.bivariate.cpds.base import frozen_log_likelihoods

__all__ = ["frozen_log_likelihoods"]
