"""A task with settings that matter only under some optimisers, and that reads them regardless."""

import math
from typing import ClassVar, Literal

import metatransfer


class Trainer(metatransfer.Task):
    class Settings(metatransfer.Settings):
        optimizer: Literal["sgd", "adam", "rmsprop"] = "adam"
        lr: float = 0.01
        momentum: float = 0.0
        nesterov: bool = False
        dampening: float = 0.0
        width: int = 8
        depth: int = 1
        examples: int = 100

    measures: ClassVar = {"loss": "lower", "parameters": None}

    def run(self, random, device):
        s = self.settings
        parameters = s.depth * s.width**2
        penalty = math.log10(s.lr / 0.03) ** 2 + (s.momentum - 0.7) ** 2 + s.dampening
        loss = (parameters**-0.2 + s.examples**-0.3) * (1 + penalty)
        return {"loss": loss * random.lognormal(0, 0.01), "parameters": parameters}
