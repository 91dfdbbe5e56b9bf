"""Appendix E of the meta-transfer paper gives each edge its own belief, and descends the regret."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field
from scipy.linalg import expm
from scipy.special import expit, softmax

from metatransfer.tasks.core.backend import Flags, Floats, Ints
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.graph_data import Data
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.graphs.learners.neural.adapting import AdaptingLearner, AdaptingMLPSettings
from metatransfer.tasks.graphs.learners.neural.base import FIRST_PURPOSE, split_means
from metatransfer.tasks.kernels.cpu.networks import optimizers

GRAPHS = FIRST_PURPOSE


class MetaTransferSettings(AdaptingMLPSettings):
    graphs: int = Field(20, ge=2, le=10_000, description="graphs scored on each batch")
    estimator: Literal["weighted", "rao_blackwell"] = Field(
        "weighted", description="how the gradient of the edges' log-odds is estimated"
    )
    meta_optimizer: Literal["sgd", "rmsprop", "adam"] = Field(
        "sgd", description="the optimiser of the edges' log-odds"
    )
    meta_lr: float = Field(1.0, ge=0, le=1e6, description="the rate of the edges' log-odds")
    meta_lr_decay: float = Field(
        0.0, ge=0, le=10, description="the rate at episode k is `meta_lr` / k to this power"
    )
    sparsity: float = Field(0.0, ge=0, le=1e6, description="the price of an edge")
    acyclicity: float = Field(0.0, ge=0, le=1e6, description="the weight of the penalty on cycles")


class GraphMetaTransfer(AdaptingLearner):
    """The networks are fitted on observational samples alone. A known target's term is left out."""

    settings_model = MetaTransferSettings
    settings: MetaTransferSettings

    @classmethod
    def variant_path(cls, settings: Values, compiled: bool) -> str | None:
        return None if compiled else f"{__package__}.captured_meta_transfer:CapturedMetaTransfer"

    def fit(self, data: Sequence[Data]) -> None:
        super().fit(data)
        self._gamma, self._mean, self._square = np.zeros((3, len(self.runs), *self.pairs.shape))
        self.rehearse(0, self.beliefs())

    @classmethod
    def cost(cls, values: Values, rows: int, variables: int) -> Cost:
        graphs = min(MetaTransferSettings.of(values).graphs, variables)
        return cls.adaptation_cost(values, graphs, inputs=1 + variables / 4)

    def beliefs(self) -> Floats:
        return expit(self._gamma) * self.pairs

    def learn(self, episode: int, samples: Ints, targets: Ints | None) -> None:
        settings = self.settings
        beliefs = self.beliefs()
        graphs = self.draw_graphs(episode, settings.graphs, beliefs, GRAPHS)
        scores = self.score(samples, graphs, self.adaptation)
        estimate = weighted_gradient if settings.estimator == "weighted" else rao_blackwell_gradient
        gradient = estimate(self._gamma, graphs, scores)
        if targets is not None:
            gradient[self.runs, :, targets] = 0
        gradient += penalty_gradient(beliefs, settings.sparsity, settings.acyclicity)
        step = episode + 1
        optimizer = optimizers.CODES[settings.meta_optimizer]
        move, self._mean, self._square = optimizers.update(
            optimizer, gradient * self.pairs, self._mean, self._square, optimizers.corrections(step)
        )
        self._gamma -= settings.meta_lr / step**settings.meta_lr_decay * move
        self.rehearse(step, self.beliefs())


def weighted_gradient(gamma: Floats, graphs: Flags, scores: Floats) -> Floats:
    """Estimate the regret's gradient by Proposition 6, from drawn graphs [runs, graphs, d, d]."""
    return expit(gamma) - (graphs * softmax(scores, axis=1)[:, :, None]).sum(axis=1)


def rao_blackwell_gradient(gamma: Floats, graphs: Flags, scores: Floats) -> Floats:
    """Estimate the regret's gradient by Proposition 7. It is 0 where all graphs agree."""
    relative = scores - scores.max(axis=1, keepdims=True)
    present, absent, both = split_means(graphs, np.exp(relative))
    with np.errstate(divide="ignore", invalid="ignore"):
        delta = np.where(both, np.log(present) - np.log(absent), 0)
    return expit(gamma) - expit(gamma + delta)


def penalty_gradient(beliefs: Floats, sparsity: float, acyclicity: float) -> Floats:
    """Differentiate sparsity · ΣP + acyclicity · (tr exp(P ∘ P) − d) by γ, where P = σ(γ)."""
    cycles = 2 * beliefs * expm(beliefs**2).mT if acyclicity else 0
    return (sparsity + acyclicity * cycles) * beliefs * (1 - beliefs)
