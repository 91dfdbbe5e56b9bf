"""A small sound class of each base. Tests derive from them, and change one thing."""

from pathlib import Path

SOURCE = """
import time
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch.distributions import *

import metatransfer
from metatransfer import EdgeBeliefs

CALLS = []


class SCM(metatransfer.SCM):
    def cause(self, random):
        return Normal(random.normal(), 1.0)

    def effect(self, random, cause):
        return Normal(random.normal() * cause, 1.0)


class CPD(metatransfer.CPD):
    def initial(self, random):
        return {"mean": 0}, {"slope": torch.zeros((), requires_grad=True)}

    def marginal(self, parameters):
        return Normal(parameters["mean"], 3.0)

    def conditional(self, parameters, parent):
        return Normal(parameters["slope"] * parent, 3.0)


class Method(metatransfer.Method):
    def score(self, models, samples):
        return (samples[:, :, 0] - samples[:, :, 1]).sum(-1).tolist()


class GraphLearner(metatransfer.GraphLearner):
    def fit(self, data, random):
        self.matrix = np.triu(abs(np.corrcoef(data.values.T)))

    def edge_beliefs(self):
        return EdgeBeliefs(self.matrix)


class GraphSCM(metatransfer.GraphSCM):
    def mechanism(self, random, node, parents):
        return Normal(parents.sum(1) + random.normal(), 1.0)


class Task(metatransfer.Task):
    measures = {"loss": "lower", "other": None}

    def run(self, random, device):
        return {"loss": torch.tensor(random.random()), "other": None}
"""
_METHODS = {
    "cause": ("SCM", "random"),
    "effect": ("SCM", "random, cause"),
    "initial": ("CPD", "random"),
    "marginal": ("CPD", "parameters"),
    "conditional": ("CPD", "parameters, parent"),
    "score": ("Method", "models, samples"),
    "fit": ("GraphLearner", "data, random"),
    "edge_beliefs": ("GraphLearner", ""),
    "propose_target": ("GraphLearner", "random"),
    "mechanism": ("GraphSCM", "random, node, parents"),
    "graph": ("GraphSCM", "random"),
    "run": ("Task", "random, device"),
}
BRIEFLY = {"pretrain_steps": 2, "pretrain_samples": 2000}
_GRAPH = {"task": "graph", "variables": 3, "episodes": 2, "hold": 1, "pretrain_samples": 100}
MINE = "mine.py:Mine"
RUNS = {
    "SCM": {"scm": MINE, "episodes": 10, **BRIEFLY},
    "CPD": {"scm": "spline", "cpd": MINE, "episodes": 10, **BRIEFLY},
    "Method": {"method": MINE, "episodes": 10},
    "GraphLearner": {**_GRAPH, "scm": "linear", "method": MINE},
    "GraphSCM": {**_GRAPH, "scm": MINE, "method": "empty"},
    "Task": {"task": MINE},
}
"""The settings of a short run of `Mine`, by its base."""


def write_class(base, *lines):
    body = "".join(f"    {line}\n" for line in lines or ["pass"])
    Path("mine.py").write_text(f"{SOURCE}\n\nclass Mine({base}):\n{body}")


def write_method(method, body, *lines):
    """Write `Mine` with this one-line body for a method, and return the name of its base."""
    base, parameters = _METHODS[method]
    write_class(base, f"def {method}(self, {parameters}): {body}", *lines)
    return base
