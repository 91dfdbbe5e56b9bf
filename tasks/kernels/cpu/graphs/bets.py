"""Bets on an episode's rows as they are drawn from an urn that also holds their controls.

The urn has the episode's rows first. Row r pays its score over the mean score of the rows from r
on, which has the mean 1 if all are exchangeable. A score is a likelihood ratio against the
mixture that the urn then holds, of controls and of later rows. docs/certified.md has the proof.
"""

import math
from typing import Any

from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline, kernel


@inline
def _pay(e_value: float, stakes: NDArray[Any], log_wealth: NDArray[Any]) -> None:
    for bet in range(len(stakes)):
        log_wealth[bet] += math.log(1 - stakes[bet] + stakes[bet] * e_value)


@kernel
def bet_on_randomised(
    ratios: NDArray[Any],
    causes: NDArray[Any],
    effects: NDArray[Any],
    marginal: NDArray[Any],
    counts: NDArray[Any],
    rate: float,
    stakes: NDArray[Any],
    later: NDArray[Any],
    log_wealth: NDArray[Any],
) -> None:
    """Bet under a hard intervention, whose values may be read.

    Args:
        ratios: [T, urn]. How much likelier each row's cause makes each of the urn's effects.
        causes, effects: The categories of the episode's causes [T] and of the urn's effects [urn].
        marginal: The probability of each category of the effect.
        counts: [causes, effects]. The earlier rows, to which the model adapts at this `rate`.
        later: [urn] scratch, for the sum of each effect's ratios over the controls and later rows.
        log_wealth: [2, stakes]. The frozen model's and the adapting one's, which are added to.
    """
    size = len(effects)
    for member in range(size):
        later[member] = 1 + size - len(causes)
        for row in range(len(causes)):
            later[member] += ratios[row, member]
    for row in range(len(causes)):
        seen = counts[causes[row]]
        frozen_total = adapted_total = frozen = adapted = 0.0
        for member in range(size - 1, row - 1, -1):
            later[member] = max(1.0, later[member] - ratios[row, member])
            frozen = ratios[row, member] / later[member]
            learnt = seen[effects[member]] / marginal[effects[member]]
            adapted = (1 + ratios[row, member]) / 2 + rate * learnt
            frozen_total += frozen
            adapted_total += adapted
        _pay(frozen * (size - row) / frozen_total, stakes, log_wealth[0])
        _pay(adapted * (size - row) / adapted_total, stakes, log_wealth[1])
        seen[effects[row]] += 1


@kernel
def bet_on_shifted(
    ratios: NDArray[Any],
    causes: NDArray[Any],
    contexts: NDArray[Any],
    usual: NDArray[Any],
    prior: NDArray[Any],
    counts: NDArray[Any],
    rate: float,
    stakes: NDArray[Any],
    sums: NDArray[Any],
    log_wealth: NDArray[Any],
) -> None:
    """Add to `log_wealth` [stakes] under any intervention, reading only earlier causes.

    The cause's marginal adapts from `prior`, and its conditional on a context from that marginal.

    Args:
        ratios: [causes, urn]. How much likelier each category of the cause makes each effect.
        causes, contexts: The categories of the episode's causes [T] and the urn's contexts [urn].
        usual: [contexts, causes]. The cause's distribution without an intervention.
        counts: [contexts, causes]. The episode's earlier rows.
        sums: [5, urn] scratch.
    """
    size, has_context = len(contexts), len(usual) > 1
    before, at_first, overall, alike, alike_rows = sums[0], sums[1], sums[2], sums[3], sums[4]
    rows, controls = 0.0, 1 + size - len(causes)
    for member in range(size):
        before[member] = at_first[member] = overall[member] = 0
        alike[member] = alike_rows[member] = 0
    for cause in range(len(ratios)):
        seen = 0.0
        for context in range(len(counts)):
            seen += counts[context, cause]
        rows += seen
        for member in range(size):
            ratio, context = ratios[cause, member], contexts[member]
            before[member] += usual[context, cause] * ratio
            at_first[member] += prior[cause] * ratio
            overall[member] += seen * ratio
            alike[member] += counts[context, cause] * ratio * has_context
            alike_rows[member] += counts[context, cause] * has_context
    for row in range(len(causes)):
        weight, total, score = 1 / (1 + rate * rows), 0.0, 0.0
        for member in range(size - 1, row - 1, -1):
            pooled = (at_first[member] + rate * overall[member]) * weight
            after = (pooled + rate * alike[member]) / (1 + rate * alike_rows[member])
            score = after / (controls * before[member] + (len(causes) - row - 1) * after)
            total += score
        _pay(score * (size - row) / total, stakes, log_wealth)
        rows += 1
        counts[contexts[row], causes[row]] += 1
        for member in range(row + 1, size):
            ratio = ratios[causes[row], member]
            is_alike = has_context and contexts[member] == contexts[row]
            overall[member] += ratio
            alike[member] += ratio * is_alike
            alike_rows[member] += is_alike
