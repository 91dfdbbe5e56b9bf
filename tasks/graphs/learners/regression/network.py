"""A network with one hidden layer and a linear term, fitted by Levenberg and Marquardt's method."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve
from scipy.linalg.blas import ssyrk

from metatransfer.tasks.core.backend import Flags, Floats
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.graphs.learners.regression.least_squares import solve_ridge
from metatransfer.tasks.graphs.learners.regression.likelihoods import Likelihood

# These constants were chosen by hand.
_FIRST_STEPS = 80
_ROWS_PER_PARAMETER = 8
_FIRST_DAMPING, _DAMPING_TRIES = 1e-2, 8
_WHITENING_RIDGE = 1e-3
_PATIENCE, _LEAST_PROGRESS = 3, 6e-3
"""A fit ends once `_PATIENCE` steps together have gained less than `_LEAST_PROGRESS` nats a row."""
_CURVATURE_ROWS, _LEAST_CURVATURE_ROWS = 6, 1000
"""The curvature is estimated from this many rows for each parameter. The gradient uses all rows."""


class _Pass(NamedTuple):
    """A forward pass has rows on the last axis. `units` holds the hidden units, then the inputs."""

    outputs: Floats
    units: Floats
    derivatives: Floats


@dataclass(frozen=True)
class Network:
    """Half of the hidden units level off on both sides, and half are smooth rectifiers.

    Its inputs are [columns, rows], and the last column is all ones.

    Attributes:
        hidden: The weights [hidden units, columns] into the hidden layer.
        readout: The weights [outputs, hidden units + columns] into the outputs.
    """

    hidden: Floats
    readout: Floats
    damping: float = _FIRST_DAMPING

    @property
    def parameters(self) -> int:
        return self.hidden.size + self.readout.size

    def forward(self, inputs: Floats) -> _Pass:
        sums = self.hidden.astype(np.float32) @ inputs
        half = len(sums) // 2
        roots = np.sqrt(1 + sums * sums)
        sigmoids = sums / roots
        units = np.concatenate([sigmoids[:half], (sums[half:] + roots[half:]) / 2, inputs])
        cubes = roots[:half] * roots[:half] * roots[:half]
        derivatives = np.concatenate([1 / cubes, (1 + sigmoids[half:]) / 2])
        return _Pass(self.readout.astype(np.float32) @ units, units, derivatives)

    def loss(self, inputs: Floats, likelihood: Likelihood) -> float:
        outputs = self.forward(inputs).outputs
        return likelihood.adjust(outputs).loss(outputs)

    def substitute(self, matrix: Floats) -> "Network":
        """Return the same function of new inputs, where the old are `matrix` times the new."""
        on_units, on_inputs = np.split(self.readout, [len(self.hidden)], axis=1)
        readout = np.hstack([on_units, on_inputs @ matrix])
        return Network(self.hidden @ matrix, readout, self.damping)

    def restrict(self, kept: Flags, gram: Floats) -> "Network":
        """Keep the `kept` inputs, and replace each other one by its regression on those."""
        return self.substitute(solve_ridge(gram[kept][:, kept], gram[kept], 1e-9).T)

    def move(self, step: Floats, damping: float) -> "Network":
        of_hidden, of_readout = np.split(step, [self.hidden.size])
        hidden = self.hidden + of_hidden.reshape(self.hidden.shape)
        return Network(hidden, self.readout + of_readout.reshape(self.readout.shape), damping)

    def gradient(self, forward: _Pass, slopes: Floats) -> Floats:
        """Return the gradient of the sum of `slopes` times the outputs, by all parameters."""
        inputs = forward.units[len(self.hidden) :]
        by_hidden = self.backpropagate(forward.derivatives, slopes) @ inputs.T
        return np.concatenate([by_hidden.ravel(), (slopes @ forward.units.T).ravel()])

    def jacobian(self, forward: _Pass, slopes: Floats, rows: slice) -> Floats:
        """Return each row's term of `gradient`, as [parameters, rows]."""
        units, slopes = forward.units[:, rows], slopes[:, rows]
        count = units.shape[1]
        jacobian = np.empty((self.parameters, count), np.float32)
        by_hidden, by_readout = np.split(jacobian, [self.hidden.size])
        at_hidden = self.backpropagate(forward.derivatives[:, rows], slopes)
        inputs = units[len(self.hidden) :]
        np.multiply(at_hidden[:, None], inputs, out=by_hidden.reshape(*self.hidden.shape, count))
        np.multiply(slopes[:, None], units, out=by_readout.reshape(*self.readout.shape, count))
        return jacobian

    def backpropagate(self, derivatives: Floats, slopes: Floats) -> Floats:
        """Return the slopes at the hidden units' sums, given those at the outputs."""
        weights = self.readout[:, : len(self.hidden)].astype(np.float32)
        return derivatives * np.dot(weights.T, slopes)


