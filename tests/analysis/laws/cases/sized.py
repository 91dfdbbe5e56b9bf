"""A task whose measures follow its settings in known ways."""

import math

import metatransfer


class Sized(metatransfer.Task):
    class Settings(metatransfer.Settings):
        width: int = 4
        depth: int = 1
        examples: int = 100
        lr: float = 0.0
        kind: str = "plain"
        fails_at: int = 0

    measures = {"loss": "lower", "copy": None, "parameters": None, "flops": None, "time": None}  # noqa: RUF012

    def run(self, random, device):
        s = self.settings
        parameters = 3 * s.depth * s.width**2 * (2 if s.kind == "gated" else 1)
        if s.width * s.examples == s.fails_at:
            raise RuntimeError("out of memory")
        best = s.width**-0.5 * s.examples**0.25 / 10
        mistuned = math.log(s.lr / best) ** 2 if s.lr else 0
        loss = parameters**-0.2 * s.examples**-0.3 * (1 + mistuned)
        return {
            "loss": loss * random.lognormal(0, 0.02),
            "copy": s.width,
            "parameters": parameters,
            "flops": parameters * s.examples,
            "time": s.width * random.lognormal(0, 0.1),
        }
