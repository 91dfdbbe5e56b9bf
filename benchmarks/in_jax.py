"""The inner loop as a user of JAX would write it: `jit`, `vmap` over episodes, `scan` over T.

Each function maps one hypothesis's parameters, the rate, and one episode's parents and children [T]
to the two modules' online minus frozen log-likelihood.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax.scipy.stats import norm

jax.config.update("jax_enable_x64", True)


def _by_grad(modules, parameters, rate, parents, children):
    def gain(log_density, start):
        def step(now, sample):
            score, gradient = jax.value_and_grad(log_density)(now, *sample)
            return jax.tree.map(lambda p, g: p + rate * g, now, gradient), score

        frozen = jax.vmap(partial(log_density, start))(parents, children)
        return (jax.lax.scan(step, start, (parents, children))[1] - frozen).sum()

    return jnp.stack(list(map(gain, modules, parameters)))


def _fourier(weights, x):
    angles = x * jnp.arange(weights.shape[1])
    features = jnp.stack([jnp.sin(angles), jnp.cos(angles)])
    return (weights * features).sum(), features


tables_by_grad = partial(
    _by_grad,
    (
        lambda p, x, y: jax.nn.log_softmax(p[0])[x],
        lambda p, x, y: jax.nn.log_softmax(p[0][x])[y],
    ),
)
waves_by_grad = partial(
    _by_grad,
    (
        lambda p, x, y: norm.logpdf(x, p[0], jnp.exp(p[1])),
        lambda p, x, y: norm.logpdf(y, _fourier(p[0], x)[0], jnp.exp(p[1])),
    ),
)


def tables_by_hand(parameters, rate, parents, children):
    """An episode carries only the rows that it can visit, and a step moves one of them."""
    [marginal], [table] = parameters
    marginal, table = jax.nn.log_softmax(marginal), jax.nn.log_softmax(table)
    rows, slots = table, parents
    if len(parents) < len(table):
        rows, slots = table[parents], (parents[:, None] == parents).argmax(axis=1)

    def move(logits, outcome):
        log_p = jax.nn.log_softmax(logits)
        hit = jnp.arange(len(logits)) == outcome
        return logits + rate * (hit - jnp.exp(log_p)), log_p[outcome]

    def step(now, sample):
        x, y, slot = sample
        (first, first_score), (row, score) = move(now[0], x), move(now[1][slot], y)
        return (first, now[1].at[slot].set(row)), jnp.stack([first_score, score])

    online = jax.lax.scan(step, (marginal, rows), (parents, children, slots))[1].sum(axis=0)
    return online - jnp.stack([marginal[parents].sum(), table[parents, children].sum()])


def waves_by_hand(parameters, rate, parents, children):
    def gain(start, features, values):
        def score(weights, log_std, row, value):
            z = (value - row @ weights) * jnp.exp(-log_std)
            return -z * z / 2 - log_std, z

        def step(now, sample):
            (weights, log_std), (log_p, z) = now, score(*now, *sample)
            weights += rate * z * jnp.exp(-log_std) * sample[0]
            return (weights, log_std + rate * (z * z - 1)), log_p

        online = jax.lax.scan(step, start, (features, values))[1]
        return (online - score(*start, features, values)[0]).sum()

    (mean, log_std), (weights, effect_log_std) = parameters
    features = jax.vmap(lambda x: _fourier(weights, x)[1].ravel())(parents)
    marginal = gain((mean[None], log_std), jnp.ones((len(parents), 1)), parents)
    return jnp.stack([marginal, gain((weights.ravel(), effect_log_std), features, children)])


def for_episodes(gains, parameters, rate, dtype):
    """Compile `gains` for samples [episodes, 2, T]. `parameters` have the hypothesis first."""
    parameters = jax.tree.map(lambda p: jnp.asarray(p, dtype), parameters)
    both = jax.vmap(gains, (0, None, 0, 0))
    batched = jax.jit(jax.vmap(lambda p, x: both(p, rate, x, x[::-1]), (None, 0)))
    return lambda samples: batched(parameters, samples).block_until_ready()
