"""Algorithm 1, literally: one episode at a time, in float64, by autograd and torch.optim."""

from functools import partial

import numpy as np
import torch
from scipy import stats
from torch.distributions import Categorical, MixtureSameFamily, MultivariateNormal, Normal
from torch.nn.functional import leaky_relu

OPTIMIZERS = {"sgd": torch.optim.SGD, "rmsprop": torch.optim.RMSprop, "adam": torch.optim.Adam}


def online(log_prob, start, parents, children, learning_rate, optimizer="sgd", batch_size=1):
    """Equation 3 for one module: each sample's log-likelihood before the step that uses it."""
    parameters = [torch.as_tensor(p).cpu().double().clone().requires_grad_() for p in start]
    torch_optimizer = OPTIMIZERS[optimizer](parameters, lr=learning_rate)
    scores = []
    for first in range(0, len(children), batch_size):
        batch = range(first, min(first + batch_size, len(children)))
        values = torch.stack([log_prob(parameters, parents[t], children[t]) for t in batch])
        scores += values.tolist()
        torch_optimizer.zero_grad()
        (-values.mean()).backward()
        torch_optimizer.step()
    return torch.tensor(scores, dtype=torch.float64).numpy()


def table_marginal(parameters, parent, child):
    return parameters[0].log_softmax(0)[child]


def table_conditional(parameters, parent, child):
    return parameters[0][parent].log_softmax(0)[child]


def tabular_online(log_joint, samples, *inner):
    """[hypothesis][module] of each sample's online log-likelihood, for samples [2, T]."""
    joint, samples = torch.as_tensor(log_joint), torch.as_tensor(samples).tolist()
    scores = []
    for table, (x, y) in ((joint, samples), (joint.T, samples[::-1])):
        marginal = table.logsumexp(1)
        scores.append(
            [
                online(table_marginal, [marginal], x, x, *inner),
                online(table_conditional, [table - marginal[:, None]], x, y, *inner),
            ]
        )
    return scores


def regret(gamma, forward, backward):
    """Equation 5, from the two online log-likelihoods."""
    logsigmoid = torch.nn.functional.logsigmoid
    return -torch.logaddexp(logsigmoid(gamma) + forward, logsigmoid(-gamma) + backward)


def beliefs(deltas, optimizer, learning_rate, decay):
    gamma = torch.zeros((), dtype=torch.float64, requires_grad=True)
    torch_optimizer = OPTIMIZERS[optimizer]([gamma], lr=learning_rate)
    history = []
    for episode, delta in enumerate(deltas, start=1):
        torch_optimizer.param_groups[0]["lr"] = learning_rate / episode**decay
        torch_optimizer.zero_grad()
        regret(gamma, delta - 50.0, -50.0).backward()
        torch_optimizer.step()
        history.append(gamma.sigmoid().item())
    return history


def outcome(beliefs, threshold, hold):
    for first in range(len(beliefs) - hold + 1):
        stretch = beliefs[first : first + hold]
        if all(belief >= threshold for belief in stretch):
            return "converged", first + 1
        if all(1 - belief >= threshold for belief in stretch):
            return "wrong", None
    return "censored", None


def mlp_marginal(parameters, parent, child, leak=0.0):
    bias, weight, output_bias = parameters
    return (leaky_relu(bias[0], leak) @ weight + output_bias[0]).log_softmax(0)[parent]


def mlp_conditional(parameters, parent, child, leak=0.0):
    first, bias, weight, output_bias = parameters
    hidden = torch.eye(len(first), dtype=first.dtype)[parent] @ first + bias[0]
    return (leaky_relu(hidden, leak) @ weight + output_bias[0]).log_softmax(0)[child]


def mixture(logits, means, log_stds, value):
    parts = Categorical(logits=logits), Normal(means, log_stds.exp())
    return MixtureSameFamily(*parts).log_prob(value)


def gmm_marginal(parameters, parent, child):
    return mixture(*(p[:, 0] for p in parameters), parent)


def mdn_conditional(parameters, parent, child):
    activations = parent.reshape(1)
    for layer in range(0, len(parameters), 2):
        inputs = activations.tanh() if layer else activations
        activations = parameters[layer] @ inputs + parameters[layer + 1][:, 0]
    return mixture(*activations.chunk(3), child)


def gaussian_marginal(parameters, parent, child):
    return MultivariateNormal(parameters[0][0], scale_tril=parameters[1].tril()).log_prob(parent)


def gaussian_conditional(parameters, parent, child):
    bias, factor, weights = parameters
    return MultivariateNormal(weights @ parent + bias[0], scale_tril=factor.tril()).log_prob(child)


