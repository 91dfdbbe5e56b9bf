"""A user's SCM under the private contract."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution

from tasks.backend import Backend
from tasks.draws import uniforms
from tasks.effort import Effort
from tasks.plugins import interface
from tasks.pulse import beat
from tasks.scms.base import SCM, Joint, Transfer
from tasks.scms.categorical import Categories
from tasks.scms.explicit import CAUSE_NOISE, EFFECT_NOISE, NEW_CAUSE, NEW_EFFECT, observed, targets
from tasks.settings import Settings, Values
from tasks.streams import Address, Key


def settings_of(own: Any, *more: type[Settings]) -> type[Settings]:
    """A user's settings, with those that the domain and `more` bring."""
    bases = (own.Settings, *more, *[Categories] * (own.domain == "categories"))
    return type("Settings", (*(base for base in bases if base is not Settings), Settings), {})


class OwnSCM(SCM):
    """Samples on the CPU, one episode at a time."""

    setting = "scm"
    own: ClassVar[type[interface.SCM]]

    @staticmethod
    def declarations(own: type[interface.SCM]) -> dict[str, object]:
        cpd = "tabular" if own.domain == "categories" else "mdn"
        return {"settings_model": settings_of(own), "domain": own.domain, "default_cpd": cpd}

    def __init__(self, settings: Values, address: Address) -> None:
        super().__init__(settings, address)
        self._own = self.own(self.settings_model.of(settings))

    @classmethod
    def effort(cls, settings: Values, backend: Backend) -> Effort:
        length = Transfer.of(settings).episode_length
        return Effort(1e-3, 2**16, 2**12, 4e-4 + 1e-7 * length, 128 * length)

    def exact(self) -> Joint | None:
        if self.domain != "categories":
            return None
        values = torch.arange(self._own.settings.categories)
        rows = self._checked(self._own.effect(self._random(NEW_EFFECT), values))
        marginal = self._checked(self._own.cause(self._random(NEW_CAUSE)))
        joint = (marginal.log_prob(values) + rows.log_prob(values[:, None])).double().numpy()
        return Joint(np.ascontiguousarray(joint if self.cause else joint.T))

    def sample_with_density(
        self, key: Key, episodes: range, transfer: Transfer, backend: Backend
    ) -> tuple[Tensor, Tensor]:
        cpu, found = Backend.on("cpu"), []
        noises = [
            uniforms(key, episodes, transfer.episode_length, purpose, cpu)
            for purpose in (CAUSE_NOISE, EFFECT_NOISE)
        ]
        hits = targets(key, episodes, transfer, "cpu")
        for episode, on_cause, on_effect, first, second in zip(
            episodes, *hits, *noises, strict=True
        ):
            beat()
            marginal = self._own.cause(self._random(NEW_CAUSE, *(*key, episode) * bool(on_cause)))
            seen = causes = self._invert(marginal, first)
            if on_effect and transfer.intervention_kind == "hard":
                seen = self._invert(marginal, torch.full_like(first, 0.5))
            random = self._random(NEW_EFFECT, *(*key, episode) * bool(on_effect))
            conditional = self._own.effect(random, seen)
            effects = self._invert(conditional, second)
            found.append(
                (causes, effects, marginal.log_prob(causes) + conditional.log_prob(effects))
            )
        causes, effects, densities = map(torch.stack, zip(*found, strict=True))
        samples = observed(causes, effects, self.cause)
        return backend.tensor(samples), backend.tensor(densities, torch.float64)

    def _random(self, purpose: int, *episode: int) -> np.random.Generator:
        """With no episode, the generator that gives the training distribution's mechanism."""
        return np.random.default_rng([purpose, *self.key("mechanisms"), *episode])

    def _checked(self, law: Distribution) -> Any:
        if self.domain == "categories":
            size = self._own.settings.categories
            if not isinstance(law, Categorical) or law.param_shape[-1] != size:
                raise TypeError(f"{self.own.__name__} must give a Categorical over {size} values")
        elif type(law).icdf is Distribution.icdf if isinstance(law, Distribution) else True:
            raise TypeError(f"{self.own.__name__} must give a distribution with an icdf, not {law}")
        return law

    def _invert(self, law: Distribution, levels: Tensor) -> Tensor:
        own = self._checked(law)
        if law.batch_shape not in ((), (1,), levels.shape):
            raise ValueError(f"{self.own.__name__} gave a batch of shape {tuple(law.batch_shape)}")
        if self.domain == "categories":
            return (own.probs.double().cumsum(-1)[..., :-1] < levels[:, None]).sum(-1)
        return own.icdf(levels).double()
