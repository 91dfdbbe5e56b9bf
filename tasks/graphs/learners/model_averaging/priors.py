"""The priors on edges and on changes of mechanism, whose rates are estimated from the table."""

from dataclasses import dataclass

import numpy as np

from metatransfer.tasks.core.backend import Flags, Floats
from metatransfer.tasks.graphs.learners.model_averaging.mechanisms import CHANGED, DRIFTED

_GIVEN_TARGET, _IN_BASELINE, _MAX_RATE = 0.99, 1e-4, 0.5
"""The chances of a change."""
_CHANGE_COSTS = (2, 6)
_SURE_CHANGE = 0.99


@dataclass(frozen=True)
class ChangeRates:
    """The priors of the mechanisms' states.

    Attributes:
        changed: [environments, d]. The chance of a change.
        drifted: The chance of a drift, where there is no change.
        in_orders: [environments, d]. The chance of a change by which orders are judged.
    """

    changed: Floats
    drifted: float
    in_orders: Floats

    @classmethod
    def initial(cls, targets: Flags) -> "ChangeRates":
        changed = np.full(targets.shape, 1 / (targets.shape[1] + 1))
        return cls(changed, 0.2, changed)

    @classmethod
    def estimated(cls, states: Floats, targets: Flags) -> "ChangeRates":
        """From `states` [environments, d, 3]. No mechanism's prior rests on its own change.

        An environment is expected to change one mechanism. Further changes are as likely as they
        are common, in that environment and in all.
        """
        size = targets.shape[1]
        changes = states[..., CHANGED] * ~targets
        changes[0] = 0
        expected = ~targets.any(axis=1, keepdims=True)
        totals = changes.sum(axis=1, keepdims=True)
        further = (totals - changes - expected).clip(min=0)
        in_all = (totals - expected).clip(min=0)
        usual = (in_all.sum() - in_all + further + 0.1) / (changes.size + 1)
        rates = (further + size * usual) / (2 * size)
        first = (expected - (totals - changes)).clip(min=0) / size
        counts = (states * ~targets[..., None]).sum(axis=(0, 1))
        drifted = (counts[DRIFTED] + 0.1) / (counts[:CHANGED].sum() + 1)
        changed = (rates + first).clip(max=_MAX_RATE)
        # A sure change is one that every order needs somewhere. If it were cheaper where the
        # present graph has it, that graph would confirm itself.
        is_sure = changes.max(axis=1, keepdims=True) > _SURE_CHANGE
        return cls(changed, drifted, np.where(is_sure, rates, changed))

    def costs(self, variable: int, targets: Flags) -> Floats:
        """Return the nats [environments] that an order loses if it needs `variable` to change."""
        chances = np.append(_IN_BASELINE, self.in_orders[1:, variable])
        return np.clip(-np.log(chances), *_CHANGE_COSTS) * ~targets[:, variable]

    def log_priors(self, variable: int, targets: Flags) -> Floats:
        """[environments, 3], if the `targets` [environments, d] are given."""
        unknown = [_IN_BASELINE, *self.changed[1:, variable]]
        changed = np.where(targets[:, variable], _GIVEN_TARGET, unknown)
        same = 1 - changed
        return np.log(np.column_stack([same * (1 - self.drifted), same * self.drifted, changed]))


def edge_odds(edges: int, variables: int) -> float:
    """Of one more edge, in a graph that has so many."""
    pairs = variables * (variables - 1) / 2
    return (edges + 2) / (pairs - edges + 2)
