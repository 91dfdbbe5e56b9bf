"""The paper's score: the difference between the online log-likelihoods of equation 3."""

from collections.abc import Sequence

import numpy as np

from tasks.backend import Array, Backend
from tasks.cpds.base import CPD, Epochs
from tasks.direction.method import Evidence, Method, adapt, compare
from tasks.effort import Effort
from tasks.settings import Settings, Values


class MetaTransfer(Method):
    @classmethod
    def parts(cls, cpd: type[CPD]) -> list[type[Settings]]:
        return [cpd.inner_model, Epochs]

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
        epochs = Epochs.of(settings[0]).inner_epochs
        head_start = epochs * type(models[0]).head_start(models, samples, backend)
        if epochs > 1:
            order = np.tile(np.arange(samples[0].shape[2]), epochs)
            samples = [episodes[:, :, order] for episodes in samples]
        return compare(head_start, adapt(models, samples, settings, backend))
