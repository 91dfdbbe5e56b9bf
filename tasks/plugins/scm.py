"""The adapter from a user's `metatransfer.SCM` to `BatchedSCM`."""

import sys
from collections.abc import Hashable, Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from cachetools import LRUCache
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
from metatransfer.tasks.core.task import Cache, RunContext
from metatransfer.tasks.plugins.adapters import join_settings
from metatransfer.tasks.plugins.distributions import EpisodeDistributions, checked
from metatransfer.tasks.plugins.generators import generators

_FIRST_BLOCK, _FIRST_TUNING_BLOCK, _LARGEST_BLOCK = 4, 32, 512
"""Blocks double in size from the first, unless it is known that all their episodes are needed."""
_BLOCK_SAMPLES, _BLOCK_NUMBERS, _MIN_SPAN = 2**14, 2**20, 32
"""These limit a block's samples, those times the categories, and its T from below."""
_TOLERANCE = 1e-5
"""An SCM may compute in float32, whose rounding moves with the number of samples."""


class _Drawn(NamedTuple):
    """Holds samples [episodes, 2, T] and their log-densities [episodes, T]."""

    samples: Tensor
    densities: Tensor

    @property
    def nbytes(self) -> int:
        return self.samples.nbytes + self.densities.nbytes

    def cut(self, first: int, count: int, length: int) -> "_Drawn":
        return _Drawn(*(each[first : first + count, ..., :length] for each in self))


class _Plan(NamedTuple):
    """Says how large the first block is, where the last one ends, and where blocks are kept."""

    first: int
    end: int
    cache: Cache

    def blocks(self, episodes: range, largest: int) -> Iterator[range]:
        """Yield the blocks that hold the episodes. Sizes are powers of two."""
        stop = episodes.start
        while stop < episodes.stop:
            size = min(largest, max(self.first, 1 << max(0, stop.bit_length() - 1)))
            stop += size - stop % size
            yield range(stop - size, min(stop, self.end))


def settings_of(user_class: Any, *extra: type[Settings]) -> type[Settings]:
    """Return a user's settings, with those that the domain and `extra` bring."""
    domain = [CategorySettings] if user_class.domain == "categories" else []
    return join_settings(user_class.Settings, *extra, *domain)


