"""The paper's score: the difference between the online log-likelihoods of equation 3."""

from collections.abc import Sequence
from typing import Literal, cast

import numpy as np

from tasks.backend import Array, Backend
from tasks.cpds.base import CPD, Epochs, Refittable
from tasks.direction.method import Evidence, Method, adapt, compare
from tasks.effort import Effort
from tasks.settings import Settings, Values


class Marginals(Settings):
    marginals: Literal["adapted", "refitted"] = "adapted"
    """`refitted` fits them to each episode, as the paper's authors' code does with mixtures."""


class MetaTransfer(Method):
    @classmethod
    def parts(cls, cpd: type[CPD]) -> list[type[Settings]]:
        return [cpd.inner_model, Epochs, *([Marginals] if issubclass(cpd, Refittable) else [])]

    @classmethod
    def effort(cls, single: Effort, settings: Values) -> Effort:
        epochs = Epochs.of(settings).inner_epochs
        return single.scaled(epochs, epochs)

    @classmethod
    def evidence(
        cls,
        models: Sequence[CPD],
        samples: Sequence[Array],
        settings: Sequence[Values],
        backend: Backend,
    ) -> Evidence:
        cpd, epochs = type(models[0]), Epochs.of(settings[0]).inner_epochs
        shown = samples
        if epochs > 1:
            order = np.tile(np.arange(samples[0].shape[2]), epochs)
            shown = [episodes[:, :, order] for episodes in samples]
        gains = adapt(models, shown, settings, backend)
        if Marginals.of(settings[0]).marginals == "refitted":
            refittable = cast(Sequence[Refittable], models)
            gains[..., 0] = epochs * refittable[0].refit_gains(refittable, samples, backend)
        return compare(epochs * cpd.head_start(models, samples, backend), gains)
