"""A user's CPD that equals the built-in tables."""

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
