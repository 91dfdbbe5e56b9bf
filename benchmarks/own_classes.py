"""A user's classes that equal the built-in tables and `meta_transfer`."""

import torch
from torch.distributions import Categorical

import metatransfer


class Table(metatransfer.CPD):
    domain = "categories"

    def initial(self, random):
        size = self.settings.categories
        return {"logits": torch.zeros(size)}, {"logits": torch.zeros(size, size)}

    def marginal(self, parameters):
        return Categorical(logits=parameters["logits"])

    def conditional(self, parameters, parent):
        return Categorical(logits=parameters["logits"][parent])


class Online(metatransfer.Method):
    adapts = True

    def score(self, models, samples):
        by_hypothesis = models.online_log_likelihood(samples).sum(dim=-1)
        return by_hypothesis[..., 0] - by_hypothesis[..., 1]