DENSITIES = {
    "tabular": (lambda p, parent, child: table_marginal(p, None, parent), table_conditional),
    "mlp": (mlp_marginal, mlp_conditional),
    "leaky_mlp": (partial(mlp_marginal, leak=0.01), partial(mlp_conditional, leak=0.01)),
    "mdn": (gmm_marginal, mdn_conditional),
    "gaussian": (gaussian_marginal, gaussian_conditional),
}


def model_online(cpd, model, samples, *inner):
    """[hypothesis, module, T] of each sample's online log-likelihood, for any family."""
    samples = torch.as_tensor(samples)
    scores = []
    for h in (0, 1):
        if cpd == "tabular":
            starts = [model.log_tables[h, 0]], [model.log_tables[h, 1:]]
        else:
            starts = [[p[h] for p in module] for module in model.parameters]
        modules = zip(DENSITIES[cpd], starts, strict=True)
        scores.append([online(*module, samples[h], samples[1 - h], *inner) for module in modules])
    return np.array(scores)


def predictions(log_prob, start, parents, children, size, learning_rate, optimizer, batch_size):
    """[T, N]: one module's probability of every value, before the step on each sample."""
    parameters = [torch.as_tensor(p).cpu().double().clone().requires_grad_() for p in start]
    torch_optimizer = OPTIMIZERS[optimizer](parameters, lr=learning_rate)
    rows = []
    for first in range(0, len(children), batch_size):
        batch = range(first, min(first + batch_size, len(children)))
        with torch.no_grad():
            rows += [
                [log_prob(parameters, parents[t], v).item() for v in range(size)] for t in batch
            ]
        torch_optimizer.zero_grad()
        (
            -torch.stack([log_prob(parameters, parents[t], children[t]) for t in batch]).mean()
        ).backward()
        torch_optimizer.step()
    return np.exp(rows)


def certified_e_values(frozen, adapted, samples, references, assume):
    """[2, T]: the e-value against each hypothesis after each sample of one episode.

    `frozen` is [2, N + 1, N], `adapted` [hypothesis][module] of [T, N], `references` [2, k T].
    """
    length = samples.shape[1]
    e_values = np.empty((2, length))
    for h in (0, 1):
        products, unused = np.ones(4), []
        for t, (x, y) in enumerate(zip(samples[h], samples[1 - h], strict=True)):
            r = adapted[1 - h][0][t] / frozen[1 - h, 0]
            m = frozen[h, 1:] @ r
            marginal_scores = adapted[h][0][t] / frozen[h, 0], m
            conditional_scores = adapted[h][1][t] / frozen[h, 1 + x], r / m[x]
            if references is None:
                factors = [f[x] for f in marginal_scores] + [f[y] for f in conditional_scores]
            else:
                k = references.shape[1] // length
                new = list(range(t * k, (t + 1) * k))
                unused += new
                matched = [i for i in unused if references[h, i] == x][-k:]
                unused = [i for i in unused if i not in matched]
                xs, ys = [x, *references[h, new]], [y, *references[1 - h, matched]]
                factors = [f[x] / f[xs].mean() for f in marginal_scores]
                factors += [f[y] / f[ys].mean() for f in conditional_scores]
            products *= factors
            marginal, conditional = products[:2].mean(), products[2:].mean()
            e_values[h, t] = conditional if assume == "cause" else min(marginal, conditional)
    return e_values


def normal_scores(earlier, rows):
    """[T, p]: each entry is regressed on the columns before it, refitted to the rows above."""
    scores = np.empty(rows.shape)
    for t, j in np.ndindex(rows.shape):
        seen = np.vstack([earlier, rows[:t]])
        design, new = np.c_[np.ones(len(seen)), seen[:, :j]], np.r_[1, rows[t, :j]]
        weights, freedom = np.linalg.lstsq(design, seen[:, j])[0], len(seen) - len(new)
        variance = np.sum((seen[:, j] - design @ weights) ** 2) / freedom
        leverage = new @ np.linalg.inv(design.T @ design) @ new
        student = (rows[t, j] - new @ weights) / np.sqrt(variance * (1 + leverage))
        scores[t, j] = np.sign(student) * stats.norm.isf(stats.t.sf(abs(student), freedom))
    return scores


def first_rejection(e_values, stakes, level):
    """The samples after which the wealth against one hypothesis first reaches `level`."""
    wealths, stakes, seen = np.ones(len(stakes)), np.array(stakes), 0
    for episode in e_values:
        for e_value in episode:
            seen += 1
            if (wealths * (1 - stakes + stakes * e_value)).mean() >= level:
                return seen
        wealths *= 1 - stakes + stakes * episode[-1]
    return np.inf
