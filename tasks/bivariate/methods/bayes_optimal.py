"""Gives the yardstick for tables: the posterior of a learner that knows how episodes are drawn.

It knows the training distribution, the prior, and the target and kind of the interventions. It
starts from even odds. Integrating over a redrawn Dirichlet row turns it into a Pólya urn.
"""

import math

import numpy as np

from metatransfer.errors import SettingError
from metatransfer.tasks.bivariate.cpds.base import EpisodeBatch
from metatransfer.tasks.bivariate.methods.base import SequentialTest
from metatransfer.tasks.bivariate.scms.base import TransferSettings
from metatransfer.tasks.bivariate.scms.categorical import CategoricalSettings
from metatransfer.tasks.core.backend import Backend, Floats, Ints
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.core.task import Composition
from metatransfer.tasks.kernels.cpu.decisions.e_values import MAX_E_VALUE


class BayesOptimal(SequentialTest):
    """Stakes everything on the Bayes factors, which makes its wealth the posterior odds."""

    stakes = (1.0,)

    @classmethod
    def pair_parts(cls, pair: Composition) -> list[type[Settings]]:
        """Leave out the pretraining's settings, so that the tables are exact."""
        if (pair.chosen["scm"], pair.chosen["cpd"]) != ("categorical", "tabular"):
            raise SettingError(
                "method: 'bayes_optimal' is told the Dirichlet prior of scm 'categorical', and "
                "needs that SCM with cpd 'tabular'. Give it an arm of its own."
            )
        return [CategoricalSettings, TransferSettings]

    @classmethod
    def uses_gpu(cls, settings: Values) -> bool:
        return False

    @classmethod
    def cost(cls, single: Cost, settings: Values, backend: Backend) -> Cost:
        length = TransferSettings.of(settings).episode_length
        return single + Cost(seconds=3e-7 * length, memory=300 * length)

    @staticmethod
    def level(threshold: float) -> float:
        return threshold / (1 - threshold)

    @staticmethod
    def belief(wealths: Floats, peaks: Floats) -> Floats:
        return wealths[:, 1] / (1 + wealths[:, 1])

    @staticmethod
    def delta(log_e_values: Floats) -> Floats:
        return log_e_values[:, 1]

    @classmethod
    def e_values(cls, batch: EpisodeBatch) -> list[Floats]:
        settings, limit = batch.settings[0], math.log(MAX_E_VALUE)
        results = []
        for model, samples in zip(batch.models, batch.samples, strict=True):
            log_tables = model.frozen_log_tables(batch.backend)
            gains = _gains(log_tables, batch.backend.to_numpy(samples).astype(int), settings)
            results.append(np.exp((gains[:, ::-1] - gains).clip(-limit, limit)))
        return results


def _gains(log_tables: Floats, parents: Ints, settings: Values) -> Floats:
    """Return each hypothesis's running log-evidence minus the frozen one: [episodes, 2, T]."""
    prior, transfer = CategoricalSettings.of(settings), TransferSettings.of(settings)
    size, children = prior.categories, parents[:, ::-1]
    hypothesis = np.arange(2)[:, None]
    as_marginal = np.log((1 + _earlier_equals(parents)) / (size + np.arange(parents.shape[2])))
    on_cause = (as_marginal - log_tables[hypothesis, 0, parents]).cumsum(axis=2)
    if transfer.intervention in ("cause", "none"):
        return on_cause * (transfer.intervention == "cause")
    if transfer.intervention_kind == "hard":
        redrawn = as_marginal[:, ::-1]
    else:
        mass = size if prior.prior == "dense" else 1
        in_cell = _earlier_equals(parents * size + children)
        redrawn = np.log((mass / size + in_cell) / (mass + _earlier_equals(parents)))
    on_effect = (redrawn - log_tables[hypothesis, 1 + parents, children]).cumsum(axis=2)
    if transfer.intervention == "effect":
        return on_effect
    return np.logaddexp(on_cause, on_effect) - math.log(2)


def _earlier_equals(values: Ints) -> Ints:
    import torch

    from metatransfer.tasks.kernels.gpu.urns import earlier_occurrences

    return earlier_occurrences(torch.from_numpy(values)).numpy()
