"""ENCO (Lippe et al. 2022) orients each pair from frozen networks and known targets."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np
from pydantic import Field, field_validator
from scipy.special import expit

from metatransfer.names import canonical_name
from metatransfer.tasks.core.backend import Flags, Floats, Ints
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.graph_data import Data
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.graphs.learners.neural.base import (
    FIRST_PURPOSE,
    FitBatch,
    HiddenUnits,
    split_means,
)
from metatransfer.tasks.graphs.learners.neural.masked_mlp import FitRule
from metatransfer.tasks.graphs.learners.neural.rounds import Adam, AlternatingLearner, RoundSettings
from metatransfer.tasks.graphs.learners.schedule import ScheduleSettings
from metatransfer.tasks.kernels.cpu.graphs.masked import TILE

_ROWS, _GRAPHS = FIRST_PURPOSE, FIRST_PURPOSE + 1


class ENCOSettings(RoundSettings):
    total_steps: ClassVar[int] = 3000
    episode_length: int = Field(128, ge=1, le=1_000_000, description="T, an episode's samples")
    targets: str = Field("known", description="whether the targets are told; must be `known`")
    hidden_units: HiddenUnits = 64
    fit_lr: float = Field(5e-3, gt=0, le=1, description="Adam's rate on the networks")
    fit_batch: FitBatch = 128
    weight_decay: float = Field(1e-4, ge=0, le=1, description="the networks' weight decay")
    graphs: int = Field(100, ge=2, le=10_000, description="graphs scored on each batch")
    meta_lr: float = Field(0.02, ge=0, le=1e6, description="the rate of the edges' log-odds")
    orientation_lr: float = Field(0.1, ge=0, le=1e6, description="the rate of the orientations")
    sparsity: float = Field(0.004, ge=0, le=1e6, description="the price of an edge")
    waits_for_round: bool = Field(
        False, description="whether steps on the graph wait for as many episodes as variables"
    )

    @property
    def idle_episodes(self) -> int:
        return self.variables - 1 if self.waits_for_round else 0

    @field_validator("targets")
    @classmethod
    def _are_known(cls, value: str) -> str:
        if canonical_name(value) != "known":
            raise ValueError("enco must be told the targets. Leave this out, or give enco an arm")
        return "known"


class ENCO(AlternatingLearner):
    """ENCO learns γ, the log-odds that an edge exists, and θ, the log-odds of its direction."""

    settings_model = ENCOSettings
    settings: ENCOSettings
    needs_targets = True

    @property
    def input_std(self) -> float:
        return 2 / math.sqrt(self.variables)

    @property
    def fit_graphs(self) -> int:
        return self.settings.fit_batch // TILE

    def fit_rule(self, steps: range) -> FitRule:
        """Multiply the decay by d, since the authors' loss is a mean over nodes and ours a sum."""
        rule = super().fit_rule(steps)
        return replace(rule, weight_decay=self.variables * rule.weight_decay)

    def fit(self, data: Sequence[Data]) -> None:
        super().fit(data)
        settings = self.settings
        gamma, theta = np.zeros((2, len(self.runs), *self.pairs.shape))
        self._gamma = Adam(gamma, settings.meta_lr, (0.9, 0.9))
        self._theta = Adam(theta, settings.orientation_lr, (0.9, 0.999))

    @classmethod
    def cost(cls, values: Values, rows: int, variables: int) -> Cost:
        settings = ENCOSettings.of(values)
        steps, fitted = settings.steps_and_fitted_samples(ScheduleSettings.of(values))
        distinct_graphs = min(settings.graphs, settings.variables)
        scored = steps * distinct_graphs * settings.fit_batch
        return cls.network_cost(values, scored, fitted, inputs=2 + settings.variables / 16)

    def edge_probabilities(self) -> Floats:
        return expit(self._gamma.values) * expit(self._theta.values) * self.pairs

    def beliefs(self) -> Floats:
        """Return the smaller factor, since ENCO keeps an edge where both are above one half."""
        return expit(np.minimum(self._gamma.values, self._theta.values)) * self.pairs

    def step(self, step: int, newest: bool) -> None:
        samples, targets = self._batch(step)
        graphs = self.draw_graphs(step, self.settings.graphs, self.edge_probabilities(), _GRAPHS)
        losses = -self.score(samples, graphs) / samples.shape[1]
        by_gamma, by_theta, at_target = gradients(
            self._gamma.values, self._theta.values, graphs, losses, targets, self.settings.sparsity
        )
        self._gamma.descend(by_gamma, np.broadcast_to(self.pairs, at_target.shape))
        self._theta.descend(by_theta, at_target & self.pairs)

    def _batch(self, step: int) -> tuple[Ints, Ints]:
        """Draw stored samples of one target, and return both. The targets seen take turns."""
        first, length = self.schedule.pretrain_samples, self.schedule.episode_length
        histories = self.intervened[:, first : self.stored : length]
        draws = self.draw(step, (self.settings.fit_batch,), _ROWS)
        targets, rows = [], []
        for history, uniforms in zip(histories, draws, strict=True):
            seen = np.unique(history)
            targets.append(seen[step % len(seen)])
            episodes = np.flatnonzero(history == targets[-1])
            indices, offsets = np.divmod((uniforms * len(episodes) * length).astype(int), length)
            rows.append(first + episodes[indices] * length + offsets)
        return self.buffer[self.runs[:, None], rows], np.array(targets)


def gradients(
    gamma: Floats, theta: Floats, graphs: Flags, losses: Floats, targets: Ints, sparsity: float
) -> tuple[Floats, Floats, Flags]:
    """Return the gradients by γ and by θ, and the pairs that have the target at one end."""
    present, absent, both = split_means(graphs, losses)
    added_loss = present - absent
    exists, directed = expit(gamma), expit(theta)
    is_target = np.arange(gamma.shape[1]) == targets[:, None]
    into, out_of = is_target[:, None, :], is_target[:, :, None]
    by_gamma = (both & ~into) * exists * (1 - exists) * directed * (added_loss + sparsity)
    by_theta = (both & out_of) * directed * (1 - directed) * exists * added_loss
    return by_gamma, by_theta - by_theta.mT, into | out_of
