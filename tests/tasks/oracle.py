"""Algorithm 1, literally: one episode at a time, in float64, by autograd and torch.optim."""

import torch

OPTIMIZERS = {"sgd": torch.optim.SGD, "rmsprop": torch.optim.RMSprop, "adam": torch.optim.Adam}


def online(log_prob, start, parents, children, rate, optimizer="sgd", batch_size=1):
    """Equation 3 for one module: each sample's log-likelihood before the step that uses it."""
    parameters = [torch.as_tensor(p).cpu().double().clone().requires_grad_() for p in start]
    stepper = OPTIMIZERS[optimizer](parameters, lr=rate)
    scores = []
    for first in range(0, len(children), batch_size):
        batch = range(first, min(first + batch_size, len(children)))
        values = torch.stack([log_prob(parameters, parents[t], children[t]) for t in batch])
        scores += values.tolist()
        stepper.zero_grad()
        (-values.mean()).backward()
        stepper.step()
    return torch.tensor(scores, dtype=torch.float64).numpy()


def table_marginal(parameters, parent, child):
    return parameters[0].log_softmax(0)[child]


def table_conditional(parameters, parent, child):
    return parameters[0][parent].log_softmax(0)[child]


def tabular_online(log_joint, samples, *inner):
    """[hypothesis][module] of each sample's online log-likelihood, for samples [2, T]."""
    joint, samples = torch.as_tensor(log_joint), torch.as_tensor(samples).tolist()
    found = []
    for table, (x, y) in ((joint, samples), (joint.T, samples[::-1])):
        marginal = table.logsumexp(1)
        found.append(
            [
                online(table_marginal, [marginal], x, x, *inner),
                online(table_conditional, [table - marginal[:, None]], x, y, *inner),
            ]
        )
    return found


def regret(gamma, forward, backward):
    """Equation 5, from the two online log-likelihoods."""
    logsigmoid = torch.nn.functional.logsigmoid
    return -torch.logaddexp(logsigmoid(gamma) + forward, logsigmoid(-gamma) + backward)


def beliefs(deltas, optimizer, rate, decay):
    gamma = torch.zeros((), dtype=torch.float64, requires_grad=True)
    stepper, found = OPTIMIZERS[optimizer]([gamma], lr=rate), []
    for episode, delta in enumerate(deltas, start=1):
        stepper.param_groups[0]["lr"] = rate / episode**decay
        stepper.zero_grad()
        regret(gamma, delta - 50.0, -50.0).backward()
        stepper.step()
        found.append(gamma.sigmoid().item())
    return found


def outcome(beliefs, threshold, hold):
    for first in range(len(beliefs) - hold + 1):
        stretch = beliefs[first : first + hold]
        if all(belief >= threshold for belief in stretch):
            return "converged", first + 1
        if all(1 - belief >= threshold for belief in stretch):
            return "wrong", None
    return "censored", None
