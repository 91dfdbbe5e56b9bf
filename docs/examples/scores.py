"""Two measures that are not built in."""

import numpy as np


def brier(truth, beliefs):
    pairs = ~np.eye(len(truth), dtype=bool)
    return np.mean((beliefs.probability - truth)[pairs] ** 2)


def explained(beliefs, data):
    """The mean R² of each variable's regression on its learnt parents."""
    values = (data.values - data.values.mean(axis=0)) / data.values.std(axis=0)
    shares = []
    for child, parents in zip(values.T, beliefs.graph.T, strict=True):
        coefficients = np.linalg.lstsq(values[:, parents], child)[0]
        shares.append((values[:, parents] @ coefficients).var())
    return np.mean(shares)