class SCMAdapter(BatchedSCM):
    """Fits a user's `SCM` to the tasks. It samples on the CPU, a block of episodes at a time."""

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
        self._last_blocks: Cache = LRUCache(2)
        """This keeps a block for the next slice, of the episodes and of their references."""
        self._refused_blocks: set[Hashable] = set()
        name = type(self).__name__
        self._names = {NEW_CAUSE: f"{name}.cause", NEW_EFFECT: f"{name}.effect"}
        self._categories = self._user_scm.settings.categories if self.domain == "categories" else 0

    @classmethod
    def cost(cls, settings: Values, backend: Backend) -> Cost:
        length = TransferSettings.of(settings).episode_length
        return Cost(
            preparation_seconds=1e-3,
            preparation_memory=2**16,
            retained_memory=2**12 + 48 * _BLOCK_SAMPLES,
            seconds=4e-5 + 1e-7 * length,
            memory=128 * length,
        )

    def exact(self) -> Floats | None:
        if self.domain != "categories":
            return None
        values = torch.arange(self._categories)
        marginal, rows = (self._trained(each, values) for each in (NEW_CAUSE, NEW_EFFECT))
        log_p = marginal.log_prob(values) + rows.log_prob(values[:, None])
        joint = log_p.double().numpy(force=True)
        return np.ascontiguousarray(joint if self.cause else joint.T)

    def sample_with_density(
        self, key: Key, episodes: range, transfer: TransferSettings, backend: Backend
    ) -> tuple[Tensor, Tensor]:
        drawn = self._draw(
            key, episodes, transfer, _Plan(_FIRST_BLOCK, sys.maxsize, self._last_blocks)
        )
        return backend.tensor(drawn.samples), backend.tensor(drawn.densities)

    def sample_once(
        self,
        key: Key,
        episodes: range,
        transfer: TransferSettings,
        budget: int,
        context: RunContext,
    ) -> Tensor:
        plan = _Plan(_LARGEST_BLOCK, budget, self._last_blocks)
        if self._replicate_id.phase == "tuning":  # It may stop early, and other trials follow.
            plan = _Plan(_FIRST_TUNING_BLOCK, budget, context.cache)
        return context.backend.tensor(self._draw(key, episodes, transfer, plan).samples)

    def _draw(self, key: Key, episodes: range, transfer: TransferSettings, plan: _Plan) -> _Drawn:
        """Cut the episodes out of whole blocks, so that no bit depends on which are asked for."""
        length, cache, parts = transfer.episode_length, plan.cache, []
        # Trials with a similar T share their blocks.
        span = max(_MIN_SPAN, 1 << (length - 1).bit_length())
        wide = transfer.model_copy(update={"episode_length": span})
        samples = min(_BLOCK_SAMPLES, _BLOCK_NUMBERS >> self._categories.bit_length())
        for block in plan.blocks(episodes, min(_LARGEST_BLOCK, max(1, samples // span))):
            wanted = range(max(block.start, episodes.start), min(block.stop, episodes.stop))
            name = type(self), self._user_scm.settings, key, wide, block
            drawn = cache.get(name)
            if not drawn and len(block) > 1 and name not in self._refused_blocks:
                drawn = self._checked_block(key, block, wide)
                if not drawn:
                    self._refused_blocks.add(name)
            if drawn:
                cache[name] = drawn
                parts.append(drawn.cut(wanted.start - block.start, len(wanted), length))
            else:
                parts += [self._intervene(key, range(e, e + 1), transfer) for e in wanted]
        return _Drawn(*map(torch.cat, zip(*parts, strict=True)))

    def _checked_block(self, key: Key, block: range, transfer: TransferSettings) -> _Drawn | None:
        """Draw a block at once. Return None if an episode depends on the others, or on its length.

        That is tried among the episodes with the effect's old mechanism, and among those with a new
        one. The middle one is taken, since the first or the last may be right by accident.
        """
        length = transfer.episode_length // 2
        short = transfer.model_copy(update={"episode_length": length})
        _, on_effect = intervention_masks(key, block, transfer, "cpu")
        groups = (mask.nonzero()[:, 0].tolist() for mask in (on_effect, ~on_effect))
        tried = [i for each in groups for i in (each if len(each) < 3 else [each[len(each) // 2]])]
        try:
            drawn = self._intervene(key, block, transfer)
            alone = [self._intervene(key, block[i : i + 1], short).samples for i in tried]
        except Exception:  # The user's error comes again, if an episode that is wanted has it.
            return None
        together = drawn.samples[tried, :, :length]
        return drawn if np.allclose(together, torch.cat(alone), _TOLERANCE, _TOLERANCE) else None

    def _intervene(self, key: Key, episodes: range, transfer: TransferSettings) -> _Drawn:
        heartbeat()
        length, cpu = transfer.episode_length, Backend.on("cpu")
        on_cause, on_effect = intervention_masks(key, episodes, transfer, "cpu")
        quantiles = uniforms(key, episodes, length, CAUSE_NOISE, cpu)
        marginals = self._mechanisms(NEW_CAUSE, key, episodes, on_cause, quantiles)
        parents = causes = marginals.values(quantiles)
        if transfer.intervention_kind == "hard":
            # The effect then sees the cause's median, whatever the cause is.
            medians = marginals.values(torch.full_like(quantiles, 0.5))
            parents = medians.where(on_effect[:, None], causes)
        conditionals = self._mechanisms(NEW_EFFECT, key, episodes, on_effect, parents)
        effects = conditionals.values(uniforms(key, episodes, length, EFFECT_NOISE, cpu))
        densities = marginals.log_densities(causes) + conditionals.log_densities(effects)
        return _Drawn(in_observed_order(causes, effects, self.cause), densities)

    def _mechanisms(
        self, purpose: int, key: Key, episodes: range, is_new: Tensor, parents: Tensor
    ) -> EpisodeDistributions:
        """Call the user's method once for each new mechanism, and once for all other episodes.

        Of the `parents` [episodes, T], the cause's mechanism takes only the shape.
        """
        found = EpisodeDistributions(self._names[purpose], self._categories)
        if len(old := (~is_new).nonzero()[:, 0]):
            found.add(old, self._trained(purpose, parents[old].flatten()))
        if new := is_new.nonzero()[:, 0].tolist():
            random = generators([purpose, *self.key("mechanisms"), *key], episodes)
            scm, states = self._user_scm, []

            def make(index: int) -> Distribution:
                if purpose == NEW_CAUSE:
                    dist = scm.cause(random(index))
                else:
                    dist = scm.effect(random(index), parents[index].clone())
                states.append(tuple(vars(scm).values()))
                return dist

            found.add_each(new, make, parents.shape[1])
            if len({tuple(map(id, state)) for state in states}) > 1:
                raise RuntimeError(
                    "It keeps draws in attributes, so episodes must come one by one."
                )
        return found

    def _trained(self, purpose: int, parents: Tensor) -> Distribution:
        """Draw a mechanism of the training distribution."""
        random, scm = np.random.default_rng([purpose, *self.key("mechanisms")]), self._user_scm
        dist = scm.cause(random) if purpose == NEW_CAUSE else scm.effect(random, parents.clone())
        return checked(dist, len(parents), self._categories, self._names[purpose])
