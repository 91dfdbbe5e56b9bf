import metatransfer


class Greedy(metatransfer.Task):
    class Settings(metatransfer.Settings):
        assume: float = 1.5
        control: str = "mine"
        metrics: int = 3

    measures = {"guaranteed": "lower"}

    def run(self, random, device):
        return {"guaranteed": self.settings.assume}
