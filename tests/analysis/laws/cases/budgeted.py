import metatransfer


class Budgeted(metatransfer.Task):
    """The best number of parameters grows as flops^0.6, whatever the offset is."""

    class Settings(metatransfer.Settings):
        width: int = 4
        examples: int = 100
        offset: float = 1.0

    measures = {"loss": "lower", "parameters": None, "flops": None}  # noqa: RUF012

    def run(self, random, device):
        size, data = self.settings.width**2, self.settings.examples
        loss = self.settings.offset + 8 / size**0.4 + 30 / data**0.6
        noise = 1 + 0.002 * random.standard_normal()
        return {"loss": loss * noise, "parameters": size, "flops": 6 * size * data}
