"""A task whose best rate is 0.1. With `noise`, a high rate looks bad until it has decayed."""

import math
from typing import ClassVar

import metatransfer


class Curve(metatransfer.Task):
    class Settings(metatransfer.Settings):
        lr: float = 0.01
        noise: float = 0.0
        steps: int = 20
        every: int = 1
        reported: str = "loss"
        diverges_above: float = 10.0

    measures: ClassVar = {"loss": "lower", "merit": "higher"}

    def run(self, random, device):
        s = self.settings
        end = 1 + 0.15 * math.log10(s.lr / 0.1) ** 2 + random.normal(0, 0.001)
        for step in range(s.every, s.steps + 1, s.every):
            left = 1 - step / s.steps
            loss = end + left**4 + s.noise * math.sqrt(s.lr / 0.1) * left
            loss = math.nan if s.lr > s.diverges_above else loss
            try:
                self.report(step, **{s.reported: loss}, merit=-loss)
            except Exception:
                continue
        return {"loss": loss, "merit": -loss}
