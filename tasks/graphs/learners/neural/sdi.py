"""SDI (Ke et al. 2019) guesses the target and keeps its networks frozen, as its code does."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from pydantic import Field, ValidationInfo, field_validator
from scipy.special import expit, softmax

from metatransfer.tasks.core.backend import Flags, Floats, Ints
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.graph_data import Data
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.graphs.learners.neural.base import FIRST_PURPOSE, FitBatch
from metatransfer.tasks.graphs.learners.neural.rounds import Adam, AlternatingLearner, RoundSettings
from metatransfer.tasks.graphs.learners.schedule import EpisodeSettings, ScheduleSettings
from metatransfer.tasks.kernels.cpu.graphs.masked import TILE

_BATCHES, _MAX_GAMMA = 10, 5.0
"""As in the authors' code, a step on the graph takes 10 batches, and log-odds stay within ±5."""
_MAX_TABULATED = 2**16
"""`SmallSDI` takes over if the N^d possible rows times the 2^d masks are at most this many."""
_START, _EPISODE, _GUESS, _ROWS, _GRAPHS = range(FIRST_PURPOSE, FIRST_PURPOSE + 5)


class _SizeSettings(EpisodeSettings):
    categories: int = Field(
        10, description="N, the number of categories of a variable, or the most that any has"
    )


class SDISettings(RoundSettings, _SizeSettings):
    total_steps: ClassVar[int] = 1000
    episode_length: int = Field(500, ge=1, le=1_000_000, description="T, an episode's samples")
    hidden_units: int = Field(
        0,
        ge=0,
        le=4096,
        multiple_of=TILE,
        validate_default=True,
        description="units in each hidden layer; 0 means 4 max(d, N), rounded up",
    )
    fit_lr: float = Field(0.05, gt=0, le=1, description="Adam's rate on the networks")
    fit_batch: FitBatch = 256
    fit_steps: int = Field(10_000, ge=0, le=100_000_000, description="steps of fitting in a round")
    graphs: int = Field(20, ge=2, le=10_000, description="graphs scored on each batch")
    meta_lr: float = Field(5e-3, ge=0, le=1e6, description="the rate of the edges' log-odds")
    sparsity: float = Field(0.1, ge=0, le=1e6, description="the price of an edge")
    acyclicity: float = Field(0.5, ge=0, le=1e6, description="the weight of the penalty on cycles")

    @field_validator("hidden_units")
    @classmethod
    def _from_sizes(cls, value: int, info: ValidationInfo) -> Any:
        largest = max(info.data.get(name, 2) for name in ("variables", "categories"))
        return value or TILE * math.ceil(4 * largest / TILE)


