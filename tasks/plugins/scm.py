"""The adapter from a user's `metatransfer.SCM` to `BatchedSCM`."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from metatransfer.tasks.bivariate.scms.base import BatchedSCM, TransferSettings
from metatransfer.tasks.bivariate.scms.categorical import CategorySettings
from metatransfer.tasks.bivariate.scms.explicit import (
    CAUSE_NOISE,
    EFFECT_NOISE,
    NEW_CAUSE,
    NEW_EFFECT,
    in_observed_order,
    intervention_masks,
)
from metatransfer.tasks.common.draws_torch import uniforms
from metatransfer.tasks.core import public
from metatransfer.tasks.core.backend import Backend, Floats
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.core.random_streams import Key, ReplicateId
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.plugins.adapters import join_settings
from metatransfer.tasks.plugins.distributions import count_states, inverse_cdf, log_density
from metatransfer.tasks.plugins.returns import wrong_return


def settings_of(user_class: Any, *extra: type[Settings]) -> type[Settings]:
    """Return a user's settings, with those that the domain and `extra` bring."""
    domain = [CategorySettings] if user_class.domain == "categories" else []
    return join_settings(user_class.Settings, *extra, *domain)


class SCMAdapter(BatchedSCM):
    """Fits a user's `SCM` to the tasks. It samples on the CPU, one episode at a time."""

    setting = "scm"
    user_class: ClassVar[type[public.SCM]]

    @staticmethod
    def declarations(user_class: type[public.SCM]) -> dict[str, object]:
        return {
            "settings_model": settings_of(user_class),
            "domain": user_class.domain,
            "default_cpd": "tabular" if user_class.domain == "categories" else "mdn",
        }

    def __init__(self, settings: Values, replicate_id: ReplicateId) -> None:
        super().__init__(settings, replicate_id)
        self._user_scm = self.user_class(self.settings_model.of(settings))
        name = type(self).__name__
        self._cause, self._effect = f"{name}.cause", f"{name}.effect"

    @classmethod
    def cost(cls, settings: Values, backend: Backend) -> Cost:
        length = TransferSettings.of(settings).episode_length
        return Cost(
            preparation_seconds=1e-3,
            preparation_memory=2**16,
            retained_memory=2**12,
            seconds=4e-4 + 1e-7 * length,
            memory=128 * length,
        )

    def exact(self) -> Floats | None:
        if self.domain != "categories":
            return None
        values = torch.arange(self._user_scm.settings.categories)
        rows = self._draw_effect(self._random(NEW_EFFECT), values)
        marginal = self._draw_cause(self._random(NEW_CAUSE), len(values))
        log_p = marginal.log_prob(values) + rows.log_prob(values[:, None])
        joint = log_p.double().numpy(force=True)
        return np.ascontiguousarray(joint if self.cause else joint.T)

    def sample_with_density(
        self, key: Key, episodes: range, transfer: TransferSettings, backend: Backend
    ) -> tuple[Tensor, Tensor]:
        length, cpu = transfer.episode_length, Backend.on("cpu")
        cause_quantiles = uniforms(key, episodes, length, CAUSE_NOISE, cpu)
        effect_quantiles = uniforms(key, episodes, length, EFFECT_NOISE, cpu)
        on_cause, on_effect = intervention_masks(key, episodes, transfer, "cpu")
        causes, effects, densities = [], [], []
        for index, episode in enumerate(episodes):
            heartbeat()
            cause_seed = (*key, episode) if on_cause[index] else ()
            marginal = self._draw_cause(self._random(NEW_CAUSE, *cause_seed), length)
            parent = cause = inverse_cdf(marginal, cause_quantiles[index], self._cause)
            if on_effect[index] and transfer.intervention_kind == "hard":
                # The effect then sees the cause's median, whatever the cause is.
                middle = torch.full_like(cause_quantiles[index], 0.5)
                parent = inverse_cdf(marginal, middle, self._cause)
            effect_seed = (*key, episode) if on_effect[index] else ()
            conditional = self._draw_effect(self._random(NEW_EFFECT, *effect_seed), parent)
            effect = inverse_cdf(conditional, effect_quantiles[index], self._effect)
            causes.append(cause)
            effects.append(effect)
            density = log_density(marginal, cause, self._cause)
            densities.append((density + log_density(conditional, effect, self._effect)).detach())
        samples = in_observed_order(torch.stack(causes), torch.stack(effects), self.cause)
        return backend.tensor(samples), backend.tensor(torch.stack(densities), torch.float64)

    def _random(self, purpose: int, *seed: int) -> np.random.Generator:
        """Make a mechanism's generator. With no `seed`, it gives the training distribution's."""
        return np.random.default_rng([purpose, *self.key("mechanisms"), *seed])

    def _draw_cause(self, random: np.random.Generator, rows: int) -> Distribution:
        return self._check_distribution(self._user_scm.cause(random), rows, self._cause)

    def _draw_effect(self, random: np.random.Generator, cause: Tensor) -> Distribution:
        dist = self._user_scm.effect(random, cause.clone())
        return self._check_distribution(dist, len(cause), self._effect)

    def _check_distribution(self, dist: Distribution, rows: int, method: str) -> Distribution:
        size = self._user_scm.settings.categories if self.domain == "categories" else 0
        states = count_states(dist, rows, method)
        if states != size:
            expected = f"a Categorical over {size} values" if size else "a continuous distribution"
            raise wrong_return(method, f"{expected}, as its domain is '{self.domain}'", dist)
        return dist