def new_network(
    inputs: Floats, likelihood: Likelihood, units: int, random: np.random.Generator
) -> Network:
    """Fit a network from random weights. It gets fewer than `units` units if the rows are few."""
    (columns, rows), outputs = inputs.shape, likelihood.outputs
    units = min(units, max(2, rows // (_ROWS_PER_PARAMETER * (columns + outputs))))
    hidden = random.normal(size=(units, columns))
    hidden[:, :-1] /= np.sqrt(max(1, columns - 1))
    network = Network(hidden, random.normal(0, 0.01, (outputs, units + columns)))
    return fit_network(network, inputs, likelihood, _FIRST_STEPS)


def fit_network(network: Network, inputs: Floats, likelihood: Likelihood, steps: int) -> Network:
    """Take at most `steps` steps, on whitened inputs since parents may be collinear."""
    variances, axes = np.linalg.eigh(inputs.astype(float) @ inputs.T / inputs.shape[1])
    scales = np.sqrt(variances + _WHITENING_RIDGE)
    whitening = axes / scales @ axes.T
    whitened = (whitening @ inputs).astype(np.float32)
    network = network.substitute(axes * scales @ axes.T)
    forward = network.forward(whitened)
    losses: list[float] = []
    for number in range(steps):
        heartbeat()
        likelihood = likelihood.adjust(forward.outputs)
        losses.append(likelihood.loss(forward.outputs))
        if number >= 2 * _PATIENCE and losses[-1 - _PATIENCE] - losses[-1] < _LEAST_PROGRESS:
            break
        if (improved := _step(network, forward, likelihood, losses[-1], number)) is None:
            break
        network, forward = improved
    return network.substitute(whitening)


def _step(
    network: Network, forward: _Pass, likelihood: Likelihood, loss: float, number: int
) -> tuple[Network, _Pass] | None:
    """Take one damped Gauss-Newton step. Return None if no damping lowers the loss."""
    inputs = forward.units[len(network.hidden) :]
    rows = inputs.shape[1]
    slopes, curvature_roots = likelihood.slopes(forward.outputs)
    gradient = network.gradient(forward, slopes).astype(float) / rows
    count = min(rows, max(_LEAST_CURVATURE_ROWS, _CURVATURE_ROWS * network.parameters))
    first = number * count % (rows - count + 1)
    jacobian = network.jacobian(forward, curvature_roots, slice(first, first + count))
    curvature = ssyrk(1 / count, jacobian.T, trans=1).astype(float)
    scale = float((curvature_roots**2).mean(dtype=float))
    damping = network.damping
    for _ in range(_DAMPING_TRIES):
        damped = curvature + damping * scale * np.eye(len(curvature))
        try:
            step = cho_solve(cho_factor(damped, check_finite=False), gradient, check_finite=False)
        except LinAlgError:
            damping *= 10
            continue
        trial = network.move(step, damping / 3)
        trial_forward = trial.forward(inputs)
        if likelihood.loss(trial_forward.outputs) < loss:
            return trial, trial_forward
        damping *= 4
    return None
