"""Scores that take no gradient step, to show what adapting adds."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from tasks.backend import Array, Backend
from tasks.cpds.base import CPD
from tasks.direction.method import Evidence, Method, compare
from tasks.effort import Effort
from tasks.scms.base import Transfer
from tasks.scms.categorical import Categories
from tasks.settings import SettingError, Settings, Values


class Frozen(Method):
    """The pretrained models' log-likelihoods. They differ only where the models fit differently."""

    @classmethod
    def evidence(
        cls,
        models: Sequence[CPD],
        samples: Sequence[Array],
        settings: Sequence[Values],
        backend: Backend,
    ) -> Evidence:
        return Evidence(type(models[0]).head_start(models, samples, backend))


class Entropy(Method):
    """Calls the variable with the lower training entropy the cause, and ignores the samples.

    Δ is T times the difference, which is what the two marginals' log-likelihoods would differ by.
    """

    @classmethod
    def evidence(
        cls,
        models: Sequence[CPD],
        samples: Sequence[Array],
        settings: Sequence[Values],
        backend: Backend,
    ) -> Evidence:
        episodes, _, length = samples[0].shape[:3]
        gaps = np.array([[model.entropies[1] - model.entropies[0]] for model in models])
        return Evidence(np.repeat(length * gaps, episodes, axis=1))


class CountsSettings(Settings):
    count_strength: float = Field(1.0, ge=1e-9, le=1e9)
    """A pretrained row is worth this many samples for each of its N values."""


class Counts(Method):
    """Exact Bayesian updating: each row has a Dirichlet prior whose mean is the pretrained row."""

    @classmethod
    def parts(cls, cpd: type[CPD]) -> list[type[Settings]]:
        if cpd.domain != "categories":
            raise SettingError("method: 'counts' needs categorical variables.")
        return [CountsSettings]

    @classmethod
    def effort(cls, single: Effort, settings: Values) -> Effort:
        length = Transfer.of(settings).episode_length
        return single + Effort(0, 0, 0, 5e-7 * length, 400 * length)

    @classmethod
    def evidence(
        cls,
        models: Sequence[CPD],
        samples: Sequence[Array],
        settings: Sequence[Values],
        backend: Backend,
    ) -> Evidence:
        import torch

        from tasks.cpds.lockstep import frozen
        from tasks.scms.categorical_torch import earlier

        size = Categories.of(settings[0]).categories
        strength = size * CountsSettings.of(settings[0]).count_strength
        parents = backend.stack(samples).long()
        rows = torch.stack((torch.zeros_like(parents), parents), dim=3)
        outcomes = torch.stack((parents, parents.flip(2)), dim=3)
        in_row, in_cell = (
            earlier(key).double() / strength for key in (rows, rows * size + outcomes)
        )
        # The prediction is (strength * p + cell's count) / (strength + row's count).
        lift = in_cell.log() - frozen(models, samples, backend)
        gains = backend.host(torch.zeros_like(lift).logaddexp(lift) - in_row.log1p()).sum(axis=-1)
        return compare(type(models[0]).head_start(models, samples, backend), gains)
