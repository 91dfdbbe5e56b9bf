"""This is all that a user writes for metatransfer, besides `ours.yaml`."""

import metatransfer
from benchmarks.tuning.training import train


class Network(metatransfer.Task):
    class Settings(metatransfer.Settings):
        lr: float = 0.01
        batch: int = 32
        decay: float = 0.01

    measures = {"loss": "lower"}  # noqa: RUF012

    def run(self, random, device):
        seed = int(random.integers(2**31))
        return {"loss": train(**dict(self.settings), seed=seed, report=self.report)}
