"""These functions simulate tables from known graphs, with several environments."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

KINDS = ("linear", "nonlinear", "categorical", "mixed")


@dataclass(frozen=True)
class Mechanism:
    """Return a random function of the parents: a number's mean, or a category's logits."""

    kind: str
    states: int
    seed: int
    is_rough: bool = False

    def __call__(self, parents: np.ndarray, random: np.random.Generator) -> np.ndarray:
        generator, (rows, count) = np.random.default_rng(self.seed), parents.shape
        outputs = max(1, self.states)
        if self.kind == "categorical":
            cell = parents.astype(int) @ 4 ** np.arange(count) % 4096
            signal = np.log(generator.dirichlet(np.ones(outputs), 4096))[cell]
        elif self.kind == "linear":
            weights = generator.uniform(0.5, 1.5, (count, 1)) * generator.choice(
                [-1, 1], (count, 1)
            )
            signal = parents @ weights / max(1, count) ** 0.5 + generator.normal()
        else:
            hidden = np.tanh(parents @ generator.normal(size=(count, 8)) + generator.normal(size=8))
            signal = hidden @ generator.normal(0, 0.7, (8, outputs))
        if self.states:
            return (signal + random.gumbel(size=signal.shape)).argmax(axis=1)
        noise = (random.normal, random.laplace, random.gumbel)[generator.integers(3)](size=rows)
        if self.is_rough:
            noise *= np.exp(0.5 * np.tanh(signal[:, 0]) + random.normal(0, 0.1))
            signal += random.normal(0, 1 if random.random() < 0.15 else 0.15)
        return signal[:, 0] + generator.uniform(0.4, 1.2) * noise


def simulate(
    seed: int, kind: str, variables: int, environments: int, rows: int, is_rough: bool = False
) -> tuple[pd.DataFrame, set[tuple[str, str]], dict[str, str]]:
    """Return a table with the column `env`, its true edges, and each environment's target.

    The graph has about 1.3 edges for each variable. Every environment but `e0` redraws one random
    mechanism, which in a third of the cases loses its parents. A rough table breaks the learners'
    assumptions: its noise grows with the signal, every mechanism drifts between environments, 15%
    of them shift widely, and the numbers are measured on a bent scale.
    """
    random = np.random.default_rng(seed)
    edges = np.triu(random.random((variables, variables)) < 2.6 / (variables - 1), 1)
    names = [f"x{column}" for column in random.permutation(variables)]
    discrete = random.random(variables) < {"categorical": 1, "mixed": 0.5}.get(kind, 0)
    states = discrete * random.integers(2, 5, variables)
    seeds, parts, targets = random.integers(2**31, size=variables), [], dict[str, str]()
    for environment in range(environments):
        target, hard = random.integers(variables) if environment else -1, random.random() < 1 / 3
        values = np.zeros((rows, variables))
        for node in range(variables):
            node_seed = random.integers(2**31) if node == target else seeds[node]
            parents = values[:, edges[:, node] & (not (hard and node == target))]
            mechanism = Mechanism(kind, states[node], int(node_seed), is_rough)
            values[:, node] = mechanism(parents, random)
        if is_rough:
            values[:, ~discrete] = np.arcsinh(values[:, ~discrete] / 2 + 1)
        parts.append(pd.DataFrame(values, columns=names).assign(env=f"e{environment}"))
        targets |= {f"e{environment}": names[target]} if environment else {}
    table = pd.concat(parts, ignore_index=True).astype(
        dict.fromkeys(np.array(names)[discrete], int)
    )
    truth = {(names[a], names[b]) for a, b in np.argwhere(edges)}
    return table[sorted(table.columns)], truth, targets
