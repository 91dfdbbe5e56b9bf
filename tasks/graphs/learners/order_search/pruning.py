"""Choosing one variable's parents with a network, which can model their interactions."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from metatransfer.tasks.core.backend import Flags, Floats, Ints
from metatransfer.tasks.graphs.learners.order_search.tuning import TUNING
from metatransfer.tasks.graphs.learners.regression.features import Features
from metatransfer.tasks.graphs.learners.regression.least_squares import Parents
from metatransfer.tasks.graphs.learners.regression.likelihoods import Likelihood
from metatransfer.tasks.graphs.learners.regression.network import Network, fit_network, new_network


class NetworkFit(NamedTuple):
    parents: Parents
    network: Network
    loss: float


class ParentSelection:
    """This chooses a variable's parents. Each costs `sparsity` nats a row, and 1 nat a weight."""

    def __init__(
        self,
        features: Features,
        rows: Ints,
        variables: Ints,
        likelihood: Likelihood,
        sparsity: float,
        random: np.random.Generator,
    ) -> None:
        """Only these `rows` count, and only these `variables` can be parents."""
        used = features.used[variables]
        columns = features.values[np.ix_(rows, variables)][:, used].T
        self._columns = np.vstack([columns, np.ones(len(rows))]).astype(np.float32)
        self._variable_of = variables[np.nonzero(used)[0]]
        self._likelihood, self._sparsity = likelihood, sparsity
        self._rows, self._random = len(rows), random

    def beats_linear(self, fit: NetworkFit, parents: Parents) -> bool:
        """Say whether `fit` beats a linear model on `parents`, by Akaike's criterion."""
        return self._akaike(fit) < self._akaike(self._new_fit(parents, units=0))

    def select(self, start: Parents, allowed: Collection[int], units: int) -> NetworkFit:
        """Fit on `start`, drop what is not needed, and then try what the residuals point to."""
        fit = self._prune(self._new_fit(start, units))
        untried = set(allowed) - fit.parents
        while promising := self._promising_parents(fit, untried):
            untried -= promising
            wider = fit.parents | promising
            kept = self._is_input(fit.parents)[self._is_input(wider)]
            network = fit.network.substitute(np.eye(len(kept))[kept])
            trial = self._prune(self._fit(wider, network, TUNING.refit_steps))
            if self._penalised_loss(trial) >= self._penalised_loss(fit):
                break
            fit = trial
        return fit

    def _akaike(self, fit: NetworkFit) -> float:
        return fit.loss + fit.network.parameters / self._rows

    def _penalised_loss(self, fit: NetworkFit) -> float:
        return self._akaike(fit) + self._sparsity * len(fit.parents)

    def _new_fit(self, parents: Parents, units: int) -> NetworkFit:
        inputs = self._inputs(parents)
        network = new_network(inputs, self._likelihood, units, self._random)
        return NetworkFit(parents, network, network.loss(inputs, self._likelihood))

    def _is_input(self, parents: Parents) -> Flags:
        return np.append(np.isin(self._variable_of, list(parents)), True)

    def _inputs(self, parents: Parents) -> Floats:
        return self._columns[self._is_input(parents)]

    def _fit(self, parents: Parents, network: Network, steps: int) -> NetworkFit:
        inputs = self._inputs(parents)
        network = fit_network(network, inputs, self._likelihood, steps)
        return NetworkFit(parents, network, network.loss(inputs, self._likelihood))

    def _drop_each(self, fit: NetworkFit, parents: Collection[int]) -> dict[int, NetworkFit]:
        inputs = self._inputs(fit.parents)
        gram = inputs.astype(float) @ inputs.T / self._rows
        fits = {}
        for parent in sorted(parents):
            others = fit.parents - {parent}
            kept = self._is_input(others)[self._is_input(fit.parents)]
            network = fit.network.restrict(kept, gram)
            fits[parent] = NetworkFit(others, network, network.loss(inputs[kept], self._likelihood))
        return fits

    def _prune(self, fit: NetworkFit) -> NetworkFit:
        """Try to drop each parent once, the least useful first."""
        untried = set(fit.parents)
        while untried:
            smaller = self._drop_each(fit, untried)
            parent = min(smaller, key=lambda parent: smaller[parent].loss)
            trial = smaller[parent]
            untried.remove(parent)
            price = self._penalised_loss(fit) - fit.loss - self._penalised_loss(trial) + trial.loss
            if trial.loss - fit.loss > TUNING.certain_parent:
                break
            if trial.loss - fit.loss > price / 2:
                trial = self._fit(trial.parents, trial.network, TUNING.refit_steps)
            if trial.loss - fit.loss < price:
                fit = trial
        return fit

    def _promising_parents(self, fit: NetworkFit, candidates: Collection[int]) -> set[int]:
        """Return the candidates whose score test, as a new input, promises a clear gain."""
        inputs = self._inputs(fit.parents)
        forward = fit.network.forward(inputs)
        slopes, roots = self._likelihood.adjust(forward.outputs).slopes(forward.outputs)
        gradients = np.vstack([fit.network.backpropagate(forward.derivatives, slopes), slopes])
        curvatures = np.vstack([fit.network.backpropagate(forward.derivatives, roots), roots])
        is_candidate = np.append(np.isin(self._variable_of, list(candidates)), False)
        columns = self._columns[is_candidate]
        weighted = (inputs * (roots**2).sum(axis=0)).astype(float)
        explained = np.linalg.lstsq(weighted @ inputs.T, weighted @ columns.T)[0]
        residuals = (columns - explained.T @ inputs).astype(np.float32)
        gains = np.zeros(self._variable_of[-1] + 1)
        for variable, residual in zip(self._variable_of[is_candidate[:-1]], residuals, strict=True):
            gradient, jacobian = gradients @ residual, curvatures * residual
            step = np.linalg.lstsq(jacobian @ jacobian.T, gradient, rcond=1e-5)[0]
            gains[variable] += (gradient @ step - 2 * len(gradient)) / (2 * self._rows)
        best = np.argsort(-gains)[: TUNING.tried_parents]
        return set(best[gains[best] > self._sparsity / 4].tolist())
