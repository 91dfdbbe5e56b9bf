"""A wave as the mechanism, and a model that knows of waves."""

import numpy as np
import torch
from pydantic import Field
from torch.distributions import Laplace, Normal

import metatransfer


class Wave(metatransfer.SCM):
    """The cause is normal, and the effect is a sine of it with heavy-tailed noise."""

    class Settings(metatransfer.Settings):
        noise: float = Field(0.3, gt=0)

    def cause(self, random):
        return Normal(random.uniform(-2, 2), 1.5)

    def effect(self, random, cause):
        height, phase = random.uniform(1, 3), random.uniform(0, 2 * np.pi)
        return Laplace(height * torch.sin(cause + phase), self.settings.noise)


class Fourier(metatransfer.CPD):
    """Normal distributions. The conditional's mean is a short Fourier series."""

    class Settings(metatransfer.Settings):
        harmonics: int = Field(2, ge=1)

    def initial(self, random):
        weights = random.normal(0, 0.1, (2, self.settings.harmonics + 1))
        return {"mean": 0, "log_std": 0}, {"weights": weights, "log_std": 0}

    def marginal(self, parameters):
        return Normal(parameters["mean"], parameters["log_std"].exp())

    def conditional(self, parameters, parent):
        sines, cosines = parameters["weights"]
        angles = parent[:, None] * torch.arange(len(sines), device=parent.device)
        return Normal(angles.sin() @ sines + angles.cos() @ cosines, parameters["log_std"].exp())