class SDI(AlternatingLearner):
    """SDI's first step after an episode is on that episode, and the others on any stored one."""

    settings_model = SDISettings
    settings: SDISettings
    reobserves = True

    @classmethod
    def variant_path(cls, settings: Values, compiled: bool) -> str | None:
        sizes = _SizeSettings.of(settings)
        is_small = (
            sizes.variables <= 8 and (2 * sizes.categories) ** sizes.variables <= _MAX_TABULATED
        )
        return f"{__package__}.sdi_small:SmallSDI" if compiled and is_small else None

    @classmethod
    def kept_episodes(cls, values: Values) -> int:
        """Keep only the latest episode if each gets one step, since none is then used again."""
        return 1 if SDISettings.of(values).graph_steps == 1 else super().kept_episodes(values)

    @property
    def input_std(self) -> float:
        inputs = self.variables * self.settings.categories
        return 1 / math.sqrt(max(self.settings.hidden_units, inputs))

    def fit(self, data: Sequence[Data]) -> None:
        super().fit(data)
        gamma = 0.2 * self.draw(0, self.pairs.shape, _START) - 0.1
        self._gamma = Adam(gamma, self.settings.meta_lr, (0.1, 0.999))

    def replace_observations(self, data: Sequence[Data]) -> None:
        self.buffer[:, : self.schedule.pretrain_samples] = [rows.values for rows in data]

    @classmethod
    def cost(cls, values: Values, rows: int, variables: int) -> Cost:
        settings = SDISettings.of(values)
        steps, fitted = settings.steps_and_fitted_samples(ScheduleSettings.of(values))
        distinct_graphs = min(settings.graphs, 2**settings.variables / 2)
        scored = steps * distinct_graphs * (_BATCHES * settings.fit_batch + settings.episode_length)
        return cls.network_cost(values, scored, fitted, inputs=settings.variables / 3)

    def beliefs(self) -> Floats:
        return expit(self._gamma.values) * self.pairs

    def step(self, step: int, newest: bool) -> Ints | None:
        settings = self.settings
        beliefs = self.beliefs()
        samples, targets = self._stored_episode(step, newest)
        known = self.schedule.targets == "known"
        if not known:
            graphs = self.draw_graphs(step, settings.graphs, beliefs, _GUESS)
            every_row = np.tile(np.arange(samples.shape[1]), (len(self.runs), 1, 1))
            whole = self.score_batches(samples, every_row, graphs[:, None])[:, 0]
            targets = whole.sum(axis=1).argmin(axis=1)
        draws = self.draw(step, (_BATCHES, settings.fit_batch), _ROWS)
        rows = (draws * samples.shape[1]).astype(int)
        graphs = self.draw_graphs(step, _BATCHES * settings.graphs, beliefs, _GRAPHS)
        graphs = graphs.reshape(len(self.runs), _BATCHES, settings.graphs, *self.pairs.shape)
        scores = self.score_batches(samples, rows, graphs) / settings.fit_batch
        scores[self.runs, :, :, targets] = 0
        by_gamma = gradient(beliefs, graphs, scores, settings.sparsity, settings.acyclicity)
        self._gamma.descend(by_gamma, np.broadcast_to(self.pairs, by_gamma.shape))
        self._gamma.values.clip(-_MAX_GAMMA, _MAX_GAMMA, out=self._gamma.values)
        return None if known else targets

    def score_batches(self, samples: Ints, rows: Ints, graphs: Flags) -> Floats:
        """Score each batch, of its own `rows` and `graphs`, into [runs, batches, graphs, d]."""
        batches = (samples[self.runs[:, None], rows[:, k]] for k in range(rows.shape[1]))
        return np.stack([self.score(batch, graphs[:, k]) for k, batch in enumerate(batches)], 1)

    def _stored_episode(self, step: int, newest: bool) -> tuple[Ints, Ints]:
        """Return one stored episode for each run, and what is known of its target."""
        first, length = self.schedule.pretrain_samples, self.schedule.episode_length
        episodes = (self.stored - first) // length
        chosen = (self.draw(step, (), _EPISODE) * episodes).astype(int)
        starts = first + length * np.where(newest, episodes - 1, chosen)
        rows = starts[:, None] + np.arange(length)
        return self.buffer[self.runs[:, None], rows], self.intervened[self.runs, starts]


def gradient(
    beliefs: Floats, graphs: Flags, scores: Floats, sparsity: float, acyclicity: float
) -> Floats:
    """Return the gradient by γ, from graphs [runs, batches, K, d, d] and their mean scores.

    The batches, not the single graphs, are weighted by their likelihood. The penalties are
    sparsity · ΣP and acyclicity · Σ cosh(P[i, j] P[j, i]) over the pairs, where P is `beliefs`.
    """
    shortfall = graphs.shape[2] * beliefs[:, None] - graphs.sum(axis=2)
    weights = softmax(scores.sum(axis=2), axis=1)[:, :, None]
    penalties = sparsity + acyclicity * np.sinh(beliefs * beliefs.mT) * beliefs.mT
    return (shortfall * weights).sum(axis=1) + penalties * beliefs * (1 - beliefs)
